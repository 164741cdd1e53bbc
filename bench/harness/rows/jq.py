"""The rows that run a jq program on each record of a file."""

from .. import peers
from ..bench import Bench
from ..model import MEMORY, PER_RECORD
from ..penstock import file_to_file
from ..row import Row
from ..targets import Ratio, highest, median_of
from .files import SMALLER_INPUT


def pick(bench: Bench) -> Row:
    work = "A `select` keeps four in five, and five fields are picked."
    return row(bench, "pick", "Filter and pick fields", work, records=1_000_000, times=5)


def rewrite(bench: Bench) -> Row:
    work = "A `walk` changes each of their 32 values."
    return row(bench, "rewrite", "Rewrite every field", work, records=300_000, times=2)


def row(bench: Bench, kind: str, title: str, work: str, records: int, times: int) -> Row:
    data, less = bench.data(kind, records), bench.data(kind, records // 5)
    penstock = median_of(PER_RECORD, "Penstock")
    rates = [
        Ratio(
            f"Penstock's rate to that of {it}", median_of(PER_RECORD, it), penstock, at_least=times
        )
        for it in ("jq", "Benthos")
    ]
    memory = Ratio("Penstock's highest peak memory, MiB", highest(MEMORY, "Penstock"), at_most=128)
    return Row(
        title,
        f"GeoJSON features of about 720 bytes. {work} {SMALLER_INPUT}",
        [file_to_file(bench, data), peers.jq_program(bench, less), peers.benthos(bench, less)],
        [*rates, memory],
    )
