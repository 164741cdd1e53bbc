"""What all kinds of plugin share."""

from abc import ABC
from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

from .errors import InvalidConfig
from .state import State
from .store import Store

Purpose = Literal["pipeline", "program", "replay", "inspect", "trial", "check"]


@dataclass(frozen=True, slots=True)
class Record:
    """One record. Make a changed copy with `with_value` or `dataclasses.replace`."""

    topic: str
    id: bytes
    """Its position. Ids of a topic compare bytewise and rise strictly, and are at most 1 KiB."""
    value: bytes | None
    """`None` is a tombstone."""
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    timestamp: int | None = None
    """Milliseconds since the Unix epoch."""

    @staticmethod
    def of(
        value: bytes | str | None,
        *,
        key: bytes | str | None = None,
        headers: tuple[tuple[str, bytes | None], ...] = (),
        timestamp: int | None = None,
    ) -> "Record":
        """A record with no topic or id yet, for a page or a tick. Text stands for its UTF-8."""
        return Record("", b"", _encoded(value), _encoded(key), headers, timestamp)

    def with_value(self, value: bytes | None) -> "Record":
        return Record(self.topic, self.id, value, self.key, self.headers, self.timestamp)


def _encoded(data: bytes | str | None) -> bytes | None:
    if not isinstance(data, bytes | str | None):
        raise TypeError(f"a value or key must be bytes, str or None, not {type(data).__name__}")
    return data.encode() if isinstance(data, str) else data


@dataclass(frozen=True)
class Location:
    """Something that a source reads or a sink writes.

    The host refuses a pipeline that would read its own output.
    """

    setting: str
    """The setting that names it, at which a refusal points."""
    uri: str
    """Such as `file:out/orders.jsonl`. A source's may be a glob."""


@dataclass(frozen=True)
class Context:
    """Where a plugin runs, and what it was granted."""

    pipeline: str = ""
    step: str = ""
    """Its place in the pipeline: `source`, `sink`, `transform-1`, `handler-2`."""
    instance: str = ""
    """Tells copies of one pipeline apart. Restarts keep it."""
    details: tuple[tuple[str, str], ...] = ()
    """What else the host says, such as one `allow.read` entry for each such grant."""
    state: State = field(default_factory=State, compare=False)
    """For a source, what it has saved besides its positions."""
    store: Store = field(default_factory=Store, compare=False)
    """For a transform or a sink, what it remembers."""

    @property
    def is_check(self) -> bool:
        """Whether the plugin is opened only to check it. It must then change nothing."""
        return ("check", "true") in self.details

    @property
    def purpose(self) -> Purpose:
        """What the plugin is opened for. One that this SDK does not know counts as `pipeline`."""
        known: tuple[Purpose, ...] = get_args(Purpose)
        said = (purpose for purpose in known if ("purpose", purpose) in self.details)
        return "check" if self.is_check else next(said, "pipeline")

    def require_stdout(self) -> None:
        """Fails unless stdout was granted. Without the grant, what is printed goes to the log."""
        if ("allow.stdout", "true") not in self.details:
            raise InvalidConfig("this plugin may not write to stdout; add stdout = true to `allow`")

    def require_listen(self, address: str) -> tuple[str, int]:
        """Fails unless listening on `IP:PORT` was granted. Gives it as `bind` takes it."""
        if ("allow.listen", address) not in self.details:
            advice = f'add listen = ["{address}"] to `allow`'
            raise InvalidConfig(f"this plugin may not listen on {address}; {advice}")
        host, _, port = address.rpartition(":")
        return host.strip("[]"), int(port)


class Base(ABC):  # noqa: B024
    """The parameters of a plugin's `__init__` are its settings, and its docstring its summary."""

    version: ClassVar[str] = "0.1.0"


class Step(Base):
    """Any plugin but a source, whose `open` takes more."""

    def open(self, context: Context) -> None:
        """Called once, before anything else. See `Context.is_check`."""
