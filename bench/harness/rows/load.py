"""The rows that load records into a PostgreSQL table."""

from collections.abc import Callable
from functools import partial

from .. import penstock
from ..bench import Bench
from ..data import Data
from ..model import TIME, Sample
from ..penstock import EXACTLY_ONCE
from ..postgres import Database, database
from ..process import Command
from ..row import Contender, Row, Run
from ..targets import Ratio, median_of
from . import kafka
from .cdc import PENSTOCK, connector

COPY = "`\\copy`"

# For each kind of data: its table, and a query that spells each row as the generator expects it.
TABLES = {
    "csv": (
        """id bigint primary key, date date, "user" text, city text, quantity int,
        amount numeric(8, 2), status text, note text""",
        'id::text, date::text, "user", city, quantity::text, amount::text, status, note',
    ),
    "json": (
        """id bigint primary key, amount numeric(8, 2), gift bool, tags jsonb,
        "user" text, note text""",
        'id, amount, gift, tags, "user", note',
    ),
}


def load(bench: Bench, data: Data, command: Callable[[Run, Database], Command], run: Run) -> Sample:
    columns, spelled = TABLES[data.kind]
    with database(bench) as to:
        to.run(f"create table orders ({columns})", "checkpoint")
        sample = bench.time(command(run, to), run, data)
        rows = f"select row_to_json(it) from (select {spelled} from orders order by orders.id) it"
        data.good.expect(data.digest_output(to.psql(rows), run.folder), "the table")
    return sample


def with_penstock(bench: Bench, data: Data, source: Callable[[], str]) -> Contender:
    def command(run: Run, to: Database) -> Command:
        sink = connector("sink", "postgres-sink", to, 'table = "orders"')
        return penstock.command(bench, run, source() + sink)

    once = partial(load, bench, data, command)
    return Contender(PENSTOCK, "penstock", EXACTLY_ONCE, data, once, slow=True)


def from_csv(bench: Bench) -> Row:
    data = bench.data("csv", 1_000_000)

    def copy(_: Run, to: Database) -> Command:
        path = str(data.path).replace("'", "''")
        return to.psql(f"\\copy orders from '{path}' csv header")

    guarantee = "One transaction, which a bad row fails"
    times = median_of(TIME, PENSTOCK), median_of(TIME, COPY)
    return Row(
        "CSV to PostgreSQL",
        "Rows of 8 columns and about 100 bytes go into an empty table with a primary key.",
        [
            with_penstock(bench, data, lambda: penstock.source(data.path)),
            Contender(
                COPY, "postgres", guarantee, data, partial(load, bench, data, copy), slow=True
            ),
        ],
        [Ratio(f"Penstock's time to that of {COPY}", *times, at_most=1.5)],
    )


def from_kafka(bench: Bench) -> Row:
    data = bench.data("json", 1_000_000, 0)
    topic = kafka.filled(bench, data)
    return Row(
        "Kafka to PostgreSQL",
        "JSON of 100 bytes goes from one partition into an empty table with a primary key. The "
        "time includes joining the group.",
        [with_penstock(bench, data, lambda: kafka.to_its_end(topic()))],
    )
