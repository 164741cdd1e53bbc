"""Handlers, and what they are asked and answer."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from .errors import Error
from .model import Record, Step


@dataclass(frozen=True)
class Failure:
    """What went wrong, and where."""

    error: Error
    record: Record | None = None
    """`None` if the error concerns no record, such as a lost connection."""
    stage: Literal["read", "transform", "write"] = "write"
    step: str = "sink"
    plugin: str = ""
    part: int = 0
    """Which of the records that transforms made from one source record this is."""
    attempt: int = 1
    elapsed: float = 0.0
    """Seconds since the first attempt failed."""
    records_read: int = 0
    records_skipped: int = 0
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Continue:
    """Keep the record as a dead letter and go on."""

    reason: str = ""


@dataclass(frozen=True)
class Fail:
    """Stop the pipeline short of this record."""

    reason: str = ""


@dataclass(frozen=True)
class Retry:
    """Try again after this long."""

    seconds: float
    reason: str = ""


@dataclass(frozen=True)
class Replace:
    """Try this record in its place. Its topic and id stay those of the original."""

    record: Record
    reason: str = ""


@dataclass(frozen=True)
class Discard:
    """Go on without keeping the record."""

    reason: str = ""


Verdict = Continue | Fail | Retry | Replace | Discard


class Handler(Step):
    """Decides what becomes of each failing record."""

    stateless: bool = False
    """Whether a verdict depends on the failure alone, and `handle` changes nothing.

    If all of a pipeline's handlers say so, many records are decided in one call, which is faster.
    """

    @abstractmethod
    def handle(self, failure: Failure) -> Verdict | None:
        """`None` leaves the decision to the next handler."""
