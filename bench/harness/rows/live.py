"""The rows on delay, and on many pipelines at once."""

import random
import time
from itertools import accumulate

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..feed import feed
from ..model import MIB, TIME, Figure, Sample
from ..penstock import CHECK, EXACTLY_ONCE
from ..process import Command, running, size_of
from ..row import Contender, Row, Run
from ..targets import percentile

MEDIAN_DELAY = Figure("Median delay", "ms", 1e-3)
HIGH_DELAY = Figure("99th percentile", "ms", 1e-3)
MEMORY_EACH = Figure("Memory per pipeline", "MiB", MIB)
CPU_EACH = Figure("CPU per pipeline", "% of a core", 0.01)
CPU_PER_RECORD = Figure("CPU per record", "ns", 1e-9)

LOW_RATE = 100
PIPELINES = 100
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


def serving(bench: Bench, data: Data, idle: bool) -> Contender:
    def once(run: Run) -> Sample:
        outputs = [run.folder / f"out/{number}" for number in range(PIPELINES)]
        for output in outputs:
            pipeline = penstock.source(data.path, follow=True) + penstock.sink(output.name) + CHECK
            (run.folder / f"p{output.name}.toml").write_text(pipeline)
        command: Command = [bench.programs["penstock"], "serve", "."]
        with running(command, run.folder) as process:
            size = data.good.bytes
            process.wait_until(lambda: all(size_of(out) >= size for out in outputs), "the end")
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
