from penstock_sdk import Finished, Location, Progress, Queue, Record, Source, Topic


class Plugin(Source):
    """Gives the offsets 7 and 3 of one partition, in that order."""

    unordered = True
    offsets = True

    def __init__(self, path: str = "in/*") -> None:
        self.path = path
        self.left = [7, 3]

    def reads(self) -> list[Location]:
        return [Location("path", f"file:{self.path}")]

    def push(self, queue: Queue) -> Progress:
        while self.left:
            queue.consume(Record("orders-2", self.left.pop(0).to_bytes(8), b"not JSON"))
            queue.flush()
        return Finished()

    def topics(self) -> list[Topic]:
        return [Topic("orders-2")]

    def is_valid_id(self, topic: str, id: bytes) -> bool:
        return len(id) == 8
