"""Write Penstock plugins in Python.

A plugin is a class named `Plugin`, in plugin.py, that extends `Source`, `Transform`, `Sink`,
`TransactionalSink` or `Handler`. Nothing here needs the host, so a test can call it directly.
"""

from .errors import BadRecord, Error, Fatal, InvalidConfig, Transient
from .handler import Continue, Discard, Fail, Failure, Handler, Replace, Retry, Verdict
from .model import Context, Location, Purpose, Record
from .source import Finished, Idle, More, Position, Progress, Queue, Source, Topic
from .stages import Declaration, Sink, TransactionalSink, Transform
from .state import State

__all__ = [
    "BadRecord",
    "Context",
    "Continue",
    "Declaration",
    "Discard",
    "Error",
    "Fail",
    "Failure",
    "Fatal",
    "Finished",
    "Handler",
    "Idle",
    "InvalidConfig",
    "Location",
    "More",
    "Position",
    "Progress",
    "Purpose",
    "Queue",
    "Record",
    "Replace",
    "Retry",
    "Sink",
    "Source",
    "State",
    "Topic",
    "TransactionalSink",
    "Transform",
    "Transient",
    "Verdict",
]
