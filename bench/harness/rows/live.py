"""The rows on delay, and on many pipelines at once."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..feed import feed
from ..model import MIB, TIME, Failure, Figure, Sample
from ..penstock import CHECK, EXACTLY_ONCE
from ..process import Process, running, size_of
from ..row import Contender, Row, Run
from ..targets import Ratio, highest, percentile

MEDIAN_DELAY = Figure("Median delay", "ms", 1e-3)
HIGH_DELAY = Figure("99th percentile", "ms", 1e-3)
MEMORY_EACH = Figure("Memory per pipeline", "MiB", MIB)
CPU_EACH = Figure("CPU per pipeline", "% of a core", 0.01)
CPU_PER_RECORD = Figure("CPU per record", "ns", 1e-9)

LOW_RATE = 100
PIPELINES = 100
LISTED_PIPELINES = 300
IDLE_SECONDS = 4


def delay(bench: Bench) -> Row:
    data = bench.data("text", 800, 100)

    def once(run: Run) -> Sample:
        lead, *lines = data.path.read_bytes().splitlines(keepends=True)
        chance = random.Random(1)
        moments = accumulate(chance.expovariate(LOW_RATE) for _ in lines)
        schedule = list(zip(moments, lines, strict=True))
        output = run.folder / "out/good"
        with penstock.following(bench, run, lead) as process:
            source, size = run.folder / "in/lines", data.good.bytes
            timeline = feed(process, source, schedule, output, lambda _, t: t.latest()[1] >= size)
        data.check_good(output)
        delays = timeline.delays([len(lead) + end for end in accumulate(map(len, lines))])
        return {MEDIAN_DELAY: percentile(delays, 50), HIGH_DELAY: percentile(delays, 99)}

    return Row(
        "Delay at a low rate",
        f"Lines are appended to a followed file at random moments, {LOW_RATE} a second on average. "
        "Each is timed until it is in the output file, which is before its commit.",
        [Contender("Penstock", "penstock", EXACTLY_ONCE, data, once, slow=True)],
    )


def many(bench: Bench) -> Row:
    return Row(
        f"{PIPELINES} pipelines in one `serve`",
        "Each follows a file and checks its JSON. The time is from the start until all have caught "
        f"up. Busy figures cover that time, with peak memory; idle ones cover {IDLE_SECONDS} s "
        "after it. They are the whole process's, divided by the number of pipelines.",
        [
            serving(bench, bench.data("json", 10, 0), idle=True),
            serving(bench, bench.data("json", 50_000, 0), idle=False),
        ],
    )


@contextmanager
def serve(bench: Bench, run: Run, data: Data, outputs: list[Path]) -> Iterator[Process]:
    """A pipeline for each output, once all have caught up."""
    for output in outputs:
        pipeline = penstock.source(data.path, follow=True) + penstock.sink(output.name) + CHECK
        (run.folder / f"p{output.name}.toml").write_text(pipeline)
    with running([bench.programs["penstock"], "serve", "."], run.folder) as process:
        size = data.good.bytes
        process.wait_until(lambda: all(size_of(out) >= size for out in outputs), "the end")
        yield process


def serving(bench: Bench, data: Data, idle: bool) -> Contender:
    def once(run: Run) -> Sample:
        outputs = [run.folder / f"out/{number}" for number in range(PIPELINES)]
        with serve(bench, run, data, outputs) as process:
            caught_up = process.elapsed()
            memory, cpu, period = process.memory(), process.cpu(), caught_up
            if idle:
                # Time for the last commits.
                time.sleep(1)
                cpu, period = process.cpu(), process.elapsed()
                time.sleep(IDLE_SECONDS)
                cpu, period = process.cpu() - cpu, process.elapsed() - period
                memory = process.memory("VmRSS")
            process.stop()
        for output in outputs:
            data.check_good(output)
        sample = {MEMORY_EACH: memory / PIPELINES, CPU_EACH: cpu / period / PIPELINES}
        sample[TIME] = caught_up
        return sample if idle else sample | {CPU_PER_RECORD: cpu / (PIPELINES * data.records)}

    name = "Penstock, idle" if idle else "Penstock, busy"
    return Contender(name, "penstock", EXACTLY_ONCE, data, once, slow=True, copies=PIPELINES)


def overview(bench: Bench) -> Row:
    data = bench.data("json", 10, 0)

    def once(run: Run) -> Sample:
        outputs = [run.folder / f"out/{number}" for number in range(LISTED_PIPELINES)]
        with serve(bench, run, data, outputs) as process:
            sample = bench.time([bench.programs["penstock"], "status", ".."], listing(run), data)
            process.stop()
        rows = (run.folder / "listing/stdout").read_text().count(" running ")
        if rows != LISTED_PIPELINES:
            raise Failure(f"`status` shows {rows} pipelines as running")
        return {TIME: sample[TIME]}

    return Row(
        f"`status` of {LISTED_PIPELINES} pipelines",
        "One `serve` runs them all. The time is from the command's launch to its exit.",
        [Contender("Penstock", "penstock", EXACTLY_ONCE, data, once, slow=True)],
        [Ratio("The longest time, seconds", highest(TIME, "Penstock"), at_most=1)],
    )


def listing(run: Run) -> Run:
    """A folder of its own, for the output of a second program."""
    (run.folder / "listing").mkdir()
    return replace(run, folder=run.folder / "listing")
