"""The rows that read or write a format other than plain lines."""

from functools import cache
from pathlib import Path
from uuid import uuid4

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..model import MEMORY, Failure, Sample
from ..peers import NOT_SYNCED
from ..process import Command, output_of, size_of
from ..programs import PEERS
from ..row import Contender, Row, Run
from ..targets import Ratio, highest
from .files import RECORDS, beside

PENSTOCK = "Penstock"
OBJECT_BYTES = 128 << 20
ACCESS_KEY, SECRET_KEY = "penstock", "sluice-gate"
FIELDS = "id::bigint, amount::double, gift, tags, user, note"


def peak(at_most: int) -> Ratio:
    return Ratio("Penstock's highest peak memory, MiB", highest(MEMORY, PENSTOCK), at_most=at_most)


def to_lines(bench: Bench, data: Data, suffix: str, convert: Command) -> Contender:
    def once(run: Run) -> Sample:
        pipeline = penstock.source(data.converted(suffix, convert)) + penstock.sink()
        sample = bench.time(penstock.command(bench, run, pipeline), run, data)
        data.check_good(run.folder / "out/good")
        return sample

    return Contender(PENSTOCK, "penstock", penstock.EXACTLY_ONCE, data, once)


def gzip(bench: Bench) -> Row:
    data, pack = bench.data("json", RECORDS // 2, 0), ["gzip", "--stdout"]

    def zcat(run: Run) -> Sample:
        sample = bench.time([bench.programs["zcat"], data.converted("gz", pack)], run, data)
        data.check_good(run.folder / "stdout")
        return sample

    return Row(
        "Read gzip",
        "JSON lines of 100 bytes are unpacked into a file.",
        [to_lines(bench, data, "gz", pack), Contender("zcat", "zcat", NOT_SYNCED, data, zcat)],
        [beside("zcat", at_most=1.5)],
    )


def array(bench: Bench) -> Row:
    data = bench.data("json", RECORDS, 0)
    join = ["sed", "1s/^/[/; $!s/$/,/; $s/$/]/"]
    note = "One array, with elements of 100 bytes, becomes JSON Lines."
    return Row("Read a JSON array", note, [to_lines(bench, data, "array.json", join)], [peak(128)])


def duck(bench: Bench, statement: str) -> Command:
    return [bench.programs["duckdb"], PEERS / "duck.py", statement]


def digest(bench: Bench, relation: str) -> str:
    return output_of(duck(bench, f"select count(*), sum(hash({FIELDS})) from {relation}"))


@cache
def digest_of_json(bench: Bench, file: Path) -> str:
    return digest(bench, f"read_ndjson('{file}')")


def check_parquet(bench: Bench, data: Data, folder: Path) -> None:
    if digest(bench, f"read_parquet('{folder}/**/*.parquet')") != digest_of_json(bench, data.path):
        raise Failure("DuckDB finds other rows in the Parquet files than in the input")


def parquet(bench: Bench) -> Row:
    data = bench.data("json", RECORDS // 2, 0)

    def once(run: Run) -> Sample:
        pipeline = penstock.source(data.path) + penstock.sink("good.parquet")
        sample = bench.time(penstock.command(bench, run, pipeline), run, data)
        check_parquet(bench, data, run.folder / "out")
        return sample

    def duckdb(run: Run) -> Sample:
        statement = f"copy (from read_ndjson('{data.path}')) to 'good.parquet'"
        sample = bench.time(duck(bench, statement), run, data)
        check_parquet(bench, data, run.folder)
        return sample

    return Row(
        "JSON Lines to Parquet",
        "Six fields, one a list. Both infer the types, and compress with Snappy.",
        [
            Contender(PENSTOCK, "penstock", penstock.EXACTLY_ONCE, data, once),
            Contender("DuckDB", "duckdb", NOT_SYNCED, data, duckdb),
        ],
        [beside("DuckDB", at_most=2)],
    )


@cache
def object_store(bench: Bench) -> str:
    """Starts MinIO, and gives its address."""
    script, folder = bench.programs["minio"], bench.server_folder("minio")
    bench.servers.callback(output_of, [script, "stop", folder])
    output_of([script, "start", folder])
    return "127.0.0.1:" + (folder / "port").read_text().strip()


def s3_sink(address: str, bucket: str) -> str:
    return f"""
[sink]
plugin = "s3-sink"
allow = {{ net = ["{address}"] }}
[sink.config]
url = "s3://{bucket}/"
endpoint = "http://{address}"
access_key_id = "{ACCESS_KEY}"
secret_access_key = "{SECRET_KEY}"
format = "parquet"
"""


def s3(bench: Bench) -> Row:
    data = bench.data("json", RECORDS, 0)

    def once(run: Run) -> Sample:
        address, bucket = object_store(bench), uuid4().hex
        script = [bench.programs["duckdb"], PEERS / "bucket.py"]
        client: Command = [*script, address, ACCESS_KEY, SECRET_KEY, bucket]
        output_of([*client, "create"])
        pipeline = penstock.source(data.path) + s3_sink(address, bucket)
        sample = bench.time(penstock.command(bench, run, pipeline), run, data)
        output_of([*client, "move", run.folder / "out"])
        check_parquet(bench, data, run.folder / "out")
        sizes = sorted(map(size_of, (run.folder / "out").rglob("*.parquet")))
        if any(size < OBJECT_BYTES for size in sizes[1:]):
            raise Failure(f"objects of {sizes} bytes did not reach their full size")
        return sample

    return Row(
        "JSON Lines to Parquet on S3",
        "The same records go to MinIO, in objects of 128 MiB.",
        [Contender(PENSTOCK, "penstock", penstock.EXACTLY_ONCE, data, once, slow=True)],
        [peak(384)],
    )
