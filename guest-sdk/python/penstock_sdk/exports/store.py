from wit_world.imports import store as host

from ..store import Store


class HostStore(Store):
    origin: int | None = None
    """The index of the record at hand, to which writes belong."""

    def get(self, key: str) -> bytes | None:
        return host.get(_key(key))

    def _write(self, key: str, value: bytes | None, ttl: float | None) -> None:
        ttl_ms = None if ttl is None else round(min(max(ttl * 1000, 0), 2**63))
        host.set(self.origin, _key(key), value, ttl_ms)

    def _page(self, prefix: str, after: str | None) -> list[tuple[str, bytes]]:
        return host.scan(_key(prefix), after)


def _key(key: str) -> str:
    """The bindings abort on anything but valid text, and do not say why."""
    if not isinstance(key, str):
        raise TypeError(f"a key of the store must be a str, not a {type(key).__name__}")
    return key.encode().decode()
