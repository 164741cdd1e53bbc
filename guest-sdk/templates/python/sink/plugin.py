from typing import Annotated

from penstock_sdk import BadRecord, Context, Record, Sink


class Plugin(Sink):
    """Prints each value on a line."""

    def __init__(self, prefix: Annotated[str, "Printed before each value."] = "") -> None:
        self.prefix = prefix
        self.pending: list[str] = []

    def open(self, context: Context) -> None:
        context.require_stdout()

    def write(self, record: Record) -> None:
        """A bad record is rejected alone, and the rest of its batch goes on."""
        if record.value is None:
            raise BadRecord("invalid-record", "it is a tombstone")
        try:
            self.pending.append(f"{self.prefix}{record.value.decode()}\n")
        except UnicodeDecodeError as why:
            raise BadRecord("malformed-record", str(why)) from why

    def flush(self) -> None:
        """After an error the host sends it all again, so nothing is kept."""
        lines, self.pending = self.pending, []
        print("".join(lines), end="", flush=True)
