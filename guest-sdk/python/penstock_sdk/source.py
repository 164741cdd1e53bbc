"""Sources, and the queue that they fill."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from .errors import Error, Fatal
from .model import Base, Context, Location, Record
from .state import State

# The most room that the host gives to a turn.
_ROOM = 4 << 20

# Each entry counts for this much more than its value, so that a turn of tiny records still ends
# far short of the limit on processor time.
_ENTRY_BYTES = 512


@dataclass(frozen=True)
class More:
    """There may be more at once."""


@dataclass(frozen=True)
class Idle:
    """Nothing for now; come back within this time."""

    seconds: float


@dataclass(frozen=True)
class Finished:
    """The input has ended."""


Progress = More | Idle | Finished


@dataclass(frozen=True)
class Position:
    """Where to move a topic: `at` and `after` have an `id`, and `time` has a `timestamp`."""

    kind: Literal["earliest", "latest", "at", "after", "time"]
    id: bytes = b""
    timestamp: int = 0


@dataclass(frozen=True)
class Topic:
    """A topic, with the id of its newest record and the number yet to be read, if known."""

    name: str
    last_id: bytes | None = None
    backlog: int | None = None


@dataclass(frozen=True)
class Failed:
    error: Error
    record: Record | None


@dataclass(frozen=True)
class Advance:
    topic: str
    id: bytes


@dataclass(frozen=True)
class Forget:
    topic: str


@dataclass(frozen=True)
class Boundary:
    begins: bool


class Queue:
    """What a source adds in one turn. It reaches the host, in order, as the turn ends."""

    def __init__(
        self,
        room: int = _ROOM,
        state: State | None = None,
        deliver: Callable[["Queue"], None] = lambda _: None,
    ) -> None:
        self._room = room
        self._deliver = deliver
        self.state = state or State()
        self.entries: list[Record | Failed | Advance | Forget | Boundary] = []

    @property
    def has_room(self) -> bool:
        """Whether this turn may add more. The record that uses up the room may be of any size."""
        return self._room > 0

    def consume(self, record: Record) -> None:
        """Adds a record. Records of one topic move fastest when they are added together."""
        self._charge(record)
        self.entries.append(record)

    def notify_error(self, error: Error, failed: Record | None = None) -> None:
        """Adds an error, which the reader meets after everything added before it.

        With `failed`, it stands in for that record, and the source may go on behind it.
        Without, it concerns the whole source, and the turn has no more room.
        """
        if failed is None:
            self._room = 0
        else:
            self._charge(failed)
        self.entries.append(Failed(error, failed))

    def advance(self, topic: str, id: bytes) -> None:
        """Moves a topic's position past input that held no record."""
        self.entries.append(Advance(topic, id))

    def forget(self, topic: str) -> None:
        """Drops the saved position and origin of a topic that is gone for good."""
        self.entries.append(Forget(topic))
        self.flush()

    def begin_transaction(self) -> None:
        """The records and state from here to `end_transaction` are committed all or not at all.

        That is, unless they are larger than the commit size. Transactions do not nest.
        """
        self.entries.append(Boundary(begins=True))

    def end_transaction(self) -> None:
        self.entries.append(Boundary(begins=False))

    def set_state(self, key: str, value: bytes | None) -> None:
        """Saves a value once the records added so far are settled. `None` removes the key."""
        self.flush()
        self._room -= _ENTRY_BYTES + len(value or b"")
        self.state._set(key, value)

    def flush(self) -> None:
        """Hands what was added to the host now, as before a call that may wait."""
        self._deliver(self)

    def _charge(self, record: Record) -> None:
        self._room -= _ENTRY_BYTES + len(record.value or b"") + len(record.key or b"")
        for name, value in record.headers:
            self._room -= len(name) + len(value or b"")


class Source(Base):
    """Adds records and errors to the queue as they arrive."""

    resumes: ClassVar[bool] = False
    """Whether it can go on after a saved id. If not, no position is saved."""

    single_acknowledgements: ClassVar[bool] = False
    """Whether it needs `acknowledge` for each record, in place of `acknowledge_cumulative`."""

    unordered: ClassVar[bool] = False
    """Whether its ids may fall after each turn or `Queue.flush`, as on a shared subscription.

    There is no position then, and each record is acknowledged singly.
    """

    offsets: ClassVar[bool] = False
    """Whether its topics are named `STREAM-PARTITION`, and its ids are offsets in eight bytes.

    They are big-endian. Dead letters then name a record as other tools do.
    """

    awaited: ClassVar[bool] = False
    """Whether someone waits for each acknowledgement, so that no commit is put off.

    A source that does not resume is taken to be so.
    """

    def reads(self) -> Iterable[Location]:
        """What it would read. Asked with no grants, of an instance that is never opened."""
        return ()

    def open(self, context: Context, resume: Mapping[str, bytes]) -> None:
        """Called once. Each topic in `resume` goes on after the id given."""

    @abstractmethod
    def push(self, queue: Queue) -> Progress:
        """One turn, of about 100 ms at most, which adds what has arrived while there is room.

        While the reader is held up, turns go on about once a second with no room. An `Error`
        that it raises enters the queue behind what was added.
        """

    @abstractmethod
    def topics(self) -> list[Topic]:
        """Called about once a second, so it must be cheap."""

    def owns(self, topic: str) -> bool:
        """If not, seeks and acknowledgements get `not-owned`."""
        return any(known.name == topic for known in self.topics())

    @abstractmethod
    def is_valid_id(self, topic: str, id: bytes) -> bool:
        """Whether these bytes can be an id of the topic, even one that is yet to be made."""

    def seek(self, topic: str, position: Position, queue: Queue) -> None:
        """Moves a topic. If it can, it gives `queue.advance` the id just before the position."""
        raise Fatal("unsupported", "this source cannot seek")

    def acknowledge(self, topic: str, id: bytes) -> None:
        """This record is settled, though earlier ones may not be."""

    def acknowledge_cumulative(self, topic: str, id: bytes) -> None:
        """This record and all before it are settled, and the host has saved that."""

    @staticmethod
    def display_id(id: bytes) -> str:
        """An id as a person would say it, such as `line 17`. It may be given any bytes."""
        return id.hex()

    def close(self) -> None:
        """Lets go of the input. Not called after a crash."""
