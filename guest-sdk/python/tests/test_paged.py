import unittest

from penstock_sdk import BadRecord, Page, PagedSource, Queue, Record, Rejected
from penstock_sdk.source import Failed


class Pages(unittest.TestCase):
    def test_a_rejected_record_keeps_its_place_in_the_page(self) -> None:
        error = BadRecord("invalid-record", "no date")

        class Plugin(PagedSource):
            def origin(self) -> str:
                return "here"

            def fetch_page(self, cursor: None) -> Page:
                return Page(["a", Rejected("b", error), "c"])

        def record(number: int, value: bytes) -> Record:
            return Record(topic="pages", id=number.to_bytes(8), value=value)

        queue = Queue()
        Plugin().push(queue)
        self.assertEqual(
            queue.entries[-4:-1], [record(1, b"a"), Failed(error, record(2, b"b")), record(3, b"c")]
        )
