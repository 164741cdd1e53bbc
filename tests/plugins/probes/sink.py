import json

from penstock_sdk import Context, Declaration, Location, Record, TransactionalSink, Transient


def text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def explode() -> None:
    raise ValueError("no such luck")


class Plugin(TransactionalSink):
    """Prints all of each record as it commits. Some values make it fail."""

    def __init__(self, path: str = "nowhere") -> None:
        self.path = path
        self.pending: list[str] = []
        self.deadlocks = 1

    def writes(self) -> list[Location]:
        return [Location("path", f"file:{self.path}")]

    def open(self, context: Context) -> None:
        self.purpose = context.purpose

    def declare(self) -> Declaration:
        return Declaration(commit_within=0.05)

    def write(self, record: Record) -> None:
        if record.value == b"crash":
            explode()
        if record.value == b"busy":
            raise Transient("busy", "try later", retry_after=1.5, details={"http.status": "503"})
        if record.value == b"deadlock" and self.deadlocks:
            self.deadlocks -= 1
            raise Transient("deadlock", "it lost", resend=True)
        if record.value == b"purpose":
            record = record.with_value(self.purpose.encode())
        headers = [(name, text(value)) for name, value in record.headers]
        parts = [text(record.key), text(record.value), headers, record.timestamp]
        self.pending.append(json.dumps(parts))

    def flush(self) -> None:
        pass

    def prepare(self) -> bytes:
        return b"probe"

    def commit(self) -> None:
        for line in self.pending:
            print(line, flush=True)
        self.pending = []

    def abort(self) -> None:
        self.pending = []

    def recover(self, token: bytes) -> bool:
        return token == b"probe"
