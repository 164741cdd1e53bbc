"""Ratios between contenders, and whether they meet their targets."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .model import Figure, Results


@dataclass(frozen=True)
class Term:
    """One side of a ratio. Of several contenders, the one with the least value counts."""

    figure: Figure
    names: tuple[str, ...]
    statistic: Callable[[list[float]], float] = median

    def value(self, results: Results) -> float | None:
        ran = [name for name in self.names if name not in results.missing]
        values = (self.statistic(results.values(name, self.figure)) for name in ran)
        return min(values, default=None)


def median_of(figure: Figure, *names: str) -> Term:
    return Term(figure, names)


def highest(figure: Figure, name: str) -> Term:
    return Term(figure, (name,), max)


@dataclass(frozen=True)
class Outcome:
    value: float | None
    # Empty for a ratio that has no target.
    verdict: str


@dataclass(frozen=True)
class Ratio:
    title: str
    top: Term
    # With none, the value is `top` in its figure's unit.
    bottom: Term | None = None
    at_most: float | None = None
    at_least: float | None = None

    def target(self) -> str:
        if self.at_most is not None:
            return f"at most {self.at_most:g}"
        return "" if self.at_least is None else f"at least {self.at_least:g}"

    def judge(self, results: Results) -> Outcome:
        top = self.top.value(results)
        bottom = self.bottom.value(results) if self.bottom else self.top.figure.unit_size
        if top is None or bottom is None:
            return Outcome(None, "not measured")
        value = top / bottom
        if self.at_most is not None:
            met = value <= self.at_most
        elif self.at_least is not None:
            met = value >= self.at_least
        else:
            return Outcome(value, "")
        verdict = "met" if met else "**missed**"
        names = self.top.names + (self.bottom.names if self.bottom else ())
        if missing := [name for name in names if name in results.missing]:
            verdict += f", without {' and '.join(missing)}"
        return Outcome(value, verdict)


def percentile(values: list[float], percent: int) -> float:
    """The least value that `percent` in a hundred do not exceed."""
    return sorted(values)[(len(values) * percent + 99) // 100 - 1]
