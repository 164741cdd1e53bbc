"""Metadata, opening, and the conversion of errors and single records."""

import inspect
import json
import sys
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.metadata import Description
from wit_world.imports import types

from .. import settings
from ..errors import BadRecord, Error, Fatal, InvalidConfig, Transient
from ..model import Context, Record
from ..project import plugin_class
from ..state import State
from ..store import Store
from . import frozen

P = ParamSpec("P")
T = TypeVar("T")

# Imported now, since a component can import nothing once it is built.
frozen.before_plugin()
PLUGIN = plugin_class()
frozen.after_plugin()
if "requests" in sys.modules:
    from .. import http

_DESCRIPTION = Description(
    PLUGIN.version,
    " ".join(inspect.cleandoc(PLUGIN.__doc__ or "").split("\n\n")[0].split()),
    json.dumps(settings.schema(PLUGIN)),
)
_CAUSES = {
    types.Cause.BAD_RECORD: BadRecord,
    types.Cause.TRANSIENT: Transient,
    types.Cause.FATAL: Fatal,
}

# Whether the last call that failed asked for a resend, which the contract's error cannot say.
wants_resend = False


class Metadata(exports.Metadata):
    def describe(self) -> Description:
        return _DESCRIPTION


class NoStore(Store):
    """Refuses any use, where one in memory would forget without a word."""

    def __init__(self, why: str = "only a transform or a sink has a store") -> None:
        self._why = why

    def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise InvalidConfig(self._why)

    get = _write = _page = _refuse


def open_plugin(
    context: types.Context, *more: object, state: State | None = None, store: Store | None = None
) -> Any:  # noqa: ANN401
    plugin = PLUGIN(**json.loads(context.config))
    place = context.pipeline, context.step, context.instance, tuple(context.details)
    plugin.open(Context(*place, state or State(), store or NoStore()), *more)
    return plugin


def as_error(raised: Exception) -> Error:
    """Raises again what is neither an `Error` nor a failed request, which is then a crash."""
    if isinstance(raised, Error):
        return raised
    if "requests" in sys.modules and isinstance(raised, sys.modules["requests"].RequestException):
        return http.explain(raised)
    raise raised


def fallible(function: Callable[P, T]) -> Callable[P, T]:
    """Makes an `Error` the call's `err`. Any other exception goes on to be a crash."""

    def call(*arguments: P.args, **named: P.kwargs) -> T:
        global wants_resend
        try:
            return function(*arguments, **named)
        except Exception as raised:
            error = as_error(raised)
            wants_resend = bool(error.resend)
            raise Err(error_to_wire(error)) from None

    return call


def milliseconds(seconds: float) -> int:
    return round(min(max(seconds * 1000, 0), 2**32 - 1))


def error_to_wire(error: Error) -> types.Error:
    return types.Error(
        next(cause for cause, kind in _CAUSES.items() if kind.cause == error.cause),
        text(error.code),
        text(error.message),
        None if error.retry_after is None else milliseconds(error.retry_after),
        [(text(name), text(value)) for name, value in error.details.items()],
    )


def error_from_wire(error: types.Error) -> Error:
    wait = None if error.retry_after_ms is None else error.retry_after_ms / 1000
    kind = _CAUSES[error.cause]
    return kind(error.code, error.message, retry_after=wait, details=dict(error.details))


def record_to_wire(record: Record) -> types.Message:
    return types.Message(
        record.topic,
        _bytes(record.id) or b"",
        _bytes(record.key),
        _bytes(record.value),
        [(name, _bytes(value)) for name, value in record.headers],
        record.timestamp,
    )


def record_from_wire(message: types.Message) -> Record:
    headers = tuple(message.headers)
    return Record(message.topic, message.id, message.value, message.key, headers, message.timestamp)


# The bindings abort on a value of the wrong type, and do not say which. These two come first.


def text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _bytes(value: bytes | None) -> bytes | None:
    return None if value is None else bytes(memoryview(value))
