"""What the rows share, and the rounds in which their contenders take turns."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from .conditions import Conditions
from .data import Data
from .model import Absent, Failure, Results, Sample
from .process import Command, run_to_end
from .programs import Programs, progress
from .report import amount
from .row import Contender, Row, Run

SLOW_RUNS = 3
LEAST_RECORDS = 10


@dataclass(eq=False)
class Bench:
    programs: Programs
    work: Path
    runs: int
    scale: float
    only: Sequence[str]
    # Servers that outlive a row.
    servers: ExitStack = field(default_factory=ExitStack)
    conditions: Conditions = field(default_factory=Conditions)

    def data(self, kind: str, records: int, parameter: int | None = None) -> Data:
        """Input for the present row, with `records` at full scale."""
        tool = self.programs["native"] / "records"
        return Data(tool, self.work / "data", kind, self.scaled(records), parameter)

    def scaled(self, records: int) -> int:
        return max(LEAST_RECORDS, round(records * self.scale))

    def server_folder(self, name: str) -> Path:
        """A server may run as another user, who cannot reach the work folder."""
        parent = Path(self.servers.enter_context(TemporaryDirectory(prefix="bench-")))
        parent.chmod(0o711)
        return parent / name

    def time(self, command: Command, run: Run, data: Data) -> Sample:
        return run_to_end(self.programs["time"], command, run.folder, data.records)

    def measure(self, row: Row) -> Results:
        (self.work / "data").mkdir()
        results = Results()
        for contender in row.contenders:
            if contender.program not in self.only:
                results.missing[contender.name] = "Left out by `--only`"
        for contender, counts in turns(row.contenders, self.runs):
            if contender.name in results.missing:
                continue
            try:
                first = not counts or (contender.slow and contender.name not in results.samples)
                sample = self.run(contender, first)
            except Absent as why:
                results.missing[contender.name] = f"**Absent**: {why}"
                continue
            figure, value = next(iter(sample.items()))
            progress(f"  {contender.name}: {amount(value, figure)}{'' if counts else ' (warm-up)'}")
            if counts:
                results.samples.setdefault(contender.name, []).append(sample)
        shutil.rmtree(self.work / "data")
        return results

    def run(self, contender: Contender, first: bool) -> Sample:
        # Installing and generating come before the disk is left to settle.
        self.programs.install(contender.program)
        writes = contender.copies * contender.data.writes
        folder = self.work / "run"
        folder.mkdir(exist_ok=True)
        self.conditions.settle(folder, writes)
        try:
            sample = contender.run(Run(folder, first))
        except Failure as why:
            raise Failure(f"{contender.name}: {why}") from None
        shutil.rmtree(folder)
        return sample


def turns(contenders: Sequence[Contender], runs: int) -> list[tuple[Contender, bool]]:
    """Each run in order, and whether it counts. Every round starts with the next contender."""
    order = [(contender, False) for contender in contenders if not contender.slow]
    for number in range(runs):
        start = number % len(contenders)
        rotated = [*contenders[start:], *contenders[:start]]
        order += [(each, True) for each in rotated if number < SLOW_RUNS or not each.slow]
    return order
