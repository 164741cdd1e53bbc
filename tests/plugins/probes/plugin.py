import json

from penstock_sdk import Record, TransactionalSink, Transient


def text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def explode() -> None:
    raise ValueError("no such luck")


class Plugin(TransactionalSink):
    """Prints all of each record as it commits. Some values make it fail."""

    def __init__(self) -> None:
        self.pending: list[str] = []

    def write(self, record: Record) -> None:
        if record.value == b"crash":
            explode()
        if record.value == b"busy":
            raise Transient("busy", "try later", retry_after=1.5, details={"http.status": "503"})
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
