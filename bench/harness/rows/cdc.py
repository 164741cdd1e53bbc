"""The rows that capture the changes of a PostgreSQL database."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from string import Template

from .. import penstock
from ..bench import Bench
from ..broker import JVM
from ..data import Rows
from ..model import MEMORY, PER_RECORD, TIME, Failure, Sample
from ..postgres import PASSWORD, USER, Database, database
from ..process import Command, Process, running, size_of, throughput
from ..programs import PEERS
from ..row import Contender, Row, Run
from ..targets import Ratio, highest, median_of

PENSTOCK, DEBEZIUM, BUILT_IN = "Penstock", "Debezium", "Logical replication"
TABLES = ["accounts", "tellers", "branches", "history"]
CHANGES_IN_A_TRANSACTION = 4
WITHOUT_START = "Debezium's time is from its first event, and Penstock's from its launch."

ORDERS = """create table orders (
    id bigint primary key, customer int, total numeric(12, 2),
    status text, note text, at timestamptz
)"""
# Both contenders write the key first.
ROW_ID = re.compile(rb'"after":\{"id":(\d+),')
# More than the longest event.
TAIL_BYTES = 4096

Launch = Callable[[Bench, Run, Database], Command]


def add_orders(first: int, last: int) -> str:
    values = "n, n % 50000, n % 100000 / 100.0, 'shipped', md5(n::text), now() - n * interval '1s'"
    return f"insert into orders select {values} from generate_series({first}, {last}) n"


def connector(step: str, plugin: str, to: Database, more: str) -> str:
    url = f"postgres://{USER}@127.0.0.1:{to.port}/{to.name}?sslmode=disable"
    return f"""
[{step}]
plugin = "{plugin}"
config = {{ url = "{url}", password = "{PASSWORD}", {more} }}
allow = {{ net = ["127.0.0.1:{to.port}"] }}
"""


def capture(source: Database) -> str:
    return connector("source", "postgres-cdc", source, 'tables = ["public.*"]')


def penstock_to_file(bench: Bench, run: Run, source: Database) -> Command:
    return penstock.command(bench, run, capture(source) + penstock.sink())


def penstock_to_copy(bench: Bench, run: Run, source: Database, copy: Database) -> Command:
    sink = connector("sink", "postgres-sink", copy, 'input = "changes", create = true')
    return penstock.command(bench, run, capture(source) + sink)


def debezium_to_file(bench: Bench, run: Run, source: Database) -> Command:
    template = Template((PEERS / "debezium/engine.properties").read_text())
    facts = {"PORT": source.port, "USER": USER, "PASSWORD": PASSWORD, "DATABASE": source.name}
    (run.folder / "engine.properties").write_text(template.substitute(facts))
    (run.folder / "out").mkdir(exist_ok=True)
    jars = bench.programs["debezium"]
    return [
        *["java", "-Xms256M", "-Xmx2G", *JVM, "-Djava.net.preferIPv4Stack=true"],
        *["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars}/classes:{jars}/*"],
        *["ToFile", "engine.properties", "out/good"],
    ]


def lines_in(file: Path) -> int:
    return file.read_bytes().count(b"\n") if file.exists() else 0


def ends_with_row(file: Path, row: int) -> bool:
    if size_of(file) == 0:
        return False
    with file.open("rb") as events:
        events.seek(max(0, size_of(file) - TAIL_BYTES))
        tail = events.read()
    return tail.endswith(b"\n") and b"%d" % row in ROW_ID.findall(tail)


def check_events(file: Path, events: int, rows: int) -> None:
    """It has so many events, among them the rows with the ids 1 to `rows`, in order."""
    seen = found = 0
    with file.open("rb") as lines:
        for line in lines:
            seen += 1
            if row := ROW_ID.search(line):
                found += 1
                if int(row[1]) != found:
                    raise Failure(f"row {int(row[1])} stands where row {found} should")
    if (seen, found) != (events, rows):
        raise Failure(f"{seen:,} events with {found:,} rows, not {events:,} with {rows:,}")


def until_row(
    launch: Launch, bench: Bench, run: Run, source: Database, row: int, records: int
) -> Sample:
    output = run.folder / "out/good"
    before = size_of(output)
    with running(launch(bench, run, source), run.folder) as process:
        process.wait_until(lambda: size_of(output) > before, "its first event")
        start = process.elapsed() if launch is debezium_to_file else 0
        process.wait_until(lambda: ends_with_row(output, row), "the last row")
        sample = throughput(process.elapsed() - start, records, process.cpu(), process.memory())
        process.stop()
    return sample


def beside_debezium(
    title: str, note: str, rows: Rows, once: Callable[[Launch, Run], Sample]
) -> Row:
    to_file, at_least_once = partial(once, penstock_to_file), "At least once, not synced"
    rate = median_of(PER_RECORD, DEBEZIUM), median_of(PER_RECORD, PENSTOCK)
    memory = median_of(MEMORY, PENSTOCK), median_of(MEMORY, DEBEZIUM)
    return Row(
        title,
        f"{note} {WITHOUT_START}",
        [
            Contender(PENSTOCK, "penstock", penstock.EXACTLY_ONCE, rows, to_file, slow=True),
            Contender(
                DEBEZIUM,
                "debezium",
                at_least_once,
                rows,
                partial(once, debezium_to_file),
                slow=True,
            ),
        ],
        [
            Ratio("Penstock's rate to Debezium's", *rate, at_least=3),
            Ratio("Penstock's peak memory to Debezium's", *memory, at_most=0.1),
        ],
    )


def snapshot(bench: Bench) -> Row:
    rows = Rows(bench.scaled(2_000_000))

    @cache
    def filled() -> Database:
        source = bench.servers.enter_context(database(bench))
        source.run(ORDERS, add_orders(1, rows.records), "vacuum analyze", "checkpoint")
        return source

    def once(launch: Launch, run: Run) -> Sample:
        sample = until_row(launch, bench, run, filled(), rows.records, rows.records)
        filled().drop_slots()
        check_events(run.folder / "out/good", rows.records, rows.records)
        return sample

    return beside_debezium("PostgreSQL snapshot to a file", "One table of six columns.", rows, once)


def transact(source: Database, first: int, last: int) -> None:
    source.run("set synchronous_commit = off", f"call transact({first}, {last})", "checkpoint")


def stream(bench: Bench) -> Row:
    transactions = bench.scaled(200_000)
    rows = Rows(transactions * CHANGES_IN_A_TRANSACTION)

    def once(launch: Launch, run: Run) -> Sample:
        output = run.folder / "out/good"
        with database(bench) as source:
            source.run(PEERS / "pgbench.sql", "call fill()")
            filled = sum(int(source.run(f"select count(*) from {it}")) for it in TABLES)
            with running(launch(bench, run, source), run.folder) as process:
                process.wait_until(lambda: lines_in(output) >= filled, "the snapshot", every=0.2)
                transact(source, 1, 1)
                process.wait_until(lambda: ends_with_row(output, 1), "a first change")
                process.stop()
            transact(source, 2, transactions + 1)
            sample = until_row(launch, bench, run, source, transactions + 1, rows.records)
        check_events(output, filled + CHANGES_IN_A_TRANSACTION + rows.records, transactions + 1)
        return sample

    note = "pgbench's transactions, of three updates and an insert, which wait in the slot."
    return beside_debezium("PostgreSQL changes to a file", note, rows, once)


def apply(bench: Bench) -> Row:
    transactions = bench.scaled(200_000)
    rows = Rows(transactions * CHANGES_IN_A_TRANSACTION)

    def once(
        start: Callable[[Run, Database, Database], AbstractContextManager[object]], run: Run
    ) -> Sample:
        with database(bench) as source, database(bench) as copy:
            source.run(PEERS / "pgbench.sql", "call fill()")
            copy.run(PEERS / "pgbench.sql")
            transact(source, 1, 1)
            with start(run, source, copy):
                for table in TABLES:
                    count = source.run(f"select count(*) from {table}")
                    copy.wait_for(f"(select count(*) from {table}) = {count}")
            transact(source, 2, transactions + 1)
            started = time.perf_counter()
            with start(run, source, copy):
                copy.wait_for(f"exists (select from history where id = {transactions + 1})")
                elapsed = time.perf_counter() - started
            copy.expect_equal(source, *TABLES)
        return {TIME: elapsed, PER_RECORD: elapsed / rows.records}

    times = median_of(TIME, PENSTOCK), median_of(TIME, BUILT_IN)
    return Row(
        "PostgreSQL to PostgreSQL",
        "The same transactions are applied to another database of the same server.",
        [
            Contender(
                PENSTOCK,
                "penstock",
                penstock.EXACTLY_ONCE,
                rows,
                partial(once, partial(replicating, bench)),
                slow=True,
            ),
            Contender(
                BUILT_IN, "postgres", "Exactly once", rows, partial(once, subscribed), slow=True
            ),
        ],
        [Ratio("Penstock's time to that of logical replication", *times, at_most=2)],
    )


@contextmanager
def replicating(bench: Bench, run: Run, source: Database, copy: Database) -> Iterator[Process]:
    with running(penstock_to_copy(bench, run, source, copy), run.folder) as process:
        yield process
        process.stop()


@contextmanager
def subscribed(run: Run, source: Database, copy: Database) -> Iterator[None]:
    """The first time makes the subscription, and the second drops it."""
    is_first = not source.run("select 1 from pg_publication")
    if is_first:
        # A subscription to its own server cannot make its slot.
        slot = "select pg_create_logical_replication_slot('copy', 'pgoutput')"
        source.run("create publication copy for all tables", slot)
        subscription = f"connection '{source.url}' publication copy with (create_slot = false)"
        copy.run(f"create subscription copy {subscription}")
    else:
        copy.run("alter subscription copy enable")
    yield
    copy.wait_for("not exists (select from pg_subscription_rel where srsubstate <> 'r')")
    copy.run("alter subscription copy disable" if is_first else "drop subscription copy")


def transaction(bench: Bench) -> Row:
    rows = Rows(bench.scaled(5_000_000))

    def once(run: Run) -> Sample:
        with database(bench) as source, database(bench) as copy:
            source.run(ORDERS, add_orders(0, 0))
            with replicating(bench, run, source, copy):
                copy.wait_for("exists (select from orders)")
            source.run(add_orders(1, rows.records))
            with replicating(bench, run, source, copy) as process:
                copy.wait_for(f"exists (select from orders where id = {rows.records})")
                sample = throughput(
                    process.elapsed(), rows.records, process.cpu(), process.memory()
                )
            copy.expect_equal(source, "orders")
        return sample

    return Row(
        "One large transaction",
        "A single insert, from PostgreSQL to PostgreSQL.",
        [Contender(PENSTOCK, "penstock", penstock.EXACTLY_ONCE, rows, once, slow=True)],
        [Ratio("Penstock's highest peak memory, MiB", highest(MEMORY, PENSTOCK), at_most=256)],
    )
