"""The rows that write to Kafka, or read from it."""

import shlex
from collections.abc import Callable
from functools import cache
from string import Template
from uuid import uuid4

from .. import penstock
from ..bench import Bench
from ..broker import JVM, Topic
from ..data import Data
from ..model import MEMORY, TIME, Figure, Sample
from ..process import Command, output_of, running, size_of, throughput
from ..programs import PEERS
from ..row import Contender, Row, Run
from ..targets import Ratio, median_of

FIRST_RECORD = Figure("To the first record", "ms", 1e-3)

PENSTOCK, CONNECT, KCAT = "Penstock", "Kafka Connect", "kcat"
TRANSACTIONS = "Exactly once, in transactions"
AT_LEAST_ONCE = "At least once"
KCAT_PROPERTIES = [
    "enable.idempotence=true",
    "batch.size=1000000",
    "linger.ms=5",
    "queue.buffering.max.messages=500000",
]


def connector(step: str, topic: Topic, more: str = "") -> str:
    return f"""
[{step}]
plugin = "kafka"
config = {{ brokers = "{topic.address}", topic = "{topic.name}"{more} }}
"""


def to_its_end(topic: Topic) -> str:
    """A source in a group of its own, which has no offsets yet."""
    return connector("source", topic, f', group = "{uuid4().hex}", follow = false')


def penstock_command(bench: Bench, run: Run, data: Data, topic: Topic, follow: bool) -> Command:
    pipeline = penstock.source(data.path, follow) + connector("sink", topic)
    return penstock.command(bench, run, pipeline)


def producer(topic: Topic) -> Command:
    properties = [word for setting in KCAT_PROPERTIES for word in ("-X", setting)]
    return [*topic.kcat, "-P", "-t", topic.name, *properties]


def filled(bench: Bench, data: Data) -> Callable[[], Topic]:
    """A topic with the lines of `data`, which is made when it is first asked for."""

    @cache
    def fill() -> Topic:
        topic = Topic.create(bench)
        output_of([*producer(topic), "-l", data.path])
        return topic

    return fill


def connect_command(bench: Bench, run: Run, data: Data, topic: Topic) -> Command:
    files = ["worker.properties", "source.properties"]
    for name in files:
        template = Template((PEERS / "connect" / name).read_text())
        (run.folder / name).write_text(template.substitute(BROKER=topic.address, TOPIC=topic.name))
    (run.folder / "input").symlink_to(data.path)
    jars = bench.programs["connect"]
    return [
        *["java", "-Xms256M", "-Xmx2G", *JVM, "-Djava.net.preferIPv4Stack=true"],
        *["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars}/classes:{jars}/*"],
        *["org.apache.kafka.connect.cli.ConnectStandalone", *files],
    ]


def to_kafka(bench: Bench) -> Row:
    data = bench.data("text", 3_000_000, 100)

    def checked(write: Callable[[Run, Topic], Sample]) -> Callable[[Run], Sample]:
        def once(run: Run) -> Sample:
            topic = Topic.create(bench)
            sample = write(run, topic)
            topic.check(data, run.folder)
            return sample

        return once

    def with_penstock(run: Run, topic: Topic) -> Sample:
        return bench.time(penstock_command(bench, run, data, topic, follow=False), run, data)

    def with_kcat(run: Run, topic: Topic) -> Sample:
        return bench.time([*producer(topic), "-l", data.path], run, data)

    def with_connect(run: Run, topic: Topic) -> Sample:
        with running(connect_command(bench, run, data, topic), run.folder) as process:
            process.wait_until(lambda: topic.end_offset() >= data.records, "the end", every=0.5)
            # It is killed, since its own shutdown can hang, and the broker has all by now.
            cpu, peak = process.cpu(), process.memory()
        elapsed = topic.arrival(data.records - 1) - topic.arrival(0)
        # The broker's clock counts in milliseconds.
        return throughput(max(elapsed, 0.001), data.records, cpu, peak)

    time = median_of(TIME, PENSTOCK)
    return Row(
        "File to Kafka",
        "Lines of 100 bytes go to one partition of a broker on the same cores. Connect's time is "
        "from its first record to its last, without its start; the others' is their whole run. "
        "Connect reads with a minimal connector that stands in for its own file source.",
        [
            Contender(PENSTOCK, "penstock", TRANSACTIONS, data, checked(with_penstock)),
            Contender(KCAT, "kcat", "Idempotent; cannot resume", data, checked(with_kcat)),
            Contender(CONNECT, "connect", AT_LEAST_ONCE, data, checked(with_connect), slow=True),
        ],
        [
            Ratio("Penstock's rate to Connect's", median_of(TIME, CONNECT), time, at_least=3),
            Ratio("Penstock's rate to kcat's", median_of(TIME, KCAT), time, at_least=0.9),
            Ratio(
                "Penstock's peak memory to Connect's",
                median_of(MEMORY, PENSTOCK),
                median_of(MEMORY, CONNECT),
                at_most=0.2,
            ),
        ],
    )


def mirror(bench: Bench) -> Row:
    data = bench.data("text", 2_000_000, 100)
    source = filled(bench, data)

    def with_penstock(run: Run) -> Sample:
        copy = Topic.create(bench)
        pipeline = to_its_end(source()) + connector("sink", copy)
        sample = bench.time(penstock.command(bench, run, pipeline), run, data)
        copy.check(data, run.folder)
        return sample

    def with_kcat(run: Run) -> Sample:
        copy = Topic.create(bench)
        pipe = " | ".join(shlex.join(map(str, it)) for it in (source().drain(), producer(copy)))
        sample = bench.time(["bash", "-o", "pipefail", "-c", pipe], run, data)
        copy.check(data, run.folder)
        return sample

    return Row(
        "Kafka to Kafka",
        "Records of 100 bytes go from one partition to another. Penstock's time includes joining "
        "its group. One kcat feeds another, and the peak memory is the larger one's.",
        [
            Contender(PENSTOCK, "penstock", TRANSACTIONS, data, with_penstock),
            Contender(KCAT, "kcat", "Idempotent; cannot resume", data, with_kcat),
        ],
        [Ratio("Penstock's rate to kcat's", median_of(TIME, KCAT), median_of(TIME, PENSTOCK))],
    )


def start(bench: Bench) -> Row:
    data = bench.data("text", 10, 100)

    def until_read(
        command: Callable[[Run, Topic], Command], *, stops: bool = True
    ) -> Callable[[Run], Sample]:
        def once(run: Run) -> Sample:
            topic, folder = Topic.create(bench), run.folder / "reader"
            folder.mkdir()
            with running(topic.reader("-o", "beginning", "-u"), folder) as reader:
                reader.wait_until(lambda: "Reached end" in reader.log(), "it was reading")
                with running(command(run, topic), run.folder) as process:
                    seen = folder / "stdout"
                    process.wait_until(lambda: size_of(seen) > 0, "a record", every=0.001)
                    sample = {FIRST_RECORD: process.elapsed(), MEMORY: process.memory()}
                    process.wait_until(lambda: size_of(seen) >= data.good.bytes, "the end")
                    if stops:
                        process.stop()
            topic.check(data, run.folder)
            return sample

        return once

    def into_file(run: Run) -> Sample:
        pipeline = penstock.source(data.path, follow=True) + penstock.sink()
        output = run.folder / "out/good"
        with running(penstock.command(bench, run, pipeline), run.folder) as process:
            process.wait_until(lambda: size_of(output) > 0, "a record", every=0.001)
            sample = {FIRST_RECORD: process.elapsed(), MEMORY: process.memory()}
            process.wait_until(lambda: size_of(output) >= data.good.bytes, "the end")
            process.stop()
        data.check_good(output)
        return sample

    with_penstock = until_read(lambda run, topic: penstock_command(bench, run, data, topic, True))
    # It is killed, since its own shutdown can hang.
    with_connect = until_read(
        lambda run, topic: connect_command(bench, run, data, topic), stops=False
    )
    to_file, connect = "Penstock, into a file", median_of(FIRST_RECORD, CONNECT)
    return Row(
        "Start to first record",
        "From launching the program, with a warm compile cache and no saved state, until a "
        "`read_committed` consumer has the first line of a file.",
        [
            Contender(PENSTOCK, "penstock", TRANSACTIONS, data, with_penstock),
            Contender(CONNECT, "connect", AT_LEAST_ONCE, data, with_connect, slow=True),
            Contender(to_file, "penstock", penstock.EXACTLY_ONCE, data, into_file),
        ],
        [
            Ratio("Connect's time to Penstock's", connect, median_of(FIRST_RECORD, PENSTOCK)),
            Ratio("The same, with Penstock into a file", connect, median_of(FIRST_RECORD, to_file)),
        ],
    )
