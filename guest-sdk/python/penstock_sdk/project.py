"""Finds the plugin in plugin.py. As a program, it names the world and the module to build."""

import importlib
import inspect
from typing import Any

from . import Handler, Sink, Source, TransactionalSink, Transform, settings

_TARGETS = [
    (Source, "python-source", "source"),
    (Transform, "python-transform", "transform"),
    (TransactionalSink, "python-transactional-sink", "sink"),
    (Sink, "python-sink", "sink"),
    (Handler, "python-handler", "handler"),
]


def plugin_class() -> type[Any]:
    plugin = getattr(importlib.import_module("plugin"), "Plugin", None)
    if not isinstance(plugin, type):
        raise SystemExit("error: plugin.py must define a class named Plugin")
    if inspect.isabstract(plugin):
        missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
        raise SystemExit(f"error: the class Plugin must define {missing}")
    return plugin


def target(plugin: type) -> str:
    # A bad setting is easier to understand here than from inside the component.
    settings.schema(plugin)
    for base, world, module in _TARGETS:
        if issubclass(plugin, base):
            return f"{world} penstock_sdk.exports.{module}"
    bases = ", ".join(base.__name__ for base, _, _ in _TARGETS)
    raise SystemExit(f"error: the class Plugin must extend one of {bases}")


if __name__ == "__main__":
    print(target(plugin_class()))
