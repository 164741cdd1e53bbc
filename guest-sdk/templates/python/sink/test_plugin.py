import unittest

from penstock_sdk import BadRecord, Record
from plugin import Plugin


class Test(unittest.TestCase):
    def test_takes_text_and_rejects_the_rest(self) -> None:
        plugin = Plugin(prefix="> ")
        plugin.write(Record("test", b"1", b"a"))
        self.assertRaises(BadRecord, plugin.write, Record("test", b"2", b"\xff"))
        self.assertEqual(plugin.pending, ["> a\n"])
