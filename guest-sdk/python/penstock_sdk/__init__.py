"""Write Penstock plugins in Python.

A plugin is a class named `Plugin`, in plugin.py, that extends `Source`, `PagedSource`,
`Transform`, `Sink`, `TransactionalSink` or `Handler`. Nothing here needs the host, so a test can
call it directly. The HTTP client is in `penstock_sdk.http`.
"""

from .errors import BadRecord, Error, Fatal, InvalidConfig, Transient
from .handler import Continue, Discard, Fail, Failure, Handler, Replace, Retry, Verdict
from .model import Context, Location, Purpose, Record
from .paged import Page, PagedSource, Rejected
from .source import Finished, Idle, More, Position, Progress, Queue, Source, Topic
from .stages import Declaration, Released, Sink, TransactionalSink, Transform
from .state import State
from .store import Store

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
    "Page",
    "PagedSource",
    "Position",
    "Progress",
    "Purpose",
    "Queue",
    "Record",
    "Rejected",
    "Released",
    "Replace",
    "Retry",
    "Sink",
    "Source",
    "State",
    "Store",
    "Topic",
    "TransactionalSink",
    "Transform",
    "Transient",
    "Verdict",
]
