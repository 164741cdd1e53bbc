from typing import Literal

from wit_world import exports
from wit_world.exports import handler as wire
from wit_world.exports.handler_batch import Failures
from wit_world.imports import types

from .. import handler as sdk
from ..errors import BadRecord
from . import columns, common
from .common import Metadata

__all__ = ["Handler", "HandlerBatch", "Metadata"]

_STAGES: tuple[Literal["read", "transform", "write"], ...] = ("read", "transform", "write")


class Handler(exports.Handler):
    plugin: sdk.Handler

    @common.fallible
    def open(self, context: types.Context) -> None:
        Handler.plugin = common.open_plugin(context)

    def handle(self, failure: wire.Failure) -> wire.Verdict | None:
        verdict = self.plugin.handle(
            sdk.Failure(
                error=common.error_from_wire(failure.error),
                record=common.record_from_wire(failure.message) if failure.message else None,
                stage=_STAGES[failure.stage.value],
                step=failure.step,
                plugin=failure.plugin,
                part=failure.part,
                attempt=failure.attempt,
                elapsed=failure.elapsed_ms / 1000,
                records_read=failure.records_read,
                records_skipped=failure.records_skipped,
                details=dict(failure.details),
            )
        )
        return _verdict(verdict)


class HandlerBatch(exports.HandlerBatch):
    def is_stateless(self) -> bool:
        return Handler.plugin.stateless is True

    def handle_all(self, failures: Failures) -> list[wire.Verdict | None]:
        records = columns.unpack(failures.records)
        codes, messages = (
            columns.texts(it, len(records)) for it in (failures.codes, failures.messages)
        )
        details = columns.pairs(failures.details, len(records))
        verdicts = []
        for index, record in enumerate(records):
            own = {name: (value or b"").decode() for name, value in details[index]}
            failure = sdk.Failure(
                error=BadRecord(codes[index], messages[index], details=own),
                record=record,
                stage=_STAGES[failures.stage.value],
                step=failures.step,
                plugin=failures.plugin,
                part=failures.parts[index],
                records_read=failures.records_read[index],
                records_skipped=failures.records_skipped[index],
            )
            verdict = Handler.plugin.handle(failure)
            verdicts.append(_verdict(verdict))
            if not isinstance(verdict, sdk.Continue | sdk.Discard | None):
                break
        return verdicts


def _verdict(verdict: sdk.Verdict | None) -> wire.Verdict | None:
    if verdict is None:
        return None
    return wire.Verdict(_response(verdict), common.text(verdict.reason))


def _response(verdict: sdk.Verdict) -> wire.Response:
    match verdict:
        case sdk.Continue():
            return wire.Response_Continue()
        case sdk.Fail():
            return wire.Response_Fail()
        case sdk.Retry(seconds):
            return wire.Response_Retry(common.milliseconds(seconds))
        case sdk.Replace(record):
            return wire.Response_Replace(common.record_to_wire(record))
        case sdk.Discard():
            return wire.Response_Discard()
    raise TypeError(f"handle gave {verdict!r}; return a verdict such as Continue(), or None")
