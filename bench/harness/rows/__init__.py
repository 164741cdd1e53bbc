"""The rows, by the names that `--rows` takes, in the order in which they run."""

from collections.abc import Callable

from ..bench import Bench
from ..row import Row
from . import cdc, files, formats, jq, kafka, live, load, scripts, swap, webhook

ROWS: dict[str, Callable[[Bench], Row]] = {
    "copy": files.copy,
    "json": files.json,
    "bad": files.bad,
    "csv": files.csv,
    "pick": jq.pick,
    "rewrite": jq.rewrite,
    "python": scripts.python,
    "js": scripts.js,
    "gzip": formats.gzip,
    "array": formats.array,
    "parquet": formats.parquet,
    "sizes": files.sizes,
    "growth": files.growth,
    "swap": swap.swap,
    "delay": live.delay,
    "trickle": live.trickle,
    "idle": live.idle,
    "followed": live.followed,
    "many": live.many,
    "status": live.overview,
    "webhook": webhook.webhook,
    "dedupe": webhook.dedupe,
    # Last, since a server stays up once it has started.
    "s3": formats.s3,
    "snapshot": cdc.snapshot,
    "stream": cdc.stream,
    "apply": cdc.apply,
    "transaction": cdc.transaction,
    "load": load.from_csv,
    "kafka": kafka.to_kafka,
    "mirror": kafka.mirror,
    "ingest": load.from_kafka,
    "start": kafka.start,
}
