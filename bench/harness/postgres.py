"""The PostgreSQL of the server tests, with its stock durability and buffers, and its databases."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from uuid import uuid4

from .bench import Bench
from .model import Failure
from .process import PATIENCE, Command, output_of

USER, PASSWORD = "admin", "sluice-gate"
STOCK = "fsync = on\nshared_buffers = 128MB\n"
# What lies between two checkpoints is in memory. One in the middle of a run would slow only that.
NO_CHECKPOINT = "max_wal_size = 8GB\n"
# Otherwise a subscription starts up to five seconds late.
PROMPT = "wal_retrieve_retry_interval = 10ms\n"


@cache
def server(bench: Bench) -> int:
    """Starts it, and gives its port."""
    script = bench.programs["postgres"]
    folder = bench.server_folder("postgres")
    output_of([script, "start", folder])
    output_of([script, "stop", folder])
    with (folder / "data/postgresql.conf").open("a") as settings:
        settings.write(STOCK + NO_CHECKPOINT + PROMPT)
    bench.servers.callback(output_of, [script, "stop", folder])
    output_of([script, "start", folder])
    return int((folder / "port").read_text())


@dataclass(frozen=True)
class Database:
    port: int
    name: str

    @property
    def url(self) -> str:
        return f"postgres://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{self.name}?sslmode=disable"

    def run(self, *statements: str | Path) -> str:
        return output_of(self.psql(*statements)).strip()

    def psql(self, *statements: str | Path) -> Command:
        """Each is a transaction of its own. A path is a file of them."""
        given = [f"--{'file' if isinstance(it, Path) else 'command'}={it}" for it in statements]
        options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
        return ["psql", *options, *given, self.url]

    def wait_for(self, condition: str) -> None:
        """Polls in the server, since a client for each look would take a core. One long
        transaction would keep old versions of rows, and slow their updates."""
        look = f"begin exit when {condition}; exception when undefined_table then end"
        loop = f"do $$ begin loop {look}; commit; perform pg_sleep(0.005); end loop; end $$"
        self.run(f"set statement_timeout = '{PATIENCE}s'", loop)

    def expect_equal(self, source: "Database", *tables: str) -> None:
        for table in tables:
            digest = f"select count(*), sum(hashtextextended(it::text, 0)) from {table} it"
            if self.run(digest) != source.run(digest):
                raise Failure(f"the copy of {table} differs from its source")

    def drop_slots(self) -> None:
        slots = f"from pg_replication_slots where database = '{self.name}'"
        self.wait_for(f"not exists (select {slots} and active)")
        self.run(f"select pg_drop_replication_slot(slot_name) {slots}")


@contextmanager
def database(bench: Bench) -> Iterator[Database]:
    admin = Database(server(bench), "postgres")
    new = Database(admin.port, f"bench_{uuid4().hex}")
    admin.run(f"create database {new.name}")
    yield new
    new.drop_slots()
    admin.run(f"drop database {new.name} with (force)")
