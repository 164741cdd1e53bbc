"""What a row of the benchmark is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .data import Data, Rows
from .model import Sample
from .targets import Ratio


@dataclass(frozen=True)
class Run:
    # An empty folder, for everything that the contender writes.
    folder: Path
    # A contender's first run may make checks that are too slow for every run.
    first: bool


@dataclass(frozen=True)
class Contender:
    name: str
    # As `--only` names it.
    program: str
    guarantee: str
    data: Data | Rows
    # Runs once, checks the output, and raises Failure if it is wrong.
    run: Callable[[Run], Sample]
    # Gets fewer runs, and no warm-up.
    slow: bool = False
    # How many times it moves the data.
    copies: int = 1


@dataclass(frozen=True)
class Row:
    title: str
    note: str
    contenders: Sequence[Contender]
    ratios: Sequence[Ratio] = ()
