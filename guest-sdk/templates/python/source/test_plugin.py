import unittest

from penstock_sdk import Context, Finished, Queue, Record
from plugin import Plugin


class Test(unittest.TestCase):
    def test_goes_on_after_the_saved_id(self) -> None:
        plugin, queue = Plugin(count=3), Queue()
        plugin.open(Context(), {"numbers": (2).to_bytes(8)})
        self.assertEqual(plugin.push(queue), Finished())
        self.assertEqual(queue.entries, [Record("numbers", (3).to_bytes(8), b'{"n":3}')])
