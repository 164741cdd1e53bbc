from wit_world import exports
from wit_world.exports import transform as wire
from wit_world.imports import types

from .. import stages
from ..errors import BadRecord
from ..model import Record
from . import columns, common
from .common import Metadata

__all__ = ["Metadata", "Transform"]


class Transform(exports.Transform):
    _plugin: stages.Transform

    @common.fallible
    def open(self, context: types.Context) -> None:
        Transform._plugin = common.open_plugin(context)

    @common.fallible
    def apply(self, records: types.Batch) -> wire.Outcome:
        made: list[Record] = []
        origins: list[int] = []
        rejections = []
        unchanged = True
        for index, record in enumerate(columns.unpack(records)):
            try:
                output = list(self._plugin.apply(record))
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
