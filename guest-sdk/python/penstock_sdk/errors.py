"""The errors that a plugin raises on purpose. Any other exception is a crash."""

from collections.abc import Mapping
from typing import ClassVar, Literal


class Error(Exception):
    """A failure, as handlers and operators see it. Raise one of its subclasses.

    `code` is a stable kebab-case word that handlers match on, and `retry_after` is how many
    seconds the other side asked us to wait.

    `resend` is for a sink whose transaction is lost through nobody's fault, as in a deadlock. If
    the error is transient, the host sends the transaction again a few times before handlers hear.
    """

    cause: ClassVar[Literal["bad-record", "transient", "fatal"]] = "fatal"

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retry_after: float | None = None,
        details: Mapping[str, str] | None = None,
        resend: bool = False,
    ) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.details = dict(details or {})
        self.resend = resend


class BadRecord(Error):
    """A fault in one record's content. Sending it again will not help."""

    cause = "bad-record"


class Transient(Error):
    """A fault in the outside world, which may pass."""

    cause = "transient"


class Fatal(Error):
    """A fault in the set-up, which needs a person."""


class InvalidConfig(Fatal):
    """Bad settings or grants, for `__init__` or `open` to raise."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid-config", message)
