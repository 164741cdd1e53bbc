"""Gives every run the same memory and an idle disk."""

import mmap
import subprocess
from contextlib import suppress
from pathlib import Path

from .model import MIB

BLOCK = 2 * MIB
# The order of a free half of a block, as /proc/buddyinfo counts them.
HALF_BLOCK_ORDER = 8
# For the contender's own memory, beside the page cache that its output fills.
SPARE = 256 * MIB
MADV_COLD = 20


class Conditions:
    """A virtual machine may hand free 2 MiB blocks back to its host, and the next touch of one
    then costs several times as much as copying it. A run's time would depend on how long ago
    memory was last freed. So this touches blocks, and frees all of each but one page. The rest is
    too small to be handed back, and Linux gives it out before it splits a whole block.
    """

    def __init__(self) -> None:
        self.held: list[mmap.mmap] = []

    def settle(self, folder: Path, writes: int) -> None:
        """Prepares for a run that writes so many bytes into `folder`."""
        zones = Path("/proc/buddyinfo").read_text().splitlines()
        halves = sum(int(zone.split()[4 + HALF_BLOCK_ORDER]) for zone in zones)
        wanted = (writes + SPARE) // (BLOCK // 2) - halves
        blocks = min(wanted, memory("MemFree") // 2 // BLOCK)
        if blocks > 0:
            # A kernel without huge pages refuses the advice.
            with suppress(OSError):
                self.hold(blocks)
        subprocess.run(["sync", "--file-system", folder], check=True)

    def hold(self, blocks: int) -> None:
        region = mmap.mmap(-1, blocks * BLOCK, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        starts = range(0, len(region), BLOCK)
        region.madvise(mmap.MADV_HUGEPAGE)
        for start in starts:
            region[start] = 1
        region.madvise(mmap.MADV_NOHUGEPAGE)
        for start in starts:
            # This splits the huge page, which could otherwise only be freed whole.
            region.madvise(MADV_COLD, start, mmap.PAGESIZE)
            region.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, BLOCK - mmap.PAGESIZE)
        self.held.append(region)


def memory(name: str, file: str = "/proc/meminfo") -> int:
    """A line of a file in /proc, in bytes."""
    fields = dict(line.split(":", 1) for line in Path(file).read_text().splitlines())
    return int(fields[name].split()[0]) * 1024
