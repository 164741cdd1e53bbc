"""The rows on delay, on what rest costs, and on many pipelines at once."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..feed import feed
from ..model import MEMORY, MIB, TIME, Failure, Figure, Sample
from ..penstock import CHECK, EXACTLY_ONCE
from ..process import Process, running, size_of, throughput
from ..row import Contender, Row, Run
from ..targets import Ratio, highest, median_of, percentile

MEDIAN_DELAY = Figure("Median delay", "ms", 1e-3)
HIGH_DELAY = Figure("99th percentile", "ms", 1e-3)
NEXT_DELAY = Figure("Delay of the next line", "ms", 1e-3)
CPU_SHARE = Figure("CPU", "% of a core", 0.01)
RESIDENT = Figure("Memory", "MiB", MIB)

PENSTOCK = "Penstock"
LOW_RATE = 100
TRICKLE_RATE = 1000
BUSY_PIPELINES = 100
BUDGET_MIB = 512
IDLE_PIPELINES = 300
LISTED_PIPELINES = 300
FOLLOWED_FILES = 10_000
# Time for the last commits and scans.
SETTLE_SECONDS = 6
IDLE_SECONDS = 10


def delay(bench: Bench) -> Row:
    return Row(
        "Delay at a low rate",
        f"Lines are appended to a followed file at random moments, {LOW_RATE} a second on average. "
        "Each is timed until it is in the output file, which is before its commit.",
        [fed(bench, LOW_RATE, seconds=8)],
    )


def trickle(bench: Bench) -> Row:
    return Row(
        "A trickle",
        f"Lines are appended to a followed file at random moments, {TRICKLE_RATE:,} a second on "
        "average. Each is timed until it is in the output file, which is before its commit.",
        [fed(bench, TRICKLE_RATE, seconds=8)],
        [
            Ratio("CPU, % of a core", median_of(CPU_SHARE, PENSTOCK), at_most=5),
            Ratio("99th percentile of delay, ms", median_of(HIGH_DELAY, PENSTOCK), at_most=50),
        ],
    )


def fed(bench: Bench, rate: int, seconds: int) -> Contender:
    data = bench.data("text", rate * seconds, 100)

    def once(run: Run) -> Sample:
        lead, *lines = data.path.read_bytes().splitlines(keepends=True)
        chance = random.Random(1)
        moments = accumulate(chance.expovariate(rate) for _ in lines)
        schedule = list(zip(moments, lines, strict=True))
        output = run.folder / "out/good"
        with penstock.following(bench, run, lead) as process:
            source, size = run.folder / "in/lines", data.good.bytes
            share = cpu_share(process)
            timeline = feed(process, source, schedule, output, lambda _, t: t.latest()[1] >= size)
            cpu = share()
        data.check_good(output)
        delays = timeline.delays([len(lead) + end for end in accumulate(map(len, lines))])
        median, high = percentile(delays, 50), percentile(delays, 99)
        return {MEDIAN_DELAY: median, HIGH_DELAY: high, CPU_SHARE: cpu}

    return Contender(PENSTOCK, "penstock", EXACTLY_ONCE, data, once, slow=True)


def cpu_share(process: Process) -> Callable[[], float]:
    """Gives the share of a core that the process has taken from now until it is called."""
    cpu, elapsed = process.cpu(), process.elapsed()
    return lambda: (process.cpu() - cpu) / (process.elapsed() - elapsed)


def at_rest(process: Process) -> Sample:
    time.sleep(SETTLE_SECONDS)
    share = cpu_share(process)
    time.sleep(IDLE_SECONDS)
    return {CPU_SHARE: share(), RESIDENT: process.memory("VmRSS")}


def resting(title: str, note: str, data: Data, once: Callable[[Run], Sample], copies: int) -> Row:
    return Row(
        title,
        f"{note} The figures are the whole process's, over {IDLE_SECONDS} s that begin "
        f"{SETTLE_SECONDS} s after all is written.",
        [Contender(PENSTOCK, "penstock", EXACTLY_ONCE, data, once, slow=True, copies=copies)],
        [Ratio("CPU, % of a core", median_of(CPU_SHARE, PENSTOCK), at_most=1)],
    )


def idle(bench: Bench) -> Row:
    data, count = bench.data("json", 10, 0), bench.scaled(IDLE_PIPELINES)

    def once(run: Run) -> Sample:
        with serve(bench, run, data, count) as process:
            return at_rest(process)

    note = "Each follows a file and checks its JSON."
    return resting(f"{count} idle pipelines in one `serve`", note, data, once, count)


def followed(bench: Bench) -> Row:
    data, count = bench.data("text", 10, 100), bench.scaled(FOLLOWED_FILES)

    def once(run: Run) -> Sample:
        folder, output, lines = run.folder / "in", run.folder / "out/good", data.path.read_bytes()
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.log").write_bytes(lines)
        pipeline = penstock.source(folder / "*.log", follow=True) + penstock.sink()
        with running(penstock.command(bench, run, pipeline), run.folder) as process:
            process.wait_until(lambda: size_of(output) >= count * len(lines), "the end")
            sample = at_rest(process)
            with (folder / "0.log").open("ab") as file:
                file.write(lines)
            written = process.elapsed()
            process.wait_until(lambda: size_of(output) > count * len(lines), "more", every=0.001)
            sample[NEXT_DELAY] = process.elapsed() - written
            process.stop()
        if output.read_bytes() != lines * (count + 1):
            raise Failure("the output is not the lines of each file, once")
        return sample

    note = "One pipeline follows a folder. Afterwards one of its files gets more lines."
    return resting(f"{count:,} followed files at rest", note, data, once, count)


def many(bench: Bench) -> Row:
    data = bench.data("json", 50_000, 0)

    def once(run: Run) -> Sample:
        with serve(bench, run, data, BUSY_PIPELINES, "--memory", f"{BUDGET_MIB}MiB") as process:
            records = BUSY_PIPELINES * data.records
            return throughput(process.elapsed(), records, process.cpu(), process.memory())

    return Row(
        f"{BUSY_PIPELINES} busy pipelines in one `serve`",
        f"Each follows a file and checks its JSON, with `--memory {BUDGET_MIB}MiB` for all. The "
        "time is from the start until all have caught up.",
        [
            Contender(
                PENSTOCK, "penstock", EXACTLY_ONCE, data, once, slow=True, copies=BUSY_PIPELINES
            )
        ],
        [Ratio("The highest peak memory, MiB", highest(MEMORY, PENSTOCK), at_most=BUDGET_MIB)],
    )


@contextmanager
def serve(bench: Bench, run: Run, data: Data, count: int, *options: str) -> Iterator[Process]:
    """So many pipelines, once all have caught up. Their outputs are checked afterwards."""
    outputs = [run.folder / f"out/{number}" for number in range(count)]
    for output in outputs:
        pipeline = penstock.source(data.path, follow=True) + penstock.sink(output.name) + CHECK
        (run.folder / f"p{output.name}.toml").write_text(pipeline)
    with running([bench.programs["penstock"], "serve", ".", *options], run.folder) as process:
        size = data.good.bytes
        process.wait_until(lambda: all(size_of(out) >= size for out in outputs), "the end")
        yield process
        process.stop()
    for output in outputs:
        data.check_good(output)


def overview(bench: Bench) -> Row:
    data = bench.data("json", 10, 0)

    def once(run: Run) -> Sample:
        with serve(bench, run, data, LISTED_PIPELINES):
            sample = bench.time([bench.programs["penstock"], "status", ".."], listing(run), data)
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
