"""Asks a source what it reads, or a sink what it writes."""

import json
from typing import Any

from .errors import Error
from .model import Location
from .source import Source
from .stages import Sink


def locate(plugin: type[Any], config: str) -> list[Location]:
    method = plugin.reads if issubclass(plugin, Source) else plugin.writes
    # There are no grants now, so a plugin that has nothing to say is not even made.
    if method in (Source.reads, Sink.writes):
        return []
    try:
        return list(method(plugin(**json.loads(config))))
    except Error:
        # `open` will say what is wrong with the settings.
        return []
