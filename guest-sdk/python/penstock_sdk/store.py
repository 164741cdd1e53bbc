"""What a transform or a sink remembers."""

import math
import time
from collections.abc import Iterator


class Store:
    """The state store of a transform or a sink, which is `Context.store`.

    A write is saved in the same commit as the record at hand, and is taken back if that record is
    rejected or has to come again. So what is kept here is exact across retries, swaps and crashes,
    as what is kept in the plugin's own attributes is not. A key has at most 8 KiB, and a value
    16 MiB. In a component the host holds them; this class holds them itself, for tests.
    """

    def __init__(self) -> None:
        self._values: dict[str, tuple[bytes, float]] = {}

    def get(self, key: str) -> bytes | None:
        value, expiry = self._values.get(key, (None, 0))
        return value if expiry > time.time() else None

    def set(self, key: str, value: bytes, ttl: float | None = None) -> None:
        """Sets a key, for good or for `ttl` seconds on the clock."""
        self._write(key, bytes(memoryview(value)), ttl)

    def delete(self, key: str) -> None:
        self._write(key, None, None)

    def scan(self, prefix: str = "") -> Iterator[tuple[str, bytes]]:
        """The keys that start with `prefix`, in order, with their values.

        They are read a few at a time, and may be deleted on the way.
        """
        after = None
        while page := self._page(prefix, after):
            yield from page
            after = page[-1][0]

    def _write(self, key: str, value: bytes | None, ttl: float | None) -> None:
        if value is None:
            self._values.pop(key, None)
        else:
            self._values[key] = value, math.inf if ttl is None else time.time() + ttl

    def _page(self, prefix: str, after: str | None) -> list[tuple[str, bytes]]:
        keys = (key for key in self._values if after is None or key > after)
        found = ((key, self.get(key)) for key in sorted(keys) if key.startswith(prefix))
        return [(key, value) for key, value in found if value is not None]
