import unittest

from penstock_sdk import BadRecord, Continue, Failure
from plugin import Plugin


class Test(unittest.TestCase):
    def test_decides_only_its_own_code(self) -> None:
        plugin = Plugin(code="mine")
        self.assertIsInstance(plugin.handle(Failure(BadRecord("mine", ""))), Continue)
        self.assertIsNone(plugin.handle(Failure(BadRecord("other", ""))))
