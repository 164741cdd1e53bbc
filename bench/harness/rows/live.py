"""The rows in which Penstock follows files and keeps running."""

import json
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import accumulate

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..feed import feed
from ..model import MIB, TIME, Failure, Figure, Sample
from ..penstock import CHECK, EXACTLY_ONCE
from ..process import Command, Process, output_of, running, size_of
from ..row import Contender, Row, Run
from ..targets import Ratio, median_of, percentile

GAP = Figure("Longest gap", "ms", 1e-3)
TAKEOVER = Figure("From the file to the swap", "ms", 1e-3)
MEDIAN_DELAY = Figure("Median delay", "ms", 1e-3)
HIGH_DELAY = Figure("99th percentile", "ms", 1e-3)
MEMORY_EACH = Figure("Memory per pipeline", "MiB", MIB)
CPU_EACH = Figure("CPU per pipeline", "% of a core", 0.01)
CPU_PER_RECORD = Figure("CPU per record", "ns", 1e-9)

# In seconds: how long records flow, when the handler changes, and the least that is watched then.
STREAM, SWAP_AT, WINDOW = 3, 1, 1
# The window also lasts this long beyond a swap that is slow to happen.
AFTER_SWAP = 0.25
LOW_RATE = 100
PIPELINES = 100
IDLE_SECONDS = 4


@contextmanager
def following(bench: Bench, run: Run, lead: bytes, more: str = "") -> Iterator[Process]:
    """A pipeline from in/lines to out/good, once it has written some of `lead`."""
    (run.folder / "in").mkdir()
    (run.folder / "in/lines").write_bytes(lead)
    pipeline = penstock.source(run.folder / "in/lines", follow=True) + penstock.sink() + more
    with running(penstock.command(bench, run, pipeline), run.folder) as process:
        process.wait_until(lambda: size_of(run.folder / "out/good") > 0, "its first record")
        yield process
        process.stop()


def swap(bench: Bench) -> Row:
    data = bench.data("json", 100_000 * STREAM, 1)
    swapped, steady = "Penstock, with a swap", "Penstock, with none"
    return Row(
        "Swap a handler",
        f"JSON with 1% bad flows at {data.records // STREAM:,} records a second. The handler's "
        "file is replaced by a version that has to be compiled. The gap is the longest in which "
        f"the output does not grow, from then until the swap is done, and for at least {WINDOW} s.",
        [swapping(bench, data, swapped, True), swapping(bench, data, steady, False)],
        [Ratio("Gap with a swap to none", median_of(GAP, swapped), median_of(GAP, steady), 2)],
    )


def swapping(bench: Bench, data: Data, name: str, swaps: bool) -> Contender:
    def once(run: Run) -> Sample:
        old = bench.programs["handler"].read_bytes()
        # A custom section with a random name makes it new to the compile cache.
        new = old + b"\x00\x11\x10" + os.urandom(8).hex().encode()
        (run.folder / "plugins").mkdir()
        (run.folder / "plugins/skip.wasm").write_bytes(old)
        (run.folder / "next.wasm").write_bytes(new)

        lines = data.path.read_bytes().splitlines(keepends=True)
        step = max(1, len(lines) // (STREAM * 1000))
        (_, lead), *schedule = [
            (STREAM * start / len(lines), b"".join(lines[start : start + step]))
            for start in range(0, len(lines), step)
        ]
        moments: list[float] = []

        def each_tick(now: float) -> None:
            if swaps and not moments and now >= SWAP_AT:
                (run.folder / "next.wasm").replace(run.folder / "plugins/skip.wasm")
                moments.append(now)
            elif len(moments) == 1 and "swapped handler" in process.log():
                moments.append(now)

        source, output = run.folder / "in/lines", run.folder / "out/good"
        with following(bench, run, lead, CHECK) as process:
            timeline = feed(process, source, schedule, output, data.good.bytes, each_tick)
            # The last record may be a bad one, which the output does not show.
            process.wait_until(lambda: penstock.read(bench, run) == data.records, "its commit")
        data.check_good(output)
        penstock.check_letters(bench, run, data)
        letters = output_of(penstock.list_letters(bench), run.folder).splitlines()
        deciders = {json.loads(letter)["handler"]["hash"] for letter in letters}
        if deciders != {sha256(wasm).hexdigest() for wasm in ([old, new] if swaps else [old])}:
            raise Failure(f"{len(deciders)} versions of the handler decided while records flowed")
        if not swaps:
            return {GAP: timeline.longest_gap(SWAP_AT, SWAP_AT + WINDOW)}
        replaced, done = moments
        gap = timeline.longest_gap(replaced, max(replaced + WINDOW, done + AFTER_SWAP))
        return {GAP: gap, TAKEOVER: done - replaced}

    return Contender(name, "penstock", EXACTLY_ONCE, data, once)


def delay(bench: Bench) -> Row:
    data = bench.data("text", 800, 100)

    def once(run: Run) -> Sample:
        lead, *lines = data.path.read_bytes().splitlines(keepends=True)
        chance = random.Random(1)
        moments = accumulate(chance.expovariate(LOW_RATE) for _ in lines)
        schedule = list(zip(moments, lines, strict=True))
        output = run.folder / "out/good"
        with following(bench, run, lead) as process:
            timeline = feed(process, run.folder / "in/lines", schedule, output, data.good.bytes)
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
