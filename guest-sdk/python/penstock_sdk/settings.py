"""Derives the JSON Schema of a plugin's settings from the parameters of its `__init__`."""

import inspect
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
}


def schema(plugin: type) -> dict[str, Any]:
    properties, required = {}, []
    for name, parameter in inspect.signature(plugin, eval_str=True).parameters.items():
        try:
            properties[name] = _schema_of(parameter.annotation)
        except TypeError as error:
            raise TypeError(f"the setting `{name}` {error}") from None
        if parameter.default is parameter.empty:
            required.append(name)
        elif type(parameter.default) in _TYPES:
            properties[name]["default"] = parameter.default
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _schema_of(hint: object) -> dict[str, Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return _schema_of(arguments[0]) | {"description": " ".join(notes)}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema_of(argument) for argument in arguments]}
    if origin is list:
        return {"type": "array", "items": _schema_of(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema_of(arguments[1])}
    if hint in _TYPES:
        return {"type": _TYPES[hint]}
    if hint in (Any, inspect.Parameter.empty):
        return {}
    raise TypeError(f"cannot be a {hint}; use str, int, float, bool, list, dict or Literal")
