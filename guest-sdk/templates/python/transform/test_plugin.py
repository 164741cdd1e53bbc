import unittest

from penstock_sdk import BadRecord, Record
from plugin import Plugin


def apply(value: bytes) -> list[bytes | None]:
    return [made.value for made in Plugin(field="pin").apply(Record("test", b"1", value))]


class Test(unittest.TestCase):
    def test_hides_the_field(self) -> None:
        self.assertEqual(apply(b'{"pin":1234}'), [b'{"pin":"***"}'])

    def test_rejects_what_is_not_json(self) -> None:
        self.assertRaises(BadRecord, apply, b"{")
