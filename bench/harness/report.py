"""The Markdown that the benchmark prints."""

import math
from collections.abc import Sequence
from statistics import median

from .model import Figure, Results
from .row import Contender
from .targets import Ratio

RATIO_HEADS = ["Ratio", "Measured", "Target", "Verdict"]


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(heads) + " |", "|---" * len(heads) + "|", *lines]) + "\n"


def figures(contenders: Sequence[Contender], results: Results) -> str:
    """The medians, and the range of the first figure."""
    measured = list(dict.fromkeys(key for runs in results.samples.values() for key in runs[0]))
    heads = [figure.title for figure in measured]
    if heads:
        heads.insert(1, "Range")
    rows = []
    for contender in contenders:
        name = contender.name
        if name in results.missing:
            rows.append([name, "", "0", *[""] * len(heads), results.missing[name]])
            continue
        runs = results.samples[name]
        cells = [
            amount(median(results.values(name, figure)), figure) if figure in runs[0] else ""
            for figure in measured
        ]
        values = results.values(name, measured[0])
        least = number(min(values) / measured[0].unit_size)
        cells.insert(1, f"{least}\N{EN DASH}{amount(max(values), measured[0])}")
        records = contender.data.records * contender.copies
        rows.append([name, f"{records:,}", str(len(runs)), *cells, contender.guarantee])
    return table(["Contender", "Records", "Runs", *heads, "Guarantee"], rows)


def amount(value: float, figure: Figure) -> str:
    return f"{number(value / figure.unit_size)} {figure.unit}"


def ratio(ratio: Ratio, results: Results) -> list[str]:
    outcome = ratio.judge(results)
    value = "" if outcome.value is None else number(outcome.value)
    return [ratio.title, value, ratio.target(), outcome.verdict]
