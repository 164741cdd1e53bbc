"""What is measured, and how a run can go wrong."""

from dataclasses import dataclass, field


class Failure(Exception):
    """A contender failed, or its output is wrong, so no figure of the row can be trusted."""


class Absent(Exception):
    """A program could not be installed."""


@dataclass(frozen=True)
class Figure:
    """Something that is measured, in seconds or bytes. It is shown in `unit`s."""

    title: str
    unit: str
    unit_size: float = 1


MIB = 1 << 20
TIME = Figure("Time", "s")
PER_RECORD = Figure("Per record", "ns", 1e-9)
CPU = Figure("CPU", "s")
MEMORY = Figure("Peak memory", "MiB", MIB)

# What one run gave. The first figure is the one that the row is about.
Sample = dict[Figure, float]


@dataclass
class Results:
    """By the contender's name."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)
    # Why a contender has no samples.
    missing: dict[str, str] = field(default_factory=dict)

    def values(self, name: str, figure: Figure) -> list[float]:
        return [sample[figure] for sample in self.samples[name]]
