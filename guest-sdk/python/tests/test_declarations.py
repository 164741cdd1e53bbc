import unittest

from penstock_sdk import Context, InvalidConfig, Location, Queue, Record, Sink, Source
from penstock_sdk.locations import locate


class Quiet(Sink):
    def write(self, record: Record) -> None:
        pass

    def flush(self) -> None:
        pass


class Declarations(unittest.TestCase):
    def test_locations_come_from_the_settings_and_bad_ones_have_none(self) -> None:
        class Plugin(Quiet):
            def __init__(self, path: str) -> None:
                if not path:
                    raise InvalidConfig("`path` is empty")
                self.path = path

            def writes(self) -> list[Location]:
                return [Location("path", f"file:{self.path}")]

        self.assertEqual(locate(Plugin, '{"path": "a"}'), [Location("path", "file:a")])
        self.assertEqual(locate(Plugin, '{"path": ""}'), [])

    def test_a_plugin_that_names_no_location_is_not_made(self) -> None:
        class Plugin(Quiet):
            def __init__(self) -> None:
                raise PermissionError

        self.assertEqual(locate(Plugin, "{}"), [])
        self.assertEqual(locate(Source, "{}"), [])

    def test_the_purpose_comes_from_the_details(self) -> None:
        for detail, purpose in [
            (("purpose", "replay"), "replay"),
            (("purpose", "something later"), "pipeline"),
            (("check", "true"), "check"),
        ]:
            self.assertEqual(Context(details=(detail,)).purpose, purpose)

    def test_a_flush_hands_over_what_was_added(self) -> None:
        handed: list[int] = []
        queue = Queue(deliver=lambda queue: handed.append(len(queue.entries)))
        queue.consume(Record("t", b"2", b""))
        queue.flush()
        self.assertEqual(handed, [1])
