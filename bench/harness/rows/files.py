"""The rows that move a whole file into another."""

from dataclasses import replace

from .. import peers
from ..bench import Bench
from ..model import CPU, MEMORY, PER_RECORD, TIME
from ..penstock import file_to_file
from ..row import Row
from ..targets import Ratio, highest, median_of

RECORDS = 10_000_000
# Enough for a few seconds, against which a peer's start counts for little.
SLOW_PEER_RECORDS = 1_000_000
SMALLER_INPUT = "The slow peers get a smaller input, and are compared by their time per record."


def beside(name: str, at_most: float) -> Ratio:
    title = f"Penstock's time to that of {name}"
    return Ratio(title, median_of(TIME, "Penstock"), median_of(TIME, name), at_most=at_most)


def fastest_peer(*names: str) -> Ratio:
    title = f"Penstock's rate to that of the faster of {' and '.join(names)}"
    penstock = median_of(PER_RECORD, "Penstock")
    return Ratio(title, median_of(PER_RECORD, *names), penstock, at_least=10)


def copy(bench: Bench) -> Row:
    data, less = bench.data("text", RECORDS, 100), bench.data("text", SLOW_PEER_RECORDS, 100)
    return Row(
        "Copy a file",
        f"Lines of 100 bytes. {SMALLER_INPUT}",
        [
            file_to_file(bench, data),
            peers.dd(bench, data),
            peers.rsyslog(bench, less),
            peers.benthos(bench, less),
        ],
        [
            beside("dd", at_most=1.5),
            Ratio(
                "Penstock's processor time to that of dd",
                median_of(CPU, "Penstock"),
                median_of(CPU, "dd"),
                at_most=4.5,
            ),
            fastest_peer("rsyslog", "Benthos"),
            Ratio("Penstock's highest peak memory, MiB", highest(MEMORY, "Penstock"), at_most=96),
        ],
    )


def json(bench: Bench) -> Row:
    data, less = bench.data("json", RECORDS, 1), bench.data("json", SLOW_PEER_RECORDS, 1)
    return Row(
        "Check JSON",
        f"Lines of 100 bytes with two required fields. 1% are bad, and are kept. {SMALLER_INPUT}",
        [
            file_to_file(bench, data),
            peers.native(bench, data),
            peers.jq(bench, less),
            peers.benthos(bench, less),
        ],
        [beside("Native Rust", at_most=1), fastest_peer("jq", "Benthos")],
    )


def bad(bench: Bench) -> Row:
    none, some, every = "Penstock, none bad", "Penstock, 1% bad", "Penstock, all bad"
    clean = median_of(PER_RECORD, none)
    return Row(
        "Bad records",
        "The same check. The `skip` handler decides each bad record, which becomes a dead letter.",
        [
            file_to_file(bench, bench.data("json", RECORDS, 0), none),
            file_to_file(bench, bench.data("json", RECORDS, 1), some),
            file_to_file(bench, bench.data("json", RECORDS // 20, 100), every),
        ],
        [
            Ratio("Time with 1% bad to none", median_of(PER_RECORD, some), clean, at_most=1.1),
            Ratio(
                "Time per record with all bad to none",
                median_of(PER_RECORD, every),
                clean,
                at_most=6,
            ),
        ],
    )


def csv(bench: Bench) -> Row:
    data = bench.data("csv", RECORDS // 2)
    return Row(
        "CSV to JSON Lines",
        "Rows of 8 columns and about 100 bytes. A tenth have a quoted field.",
        [file_to_file(bench, data), peers.native(bench, data)],
        [beside("Native Rust", at_most=2)],
    )


def sizes(bench: Bench) -> Row:
    contenders, ratios = [], []
    for size, data in [
        ("10 bytes", bench.data("text", 2 * RECORDS, 10)),
        ("1 MB", bench.data("text", 500, 1_000_000)),
    ]:
        penstock, dd = f"Penstock, {size}", f"dd, {size}"
        contenders += [file_to_file(bench, data, penstock), peers.dd(bench, data, dd)]
        title = f"Penstock's time to that of dd, {size}"
        ratios.append(Ratio(title, median_of(TIME, penstock), median_of(TIME, dd)))
    return Row("Small and large records", "A copy from file to file.", contenders, ratios)


def growth(bench: Bench) -> Row:
    once, tenfold = "Penstock", "Penstock, ten times the input"
    data = bench.data("text", RECORDS // 5, 100)
    return Row(
        "Ten times the input",
        "A copy of lines of 100 bytes. Peak memory varies from run to run, so it counts as grown "
        "when its median is above every run with the smaller input.",
        [
            file_to_file(bench, data, once),
            file_to_file(bench, replace(data, records=10 * data.records), tenfold),
        ],
        [
            Ratio("Growth in time", median_of(TIME, tenfold), median_of(TIME, once), at_most=11),
            Ratio(
                "Growth in peak memory",
                median_of(MEMORY, tenfold),
                highest(MEMORY, once),
                at_most=1,
            ),
        ],
    )
