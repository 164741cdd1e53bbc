"""Seeded input, and the checks that hold an output against it."""

import json
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from .model import Failure
from .process import Command, output_of

# A generous guess at the bytes on disk of a change event, or of a dead letter beyond its value.
RECORD_BYTES = 1000


@dataclass(frozen=True)
class Rows:
    """Input that is in a database."""

    records: int

    @property
    def writes(self) -> int:
        return self.records * RECORD_BYTES


@dataclass(frozen=True)
class Digest:
    """Stands for a run of lines."""

    lines: int
    bytes: int
    content: int
    order: int

    def expect(self, actual: "Digest", what: str, ordered: bool = True) -> None:
        if (actual.lines, actual.bytes) != (self.lines, self.bytes):
            raise Failure(
                f"{what}: {actual.lines:,} lines in {actual.bytes:,} bytes, "
                f"not {self.lines:,} in {self.bytes:,}"
            )
        if actual.content != self.content:
            raise Failure(f"{what}: some lines differ from those expected")
        if ordered and actual.order != self.order:
            raise Failure(f"{what}: the lines are out of order")


@dataclass
class Data:
    """A file that is generated when it is first used.

    `kind` is `text`, `json`, `csv`, `repeats`, or the name of a jq program in peers/.
    """

    # The program native/src/bin/records.
    tool: Path
    folder: Path
    kind: str
    records: int
    # The bytes in a line of text, or the percentage of JSON that is bad.
    parameter: int | None = None

    @property
    def name(self) -> str:
        return f"{self.records}-{self.parameter}.{self.kind}"

    @cached_property
    def expected(self) -> dict[str, Any]:
        parameters = [] if self.parameter is None else [str(self.parameter)]
        file = self.folder / self.name
        command: Command = [self.tool, self.kind, file, str(self.records), *parameters]
        return dict(json.loads(output_of(command)))

    @property
    def path(self) -> Path:
        assert self.expected
        return self.folder / self.name

    @property
    def good(self) -> Digest:
        return Digest(**self.expected["good"])

    @property
    def bad(self) -> Digest:
        return Digest(**self.expected["bad"])

    @property
    def writes(self) -> int:
        return self.good.bytes + self.bad.lines * RECORD_BYTES

    def converted(self, suffix: str, command: Command) -> Path:
        """What a program prints, given the file."""
        file = self.folder / f"{self.name}.{suffix}"
        if not file.exists():
            with file.open("wb") as output:
                subprocess.run([*command, self.path], stdout=output, check=True)
        return file

    def check_good(self, file: Path, ordered: bool = True) -> None:
        self.good.expect(self.digest_file(file), "the output", ordered)

    def check_bad(self, file: Path, ordered: bool = True) -> None:
        self.bad.expect(self.digest_file(file), "the bad records", ordered)

    def check_codes(self, counts: dict[str, int]) -> None:
        """Takes the number of dead letters for each error code."""
        malformed = self.expected["malformed"]
        wanted = {"malformed-record": malformed, "invalid-record": self.bad.lines - malformed}
        wanted = {code: count for code, count in wanted.items() if count}
        if counts != wanted:
            raise Failure(f"the dead letters are {counts}, not {wanted}")

    def digest_file(self, file: Path) -> Digest:
        if not file.exists():
            return Digest(0, 0, 0, 0)
        with file.open("rb") as lines:
            return self.digest(lines, "digest")

    def digest_output(self, command: Command, folder: Path, verb: str = "digest") -> Digest:
        with (
            open(folder / "check.log", "wb") as log,
            subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=log) as child,
        ):
            assert child.stdout
            digest = self.digest(child.stdout, verb)
        if child.returncode != 0:
            raise Failure(f"{command[0]} exited with {child.returncode}; see check.log")
        return digest

    def digest(self, lines: IO[bytes], verb: str) -> Digest:
        done = subprocess.run([self.tool, verb], stdin=lines, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(f"the output cannot be read: {done.stderr}")
        return Digest(**json.loads(done.stdout))
