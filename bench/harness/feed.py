"""Appends to a file on a schedule, and notes when another grows."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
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

    def latest(self) -> tuple[float, int]:
        return self.growth[-1] if self.growth else (0, 0)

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
    schedule: Iterable[tuple[float, bytes]],
    output: Path,
    finished: Callable[[float, Timeline], bool],
) -> Timeline:
    """Writes each piece when it is due. `finished` is asked at every tick, with the time."""
    timeline, seen, pieces = Timeline(), size_of(output), iter(schedule)
    upcoming = next(pieces, None)
    start, deadline = time.perf_counter(), time.monotonic() + PATIENCE
    with source.open("ab", buffering=0) as file:
        while not finished(time.perf_counter() - start, timeline):
            while upcoming and upcoming[0] <= (now := time.perf_counter() - start):
                file.write(upcoming[1])
                timeline.writes.append(now)
                upcoming = next(pieces, None)
                deadline = time.monotonic() + PATIENCE
            if (size := size_of(output)) > seen:
                seen = size
                timeline.growth.append((time.perf_counter() - start, size))
            process.expect_running("the output was whole", deadline)
            time.sleep(TICK)
    return timeline
