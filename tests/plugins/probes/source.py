import socket
from collections.abc import Mapping
from contextlib import suppress

from penstock_sdk import Context, Finished, Idle, Location, Progress, Queue, Record, Source, Topic


class Plugin(Source):
    """Gives the offsets 7 and 3 of one partition, in that order, or else what callers send."""

    unordered = True
    offsets = True
    awaited = True

    def __init__(self, path: str = "in/*", address: str = "") -> None:
        self.path, self.address = path, address
        self.left = [7, 3]

    def reads(self) -> list[Location]:
        return [Location("path", f"file:{self.path}")]

    def open(self, context: Context, resume: Mapping[str, bytes]) -> None:
        self.callers: dict[bytes, socket.socket] = {}
        if self.address:
            self.listener = socket.create_server(context.require_listen(self.address))
            self.listener.setblocking(False)

    def acknowledge(self, topic: str, id: bytes) -> None:
        if caller := self.callers.pop(id, None):
            with caller:
                caller.sendall(b"ok")

    def push(self, queue: Queue) -> Progress:
        if self.address:
            with suppress(BlockingIOError):
                caller, _ = self.listener.accept()
                caller.settimeout(60)
                with caller.makefile("rb") as stream:
                    value = stream.read()
                self.callers[value[:8]] = caller
                queue.consume(Record("orders-2", value[:8], value))
            return Idle(0.01)
        while self.left:
            queue.consume(Record("orders-2", self.left.pop(0).to_bytes(8), b"not JSON"))
            queue.flush()
        return Finished()

    def topics(self) -> list[Topic]:
        return [Topic("orders-2")]

    def is_valid_id(self, topic: str, id: bytes) -> bool:
        return len(id) == 8
