from wit_world import exports
from wit_world.exports import destination
from wit_world.imports import types

from .. import stages
from ..errors import BadRecord
from . import columns, common
from .common import Metadata
from .locations import Locations
from .store import HostStore

__all__ = ["Destination", "Locations", "Metadata", "Sink", "Transaction"]

_STORE = HostStore()


class Sink(exports.Sink):
    plugin: stages.Sink

    @common.fallible
    def open(self, context: types.Context) -> None:
        Sink.plugin = common.open_plugin(context, store=_STORE)

    @common.fallible
    def write(self, records: types.Batch) -> list[types.Rejection]:
        rejections = []
        unpacked = columns.unpack(records)
        for index, record in enumerate(unpacked):
            try:
                _STORE.origin = index
                self.plugin.write(record)
            except BadRecord as error:
                rejections.append(types.Rejection(index, common.error_to_wire(error)))
            except Exception as raised:
                if index == 0 or isinstance(self.plugin, stages.TransactionalSink):
                    raise
                # Failing the call would tell the host that no record was taken, and some were.
                why = common.error_to_wire(common.as_error(raised))
                return rejections + [types.Rejection(at, why) for at in range(index, len(unpacked))]
            finally:
                _STORE.origin = None
        return rejections

    @common.fallible
    def flush(self) -> None:
        self.plugin.flush()

    def close(self) -> None:
        self.plugin.close()


class Destination(exports.Destination):
    def declare(self) -> destination.Declaration:
        declared = Sink.plugin.declare()
        mode = destination.WriteMode[declared.mode.upper()]
        exclusive = [common.text(uri) for uri in declared.exclusive]
        seconds = declared.commit_within
        commit_within = None if seconds is None else common.milliseconds(seconds)
        return destination.Declaration(mode, exclusive, commit_within, [])

    def keys(self, records: types.Batch) -> list[bytes | None]:
        keys = map(Sink.plugin.key, columns.unpack(records))
        return [None if key is None else bytes(memoryview(key)) for key in keys]

    @common.fallible
    def verify(self, token: bytes) -> None:
        if isinstance(Sink.plugin, stages.TransactionalSink):
            Sink.plugin.verify(token)

    def wants_resend(self) -> bool:
        return common.wants_resend


def _transactional() -> stages.TransactionalSink:
    assert isinstance(Sink.plugin, stages.TransactionalSink)
    return Sink.plugin


# The bindings of a plain sink have no such interface to extend.
class Transaction:
    @common.fallible
    def prepare(self) -> bytes:
        return bytes(memoryview(_transactional().prepare()))

    @common.fallible
    def commit(self) -> None:
        _transactional().commit()

    @common.fallible
    def abort(self) -> None:
        _transactional().abort()

    @common.fallible
    def recover(self, token: bytes) -> bool:
        committed = _transactional().recover(token)
        # A guess either way would lose records or repeat them.
        if not isinstance(committed, bool):
            raise TypeError(f"recover gave {committed!r}; return True or False")
        return committed
