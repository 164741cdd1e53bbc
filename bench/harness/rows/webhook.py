"""The rows on taking webhooks, and on dropping the repeats that their senders make."""

import socket

from .. import penstock
from ..bench import Bench
from ..model import MEMORY, Figure, Sample
from ..penstock import EXACTLY_ONCE
from ..process import output_of, running, throughput
from ..row import Contender, Row, Run
from ..targets import Ratio, highest, median_of

RATE = Figure("Rate", "requests a second")
CALLERS = 100
TOKEN = "benchmark-token"
LOOPBACK = "127.0.0.1"

DEDUPE = """
[[transform]]
plugin = "dedupe"
config = { key = "id", window = "24h" }
"""


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def webhook(bench: Bench) -> Row:
    data = bench.data("json", 200_000, 0)

    def once(run: Run) -> Sample:
        port = free_port()
        address = f"{LOOPBACK}:{port}"
        source = f"""
[source]
plugin = "webhook-source"
config = {{ address = "{address}", token = "{TOKEN}" }}
allow = {{ listen = ["{address}"] }}
"""
        callers = bench.programs["native"] / "post-lines"
        with running(penstock.command(bench, run, source + penstock.sink()), run.folder) as process:
            process.wait_until(lambda: is_listening(port), "its listener")
            before = process.cpu()
            elapsed = float(output_of([callers, address, TOKEN, str(CALLERS), data.path]))
            sample = throughput(elapsed, data.records, process.cpu() - before, process.memory())
            process.stop()
        data.check_good(run.folder / "out/good", ordered=False)
        return {RATE: data.records / elapsed} | sample

    return Row(
        "Webhooks into a file",
        f"{CALLERS} callers with keep-alive each post JSON of 100 bytes with a Bearer token, and "
        "wait for the answer. They share the machine's cores with Penstock.",
        [Contender("Penstock", "penstock", "Synced before each answer", data, once)],
        [Ratio("Requests a second", median_of(RATE, "Penstock"), at_least=10_000)],
    )


def dedupe(bench: Bench) -> Row:
    data = bench.data("repeats", 10_000_000)

    def once(run: Run) -> Sample:
        pipeline = penstock.source(data.path) + penstock.sink() + DEDUPE
        sample = bench.time(penstock.command(bench, run, pipeline), run, data)
        data.check_good(run.folder / "out/good")
        return sample

    return Row(
        "Drop repeats",
        "Each record has a key of its own, of 16 bytes and in no order. A tenth as many more "
        "repeat a random earlier key. All are within the window.",
        [Contender("Penstock", "penstock", EXACTLY_ONCE, data, once, slow=True)],
        [Ratio("Highest peak memory, MiB", highest(MEMORY, "Penstock"), at_most=256)],
    )
