"""Appends to a file on a schedule, and notes when another grows."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from .process import PATIENCE, Process, size_of

# In seconds. It bounds the error of each observation.
TICK = 0.0002


@dataclass
class Timeline:
    """In seconds from the start of the feed."""

    # When each piece was written.
    writes: list[float] = field(default_factory=list)
    # When the output was seen to have grown, and to what size.
    growth: list[tuple[float, int]] = field(default_factory=list)

    def delays(self, ends: Sequence[int]) -> list[float]:
        """For each piece, given the output's size once that piece is in it."""
        sizes = [size for _, size in self.growth]
        arrivals = (self.growth[bisect_left(sizes, end)][0] for end in ends)
        return [arrival - write for write, arrival in zip(self.writes, arrivals, strict=True)]

    def longest_gap(self, start: float, end: float) -> float:
        """The whole length of the longest gap that overlaps a period."""
        gaps = pairwise([0.0, *(moment for moment, _ in self.growth)])
        return max(after - before for before, after in gaps if after > start and before < end)


def feed(
    process: Process,
    source: Path,
    schedule: Sequence[tuple[float, bytes]],
    output: Path,
    final_size: int,
    each_tick: Callable[[float], None] = lambda _: None,
) -> Timeline:
    """Goes on until `output` has its final size."""
    timeline, seen, written = Timeline(), size_of(output), 0
    start, deadline = time.perf_counter(), time.monotonic() + schedule[-1][0] + PATIENCE
    with source.open("ab", buffering=0) as file:
        while written < len(schedule) or seen < final_size:
            while written < len(schedule):
                due, piece = schedule[written]
                if due > (now := time.perf_counter() - start):
                    break
                file.write(piece)
                timeline.writes.append(now)
                written += 1
            if (size := size_of(output)) > seen:
                seen = size
                timeline.growth.append((time.perf_counter() - start, size))
            each_tick(time.perf_counter() - start)
            process.expect_running("the output was whole", deadline)
            time.sleep(TICK)
    return timeline
