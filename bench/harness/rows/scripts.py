"""The rows whose transform is written in Python or JavaScript."""

import shutil
from functools import cache
from hashlib import sha256
from pathlib import Path

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..model import TIME, Sample
from ..process import output_of
from ..programs import PEERS, progress
from ..row import Contender, Row, Run
from ..targets import Ratio, median_of

PARALLEL, SINGLE = "Penstock", "Penstock, one instance"
EXTENSIONS = {"python": "py", "js": "js"}
WORK = "It checks JSON of 100 bytes for two fields. 1% are bad, and are kept."


def python(bench: Bench) -> Row:
    data = bench.data("json", 300_000, 1)
    times = median_of(TIME, SINGLE), median_of(TIME, PARALLEL)
    return Row(
        "A Python transform",
        f"{WORK} Declared stateless, it may run on every core.",
        [
            checking(bench, data, "python", PARALLEL),
            checking(bench, data, "python", SINGLE, "stateless = false"),
        ],
        [Ratio("Rate to that of one instance", *times, at_least=1.7)],
    )


def js(bench: Bench) -> Row:
    data = bench.data("json", 150_000, 1)
    note = f"{WORK} Declared stateless, it may run on every core."
    return Row("A JavaScript transform", note, [checking(bench, data, "js", PARALLEL)])


def checking(bench: Bench, data: Data, language: str, name: str, settings: str = "") -> Contender:
    def once(run: Run) -> Sample:
        (run.folder / "plugins").mkdir()
        shutil.copy(component(bench, language), run.folder / "plugins/fields.wasm")
        transform = f'\n[[transform]]\nplugin = "fields"\nconfig = {{ {settings} }}\n'
        pipeline = penstock.source(data.path) + penstock.sink() + transform + penstock.SKIP
        command = penstock.command(bench, run, pipeline)
        # This fills the compile cache.
        output_of([bench.programs["penstock"], "check", penstock.FILE], run.folder)
        sample = bench.time(command, run, data)
        data.check_good(run.folder / "out/good")
        penstock.check_letters(bench, run, data)
        return sample

    return Contender(name, "penstock", penstock.EXACTLY_ONCE, data, once, slow=True)


@cache
def component(bench: Bench, language: str) -> Path:
    """Builds it as a user would, unless that has been done from the same files."""
    parent, extension = bench.work / language, EXTENSIONS[language]
    parent.mkdir()
    new = ["new", "transform", "fields", "--lang", language]
    output_of([bench.programs["penstock"], *new], parent)
    project = parent / "fields"
    shutil.copy(PEERS / f"check.{extension}", project / f"plugin.{extension}")
    files = sorted(file for file in project.rglob("*") if file.is_file())
    digest = sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    folder = bench.programs["components"] / f"{language}-{digest[:16]}"
    if not (folder / "fields.wasm").exists():
        progress(f"building the {language} transform")
        output_of([project / "build", folder])
    return folder / "fields.wasm"
