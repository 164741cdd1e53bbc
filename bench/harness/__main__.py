"""Measures Penstock beside its peers, and prints Markdown. Progress goes to stderr.

A missed target leaves the exit status at 0. A contender that fails, or gives a wrong output, ends
the benchmark with status 1.
"""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

from . import penstock, report
from .bench import SLOW_RUNS, Bench
from .model import Absent, Failure
from .programs import BENCH, CONTENDERS, Programs, machine, progress
from .rows import ROWS


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options.work.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="bench-", dir=options.work)).resolve()
    bench = Bench(Programs(options.penstock), work, options.runs, options.scale, options.only)
    try:
        with bench.servers:
            run_rows(bench, options.rows)
    except Failure as why:
        print(f"**FAILED**: {why}\n\nIts files are kept in {work}.")
        return 1
    except Absent as why:
        progress(f"error: {why}")
        status = 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    else:
        status = 0
    shutil.rmtree(work)
    return status


def run_rows(bench: Bench, names: list[str]) -> None:
    print(f"## Benchmark\n\n{machine(bench.work)}\n", flush=True)
    if bench.scale != 1:
        print(f"The inputs are {bench.scale:g} times the size that the targets are meant for.\n")
    bench.programs.install("native")
    bench.programs.install("time")
    if "penstock" in bench.only:
        penstock.warm_cache(bench)

    targets = []
    for name in names:
        progress(f"row {name}")
        started = time.monotonic()
        row = ROWS[name](bench)
        results = bench.measure(row)
        progress(f"row {name} took {time.monotonic() - started:.0f} s")
        print(f"### {row.title}\n\n{row.note}\n\n{report.figures(row.contenders, results)}")
        if row.ratios:
            lines = [report.ratio(ratio, results) for ratio in row.ratios]
            print(report.table(report.RATIO_HEADS, lines))
        sys.stdout.flush()
        targets += [[row.title, *report.ratio(r, results)] for r in row.ratios if r.target()]

    if targets and len(names) > 1:
        print(f"### All targets\n\n{report.table(['Work', *report.RATIO_HEADS], targets)}")
    print(f"### Versions\n\n{report.table(['Program', 'Version'], bench.programs.versions())}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    for flag, names in [("--rows", list(ROWS)), ("--only", CONTENDERS)]:
        text = f"some of {', '.join(names)}, joined by commas (default: all)"
        parser.add_argument(flag, type=some_of(names), default=names, metavar="NAMES", help=text)
    parser.add_argument(
        "--runs",
        type=int,
        default=5,
        help=f"runs that count, of which slow contenders get at most {SLOW_RUNS} (default: 5)",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each input")
    parser.add_argument(
        "--penstock",
        type=lambda path: Path(path).resolve(),
        metavar="PATH",
        help="the binary to measure (default: a release build of this checkout)",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=BENCH.parent / "target",
        metavar="DIR",
        help="a folder on the disk to measure, with 6 GB free (default: target)",
    )
    options = parser.parse_args()
    if options.runs < 1 or not 0 < options.scale < math.inf:
        parser.error("--runs and --scale must be above 0")
    if options.penstock and not shutil.which(options.penstock):
        parser.error(f"--penstock: {options.penstock} is not a program")
    return options


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in names]

    return parse


sys.exit(main())
