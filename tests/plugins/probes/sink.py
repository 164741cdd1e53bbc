import json
from datetime import datetime
from zoneinfo import ZoneInfo

import requests

from penstock_sdk import Context, Declaration, Location, Record, TransactionalSink, Transient
from penstock_sdk.http import Session


def text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def explode() -> None:
    raise ValueError("no such luck")


class Plugin(TransactionalSink):
    """Prints all of each record as it commits. Some values make it fail."""

    def __init__(self, path: str = "nowhere", url: str = "", ca: str = "", cert: str = "") -> None:
        self.path, self.url, self.ca, self.cert = path, url, ca, cert
        self.pending: list[str] = []
        self.deadlocks = 1

    def writes(self) -> list[Location]:
        return [Location("path", f"file:{self.path}")]

    def open(self, context: Context) -> None:
        self.purpose = context.purpose
        self.store = context.store
        if self.url:
            self.api = Session(
                self.url, ca_file=self.ca, client_cert_file=self.cert, bad_record_statuses=[422]
            )
            self.api.headers["X-Key"] = "open-sesame"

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
        if answer := self.answer(*(text(record.value) or "").partition(" ")[::2]):
            record = record.with_value(answer.encode())
        headers = [(name, text(value)) for name, value in record.headers]
        parts = [text(record.key), text(record.value), headers, record.timestamp]
        self.pending.append(json.dumps(parts))

    def answer(self, command: str, argument: str) -> str | None:
        match command:
            case "purpose":
                return self.purpose
            case "count":
                self.store.set("count", (self.store.get("count") or b"") + b"|")
                self.store.set("brief", b"", ttl=0)
                return str([(key, len(value)) for key, value in self.store.scan()])
            case "post":
                return self.api.post(argument, data="x" * 200_000).text
            case "plain":
                response = requests.get(self.url + argument, verify=self.ca or True, cert=self.cert)
                response.raise_for_status()
                return response.text
            case "zone":
                noon = datetime.strptime("1 July 2024 12:00 +0000", "%d %B %Y %H:%M %z")
                return noon.astimezone(ZoneInfo(argument)).isoformat()
            case "idna":
                url = requests.Request("GET", f"http://{argument}/").prepare().url
                return f"{argument.encode('idna').decode('cp1252')} {url}"
        return None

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
