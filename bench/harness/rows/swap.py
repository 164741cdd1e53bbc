"""The row on replacing a handler while records flow."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..feed import Timeline, feed
from ..model import Failure, Figure, Sample
from ..process import Process, output_of
from ..row import Contender, Row, Run
from ..targets import Ratio, median_of

GAP = Figure("Longest gap", "ms", 1e-3)
TAKEOVER = Figure("From the file to the swap", "ms", 1e-3)

RATE = 100_000
# Both versions of the handler must still get some bad records to decide.
LEAST_RATE = 5000
LINE_BYTES = 100
# In seconds: when the handler's file is replaced, and the least that is watched from then on.
SWAP_AT, WINDOW = 0.5, 1
# The window also lasts this long beyond a swap that is slow to happen.
AFTER_SWAP = 0.25
# How long the input would last.
SUPPLY = 30


def swap(bench: Bench) -> Row:
    rate = max(LEAST_RATE, bench.scaled(RATE))
    usual = replace(bench.data("json", 0, 1), records=round(rate * (SWAP_AT + WINDOW)))
    supply = replace(usual, records=rate * SUPPLY)

    def contender(name: str, swaps: bool) -> Contender:
        def once(run: Run) -> Sample:
            return measure(bench, run, supply, swaps)

        return Contender(name, "penstock", penstock.EXACTLY_ONCE, usual, once)

    swapped, steady = "Penstock, with a swap", "Penstock, with none"
    gaps = median_of(GAP, swapped), median_of(GAP, steady)
    return Row(
        "Swap a handler",
        f"JSON with 1% bad flows at {rate:,} records a second. The handler's file is replaced by a "
        "version that has to be compiled. The gap is the longest in which the output does not "
        f"grow, from then until the swap is done, and for at least {WINDOW} s.",
        [contender(swapped, swaps=True), contender(steady, swaps=False)],
        [Ratio("Gap with a swap to none", *gaps)],
    )


@dataclass
class Window:
    """The time around the swap, or the same time in a run with none."""

    process: Process
    swaps: bool
    start: float | None = None
    swapped: float | None = None

    def end(self) -> float | None:
        if self.start is None or self.swapped is None:
            return None
        return max(self.start + WINDOW, self.swapped + AFTER_SWAP)

    def is_over(self, now: float, timeline: Timeline) -> bool:
        folder = self.process.folder
        if self.start is None and now >= SWAP_AT:
            self.start = now
            if self.swaps:
                (folder / "next.wasm").replace(folder / "plugins/skip.wasm")
            else:
                self.swapped = now
        if self.swapped is None and self.start and "swapped handler" in self.process.log():
            self.swapped = now
        if now > SUPPLY:
            raise self.process.failure("the input ran out before the swap was over")
        end = self.end()
        return end is not None and timeline.latest()[0] >= end


def measure(bench: Bench, run: Run, supply: Data, swaps: bool) -> Sample:
    old = bench.programs["handler"].read_bytes()
    # A custom section with a random name makes it new to the compile cache.
    new = old + b"\x00\x11\x10" + os.urandom(8).hex().encode()
    (run.folder / "plugins").mkdir()
    (run.folder / "plugins/skip.wasm").write_bytes(old)
    (run.folder / "next.wasm").write_bytes(new)

    source, output = run.folder / "in/lines", run.folder / "out/good"
    pieces = schedule(supply)
    with penstock.following(bench, run, next(pieces)[1], penstock.CHECK) as process:
        window = Window(process, swaps)
        timeline = feed(process, source, pieces, output, window.is_over)
        # The generator gives the same first lines for any count.
        fed = replace(supply, records=source.stat().st_size // LINE_BYTES)
        process.wait_until(lambda: penstock.read(bench, run) >= fed.records, "its last commit")
    fed.check_good(output)
    penstock.check_letters(bench, run, fed)
    letters = output_of(penstock.list_letters(bench), run.folder).splitlines()
    deciders = {json.loads(letter)["handler"]["hash"] for letter in letters}
    expected = {sha256(wasm).hexdigest() for wasm in ([old, new] if swaps else [old])}
    if deciders != expected:
        raise Failure(f"the handlers that decided are {deciders}, not {expected}")

    end = window.end()
    assert window.start and window.swapped and end
    sample = {GAP: timeline.longest_gap(window.start, end)}
    return sample | {TAKEOVER: window.swapped - window.start} if swaps else sample


def schedule(supply: Data) -> Iterator[tuple[float, bytes]]:
    """A piece for each millisecond."""
    rate = supply.records / SUPPLY
    lines = round(rate / 1000)
    with supply.path.open("rb") as file:
        for start in range(0, supply.records, lines):
            yield start / rate, file.read(lines * LINE_BYTES)
