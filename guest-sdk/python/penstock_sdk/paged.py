"""A source for an API that gives a page at a time."""

import hashlib
import json
import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .errors import Error, Fatal
from .model import Context, Record
from .source import Finished, Idle, More, Position, Progress, Queue, Source, Topic

_KEY = "page"
_ID_BYTES = 8


@dataclass(frozen=True)
class Rejected:
    """A record of a page that goes to the handlers, with its error."""

    record: bytes | str | Record
    error: Error


@dataclass(frozen=True)
class Page:
    """One answer of the API."""

    records: Iterable[bytes | str | Record | Rejected]
    """Values, or for a key, headers or a timestamp, what `Record.of` gives."""
    next: Any = None
    """The cursor of the next page: any JSON value. `None` or `""` on the last page."""
    caught_up: bool = False
    """That there is no more for now, from an API that gives a `next` even then."""


@dataclass(frozen=True)
class _Place:
    """The page that is being read."""

    cursor: Any = None
    before: int = 0
    """How many records came before it."""
    size: int = 0
    """How many it had when it was last fetched, and their digest."""
    digest: str = ""


class PagedSource(Source):
    """Numbers the records of pages, and saves each cursor in the same commit as its page.

    So it resumes exactly, whatever the cursors are. The last page is fetched again by the next run
    or poll, which gives only the records that have been added to it.
    """

    resumes = True

    topic: str = "pages"

    poll_interval: float | None = None
    """Seconds to wait at the last page before asking again. With `None`, the input ends there."""

    _count = 0
    _due = 0.0

    @abstractmethod
    def origin(self) -> str:
        """What the cursors belong to, such as the URL. With another, the saved one is refused."""

    @abstractmethod
    def fetch_page(self, cursor: Any) -> Page:  # noqa: ANN401
        """The page at a cursor, which is `None` for the first. It may be asked for again."""

    def connect(self, context: Context) -> None:
        """Called once, before anything else, in place of `open`."""

    def __init_subclass__(cls) -> None:
        if "open" in vars(cls):
            raise TypeError("a PagedSource defines connect(self, context), and not open")

    def open(self, context: Context, resume: Mapping[str, bytes]) -> None:
        self.connect(context)
        self._count = int.from_bytes(resume.get(self.topic, b""))

    def push(self, queue: Queue) -> Progress:
        if (wait := self._due - time.monotonic()) > 0:
            return Idle(wait)
        if not queue.has_room:
            return More()
        queue.state.check_origin(self.topic, self.origin())
        saved = queue.state.get(_KEY)
        place = _Place(**json.loads(saved)) if saved else _Place()
        page = self.fetch_page(place.cursor)
        items = list(page.records)
        records = [_record(item) for item in items]
        # Also in JSON, in which a tuple and a list are the same.
        is_last = page.next in (None, "") or json.dumps(page.next) == json.dumps(place.cursor)

        read = self._count - place.before
        if read > place.size or (read and _digest(records[: place.size]) != place.digest):
            raise Fatal(
                "history-lost",
                "the page at the saved cursor no longer begins with the records that were read "
                "from it; if only their values change, give them keys; `penstock seek` to "
                "`earliest` reads all anew",
            )
        if len(records) > read or not is_last:
            queue.begin_transaction()
            # A page that is larger than a commit is cut, and then resumed from this.
            _save(queue, _Place(place.cursor, place.before, len(records), _digest(records)))
            for item, record in zip(items[read:], records[read:], strict=True):
                self._count += 1
                numbered = replace(record, topic=self.topic, id=self._count.to_bytes(_ID_BYTES))
                if isinstance(item, Rejected):
                    queue.notify_error(item.error, numbered)
                else:
                    queue.consume(numbered)
            if not is_last:
                _save(queue, _Place(page.next, self._count))
            queue.end_transaction()

        if not (is_last or page.caught_up):
            return More()
        if self.poll_interval is None:
            return Finished()
        self._due = time.monotonic() + self.poll_interval
        return Idle(self.poll_interval)

    def topics(self) -> list[Topic]:
        return [Topic(self.topic)]

    def is_valid_id(self, topic: str, id: bytes) -> bool:
        return len(id) == _ID_BYTES

    def seek(self, topic: str, position: Position, queue: Queue) -> None:
        if position.kind != "earliest":
            raise Fatal("unsupported", "pages can be read again only from `earliest`")
        queue.state.check_origin(topic, self.origin())
        self._count, self._due = 0, 0.0
        queue.advance(topic, bytes(_ID_BYTES))
        queue.set_state(_KEY, None)

    @staticmethod
    def display_id(id: bytes) -> str:
        return f"record {int.from_bytes(id)}"


def _save(queue: Queue, place: _Place) -> None:
    queue.set_state(_KEY, json.dumps(vars(place)).encode())


def _record(given: object) -> Record:
    if isinstance(given, Rejected):
        return _record(given.record)
    if isinstance(given, str | bytes):
        return Record.of(given)
    if not isinstance(given, Record):
        raise TypeError(f"a page has a {type(given).__name__} for a record; give json.dumps of it")
    return given


def _digest(records: list[Record]) -> str:
    """A record is known by its key, or else by its value."""
    parts = (record.key or record.value or b"" for record in records)
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).hexdigest()
