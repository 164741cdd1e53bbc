from collections.abc import Callable
from itertools import groupby
from typing import ParamSpec

from componentize_py_types import Err, Ok, Result
from wit_world import exports
from wit_world.exports import source as wire
from wit_world.exports.input import Declaration
from wit_world.imports import queue as host
from wit_world.imports import state as saved
from wit_world.imports import types

from .. import source as sdk
from ..errors import Fatal
from ..model import Record
from ..state import State
from . import columns, common
from .common import Metadata
from .locations import Locations

__all__ = ["Input", "Locations", "Metadata", "Source"]

P = ParamSpec("P")
Outcome = Result[None, types.Error]


class _HostState(State):
    def get(self, key: str) -> bytes | None:
        return saved.get(key)

    def scan(self, prefix: str) -> list[tuple[str, bytes]]:
        return saved.scan(prefix)

    def check_origin(self, topic: str, origin: str) -> None:
        try:
            saved.check_origin(topic, origin)
        except Err as refusal:
            raise common.error_from_wire(refusal.value) from None

    def origin(self, topic: str) -> str | None:
        return saved.origin(topic)

    def set_origin(self, topic: str, origin: str) -> None:
        saved.set_origin(topic, origin)

    def _set(self, key: str, value: bytes | None) -> None:
        saved.set(key, None if value is None else bytes(memoryview(value)))


_STATE = _HostState()


class Source(exports.Source):
    _plugin: sdk.Source

    @common.fallible
    def open(self, context: types.Context, resume: list[tuple[str, bytes]]) -> wire.Abilities:
        Source._plugin = common.open_plugin(context, dict(resume), state=_STATE)
        abilities = wire.Abilities(0)
        if self._plugin.resumes:
            abilities |= wire.Abilities.RESUME
        if type(self._plugin).seek is not sdk.Source.seek:
            abilities |= wire.Abilities.SEEK
        if not self._plugin.single_acknowledgements:
            abilities |= wire.Abilities.CUMULATIVE_ACK
        return abilities

    @common.fallible
    def pump(self, room: int) -> wire.Progress:
        queue = sdk.Queue(room, _STATE, _deliver)
        try:
            progress = self._plugin.push(queue)
        finally:
            _deliver(queue)
        match progress:
            case sdk.More():
                return wire.Progress_More()
            case sdk.Idle(seconds):
                return wire.Progress_Idle(common.milliseconds(seconds))
            case sdk.Finished():
                return wire.Progress_Finished()
        raise TypeError(f"push gave {progress!r}; return More(), Idle(seconds) or Finished()")

    @common.fallible
    def topics(self) -> list[wire.TopicState]:
        return [
            wire.TopicState(
                topic.name,
                topic.last_id,
                None if topic.backlog is None else wire.Amount_Records(topic.backlog),
            )
            for topic in self._plugin.topics()
        ]

    def seek(self, positions: list[tuple[str, wire.Position]]) -> list[Outcome]:
        return [_outcome(self._seek, topic, _position(where)) for topic, where in positions]

    def acknowledge(self, ids: list[tuple[str, bytes]]) -> list[Outcome]:
        method = self._plugin.acknowledge
        return [_outcome(self._acknowledge, method, topic, id) for topic, id in ids]

    def acknowledge_cumulative(self, ids: list[tuple[str, bytes]]) -> list[Outcome]:
        method = self._plugin.acknowledge_cumulative
        return [_outcome(self._acknowledge, method, topic, id) for topic, id in ids]

    def display_id(self, id: bytes) -> str:
        return common.text(common.PLUGIN.display_id(id))

    def close(self) -> None:
        self._plugin.close()

    def _seek(self, topic: str, position: sdk.Position) -> None:
        self._check(topic, position.id if position.kind in ("at", "after") else None)
        queue = sdk.Queue(0, _STATE, _deliver)
        try:
            self._plugin.seek(topic, position, queue)
        finally:
            _deliver(queue)

    def _acknowledge(self, method: Callable[[str, bytes], None], topic: str, id: bytes) -> None:
        self._check(topic, id)
        method(topic, id)

    def _check(self, topic: str, id: bytes | None) -> None:
        if not self._plugin.owns(topic):
            raise Fatal("not-owned", f"this source does not read the topic {topic!r}")
        if id is not None and not self._plugin.is_valid_id(topic, id):
            raise Fatal("invalid-id", f"that is not an id of the topic {topic!r}")


class Input(exports.Input):
    def declare(self) -> Declaration:
        # From the class, since an instance may well keep its own `offsets`.
        plugin = common.PLUGIN
        details = [("awaited", "true")] if plugin.awaited is True else []
        return Declaration(plugin.unordered is True, plugin.offsets is True, details)


def _outcome(call: Callable[P, None], *arguments: P.args, **named: P.kwargs) -> Outcome:
    try:
        call(*arguments, **named)
    except Exception as raised:
        return Err(common.error_to_wire(common.as_error(raised)))
    return Ok(None)


def _position(position: wire.Position) -> sdk.Position:
    match position:
        case wire.Position_Earliest():
            return sdk.Position("earliest")
        case wire.Position_Latest():
            return sdk.Position("latest")
        case wire.Position_At(id):
            return sdk.Position("at", id)
        case wire.Position_After(id):
            return sdk.Position("after", id)
        case wire.Position_Time(timestamp):
            return sdk.Position("time", timestamp=timestamp)


def _deliver(queue: sdk.Queue) -> None:
    entries, queue.entries = queue.entries, []
    runs = groupby(entries, lambda entry: entry.topic if isinstance(entry, Record) else None)
    for topic, run in runs:
        records = []
        for entry in run:
            match entry:
                case Record():
                    records.append(entry)
                case sdk.Failed(error, record):
                    failed = common.record_to_wire(record) if record else None
                    host.notify_error(common.error_to_wire(error), failed)
                case sdk.Advance():
                    host.advance(entry.topic, entry.id)
                case sdk.Forget():
                    host.forget(entry.topic)
                case sdk.Boundary(begins=True):
                    host.begin_transaction()
                case sdk.Boundary():
                    host.end_transaction()
                case _:
                    raise TypeError(f"consume was given {entry!r}, which is no Record")
        if topic is not None:
            host.consume(columns.pack(topic, records))
