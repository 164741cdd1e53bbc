from itertools import groupby

from wit_world import exports
from wit_world.exports import processing
from wit_world.exports import transform as wire
from wit_world.imports import types

from .. import stages
from ..errors import BadRecord, InvalidConfig
from ..model import Record
from . import columns, common
from .common import Metadata
from .store import HostStore

__all__ = ["Metadata", "Processing", "Transform"]

_STORE = HostStore()
_NOT_STATELESS = "a transform with a store or ticks is not stateless; remove `stateless = True`"


class Transform(exports.Transform):
    plugin: stages.Transform

    @common.fallible
    def open(self, context: types.Context) -> None:
        store = common.NoStore(_NOT_STATELESS) if common.PLUGIN.stateless is True else _STORE
        Transform.plugin = common.open_plugin(context, store=store)
        if self.plugin.stateless is True and _tick_ms() is not None:
            raise InvalidConfig(_NOT_STATELESS)

    @common.fallible
    def apply(self, records: types.Batch) -> wire.Outcome:
        made: list[Record] = []
        origins: list[int] = []
        rejections = []
        unchanged = True
        unpacked = columns.unpack(records)
        _STORE.origin = None
        self.plugin.begin_batch(tuple(unpacked))
        for index, record in enumerate(unpacked):
            _STORE.origin = index
            try:
                output = list(self.plugin.apply(record))
            except BadRecord as error:
                rejections.append(types.Rejection(index, common.error_to_wire(error)))
                continue
            if output and (len(output) > 1 or output[0] is not record):
                unchanged = False
            made += output
            origins += [index] * len(output)
        if unchanged:
            return wire.Outcome(wire.Output_Keep(origins), rejections)
        rewritten = wire.Rewritten(columns.pack(records.topic, made), origins)
        return wire.Outcome(wire.Output_Rewrite(rewritten), rejections)


class Processing(exports.Processing):
    def declare(self) -> processing.Declaration:
        return processing.Declaration(Transform.plugin.stateless is True, _tick_ms(), [])

    @common.fallible
    def tick(self, is_end: bool) -> processing.Released:
        _STORE.origin = None
        output = stages.Released(is_end)
        # Records that were yielded or returned would be gone from the store, and never sent.
        if Transform.plugin.tick(output) is not None:  # type: ignore[func-returns-value]
            raise TypeError("tick gives its records to output.emit, and returns nothing")
        runs = groupby(output.records, lambda record: record.topic)
        batches = [columns.pack(topic, list(run)) for topic, run in runs]
        return processing.Released(batches, output.has_more)


def _tick_ms() -> int | None:
    plugin = Transform.plugin
    if type(plugin).tick is stages.Transform.tick or plugin.tick_interval is None:
        return None
    return common.milliseconds(plugin.tick_interval)
