"""Penstock as a contender, with its default settings and standard plugins."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .bench import Bench
from .data import Data
from .model import Sample
from .process import Command, Process, output_of, running, size_of
from .programs import PEERS
from .row import Contender, Run

EXACTLY_ONCE = "Exactly once, synced"
FILE = "bench.toml"
SKIP = """
[[handler]]
plugin = "skip"
"""
CHECK = f"""
[[transform]]
plugin = "json"
config = {{ required = ["id", "user"] }}
{SKIP}"""


def source(path: Path, follow: bool = False) -> str:
    following = ", follow = true" if follow else ""
    return f"""
[source]
plugin = "file-source"
config = {{ path = {quoted(path)}{following} }}
allow = {{ read = [{quoted(path.parent)}] }}
"""


def sink(name: str = "good") -> str:
    return f"""
[sink]
plugin = "file-sink"
config = {{ path = "out/{name}" }}
allow = {{ write = ["out"] }}
"""


def quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def steps(kind: str) -> str:
    """What lies between the source and the sink for this kind of data."""
    if kind in ("pick", "rewrite"):
        program = json.dumps((PEERS / f"{kind}.jq").read_text())
        return f'\n[[transform]]\nplugin = "jq"\nconfig = {{ program = {program} }}\n'
    return CHECK if kind == "json" else ""


def command(bench: Bench, run: Run, pipeline: str) -> Command:
    (run.folder / FILE).write_text(pipeline)
    return [bench.programs["penstock"], "run", FILE]


def file_to_file(bench: Bench, data: Data, name: str = "Penstock") -> Contender:
    """JSON goes through the `json` transform, and its bad records become dead letters."""

    def once(run: Run) -> Sample:
        pipeline = source(data.path) + sink() + steps(data.kind)
        sample = bench.time(command(bench, run, pipeline), run, data)
        data.check_good(run.folder / "out/good")
        check_letters(bench, run, data)
        return sample

    return Contender(name, "penstock", EXACTLY_ONCE, data, once)


@contextmanager
def following(bench: Bench, run: Run, lead: bytes, more: str = "") -> Iterator[Process]:
    """A pipeline from in/lines to out/good, once it has written some of `lead`."""
    (run.folder / "in").mkdir()
    (run.folder / "in/lines").write_bytes(lead)
    pipeline = source(run.folder / "in/lines", follow=True) + sink() + more
    with running(command(bench, run, pipeline), run.folder) as process:
        process.wait_until(lambda: size_of(run.folder / "out/good") > 0, "its first record")
        yield process
        process.stop()


def read(bench: Bench, run: Run) -> int:
    """How many records are committed."""
    status = output_of([bench.programs["penstock"], "status", FILE, "--json"], run.folder)
    return int(json.loads(status)["read"])


def list_letters(bench: Bench) -> Command:
    return [bench.programs["penstock"], "dead", "list", FILE, "--json"]


def check_letters(bench: Bench, run: Run, data: Data) -> None:
    counts = output_of([*list_letters(bench), "--count"], run.folder).splitlines()
    data.check_codes({line["code"]: line["count"] for line in map(json.loads, counts)})
    if run.first:
        values = data.digest_output(list_letters(bench), run.folder, "letters")
        data.bad.expect(values, "the dead letters")


def warm_cache(bench: Bench) -> None:
    """Has the standard plugins compiled, so that no run's time or memory includes that."""
    folder = bench.work / "warm"
    (folder / "in").mkdir(parents=True)
    (folder / "in/empty").touch()
    pipeline = source(folder / "in/empty") + sink() + CHECK + steps("pick")
    output_of(command(bench, Run(folder, True), pipeline), folder)
