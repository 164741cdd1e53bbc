"""Transforms and sinks."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .model import Location, Record, Step

# What a tick gives past this is better left to the next call. Each record counts for more than its
# value, so that a tick of tiny ones still ends far short of the limit on processor time.
_FULL_BYTES = 1 << 20
_RECORD_BYTES = 512


class Released:
    """Takes the records that a transform gives on a tick."""

    def __init__(self, is_end: bool = False) -> None:
        self.is_end = is_end
        """Whether the input has ended, so that all that is held is due. A stop is no such end."""
        self.records: list[Record] = []
        self.has_more = False
        self._bytes = 0

    def emit(self, record: Record) -> None:
        """Passes on a record. The host gives it an id, and the step's name if it has no topic."""
        self.records.append(record)
        self._bytes += _RECORD_BYTES + len(record.value or b"")

    @property
    def is_full(self) -> bool:
        """Whether to leave the rest. If so, `tick` is called again at once."""
        self.has_more = self._bytes >= _FULL_BYTES
        return self.has_more


class Transform(Step):
    """Checks, filters or rewrites records."""

    stateless: bool = False
    """Whether what it makes of a record depends on no other record, and it has no store or ticks.

    The host may then run several instances side by side.
    """

    tick_interval: float | None = 1.0
    """Seconds between calls to `tick`, if it defines that. Read once, after `open`."""

    @abstractmethod
    def apply(self, record: Record) -> Iterable[Record]:
        """Yields what becomes of a record. With nothing yielded, it is filtered out.

        `BadRecord` rejects the record and takes back its output. Any other `Error` fails the
        whole batch. A record may be seen more than once, after a retry or a crash, so what has to
        be remembered of it belongs in `Context.store`.
        """

    def begin_batch(self, records: Sequence[Record]) -> None:
        """Shows a whole batch before `apply` gets each record, as for one request on behalf of all.

        It may read the store, but not write it. An `Error` fails the whole batch.
        """

    def tick(self, output: Released) -> None:
        """Emits the records that are due, and deletes them from the store, in one commit."""


@dataclass(frozen=True)
class Declaration:
    """What a sink says about its destination."""

    mode: Literal["unknown", "appends", "overwrites"] = "unknown"
    """Whether a record replaces what was written under its key. `unknown` means that it may."""
    exclusive: tuple[str, ...] = ()
    """URIs that bear only one writer, which the host locks. A file is `file:` and its path."""
    commit_within: float | None = None
    """For transactions that expire: how many seconds after its first write one is committed."""


class Sink(Step):
    """Delivers records, at least once."""

    @abstractmethod
    def write(self, record: Record) -> None:
        """Takes one record, which need not be durable before `flush`.

        `BadRecord` rejects this record alone. Any other `Error` also fails the rest of its
        batch or, in a transactional sink, the transaction.
        """

    @abstractmethod
    def flush(self) -> None:
        """Makes durable all that was taken. After an error, the host sends all that again."""

    def writes(self) -> Iterable[Location]:
        """What it would write. Asked with no grants, of an instance that is never opened."""
        return ()

    def declare(self) -> Declaration:
        """Asked once, after `open`."""
        return Declaration()

    def key(self, record: Record) -> bytes | None:
        """The record's key at the destination, if that is known. It writes nothing.

        With it the host keeps a replayed dead letter from overwriting newer data.
        """
        return record.key

    def close(self) -> None:
        """Lets go of the destination. Not called after a crash."""


class TransactionalSink(Sink):
    """A sink that can undo its writes, which makes delivery exactly once.

    A transaction begins with the first write after `open`, `commit` or `abort`.
    """

    @abstractmethod
    def prepare(self) -> bytes:
        """Called after `flush`. The host saves the token with its checkpoint, then commits."""

    @abstractmethod
    def commit(self) -> None:
        """Makes the prepared transaction take effect."""

    @abstractmethod
    def abort(self) -> None:
        """Undoes all that was written since the last commit."""

    @abstractmethod
    def recover(self, token: bytes) -> bool:
        """Called after `open` if the last instance did not end cleanly, with the last saved token.

        Undoes what was written after the token, and says whether the token's own transaction
        took effect; it may finish that one first. It can be repeated, never destroys what it did
        not write, and raises if it cannot tell, or if the token is for another destination. It
        never undoes a commit: one later than the token's raises `history-lost`.
        """

    def verify(self, token: bytes) -> None:
        """Called in place of `recover` if the last run ended cleanly, with its last token.

        Changes nothing, and raises `history-lost` if the destination has lost that commit, or holds
        later ones from this instance. A token of another sink or destination is no error.
        """
