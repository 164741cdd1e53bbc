"""The rows, by the names that `--rows` takes, in the order in which they run."""

from collections.abc import Callable

from ..bench import Bench
from ..row import Row
from . import files, jq, kafka, live, swap

ROWS: dict[str, Callable[[Bench], Row]] = {
    "copy": files.copy,
    "json": files.json,
    "bad": files.bad,
    "csv": files.csv,
    "pick": jq.pick,
    "rewrite": jq.rewrite,
    "sizes": files.sizes,
    "growth": files.growth,
    "swap": swap.swap,
    "delay": live.delay,
    "many": live.many,
    # Last, since the broker stays up once it has started.
    "kafka": kafka.to_kafka,
    "start": kafka.start,
}
