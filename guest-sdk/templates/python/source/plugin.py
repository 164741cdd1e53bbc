from collections.abc import Mapping
from typing import Annotated

from penstock_sdk import (
    Context,
    Fatal,
    Finished,
    More,
    Position,
    Progress,
    Queue,
    Record,
    Source,
    Topic,
)

TOPIC = "numbers"

# What the ids are positions in. A real source asks its server, as for a cluster's or a table's id.
ORIGIN = "the natural numbers"


class Plugin(Source):
    """Counts from 1."""

    resumes = True

    def __init__(self, count: Annotated[int, "The last number to make."]) -> None:
        self.count = count
        self.last = 0

    def open(self, context: Context, resume: Mapping[str, bytes]) -> None:
        self.last = int.from_bytes(resume.get(TOPIC, b""))

    def push(self, queue: Queue) -> Progress:
        queue.state.check_origin(TOPIC, ORIGIN)
        while self.last < self.count:
            if not queue.has_room:
                return More()
            self.last += 1
            # Ids compare bytewise, so a counter must be big-endian, and of one length.
            queue.consume(Record(TOPIC, self.last.to_bytes(8), b'{"n":%d}' % self.last))
        return Finished()

    def topics(self) -> list[Topic]:
        return [Topic(TOPIC, backlog=max(self.count - self.last, 0))]

    def is_valid_id(self, topic: str, id: bytes) -> bool:
        return len(id) == 8

    def seek(self, topic: str, position: Position, queue: Queue) -> None:
        queue.state.check_origin(TOPIC, ORIGIN)
        if position.kind == "time":
            raise Fatal("unsupported", "it has no times")
        number = int.from_bytes(position.id)
        before = {"earliest": 0, "latest": self.count, "at": max(number - 1, 0), "after": number}
        self.last = before[position.kind]
        queue.advance(TOPIC, self.last.to_bytes(8))

    @staticmethod
    def display_id(id: bytes) -> str:
        return f"number {int.from_bytes(id)}"
