"""Transforms and sinks."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from .model import Location, Record, Step


class Transform(Step):
    """Checks, filters or rewrites records."""

    @abstractmethod
    def apply(self, record: Record) -> Iterable[Record]:
        """Yields what becomes of a record. With nothing yielded, it is filtered out.

        `BadRecord` rejects the record and takes back its output. Any other `Error` fails the
        whole batch. A record may be seen more than once, after a retry or a crash.
        """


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
