"""The Kafka broker of the server tests, set up for speed, and its topics."""

import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from uuid import uuid4

from .bench import Bench
from .data import Data
from .model import Failure
from .process import PATIENCE, Command, output_of

# As Kafka's own scripts start a JVM.
JVM = [
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
]
SETTINGS = [
    "auto.create.topics.enable=true",
    # With the broker's own timestamps, a topic shows when its records arrived.
    "log.message.timestamp.type=LogAppendTime",
    # Otherwise a new group waits 3 s for more members.
    "group.initial.rebalance.delay.ms=0",
]


@cache
def broker(bench: Bench) -> Path:
    """Starts it, and gives its folder."""
    script, folder = bench.programs["broker"], bench.work / "broker"
    bench.servers.callback(output_of, [script, "stop", folder])
    jvm = " ".join(["-Xms1G", "-Xmx1G", "-XX:+AlwaysPreTouch", *JVM])
    environment = ["env", f"KAFKA_JVM={jvm}", "KAFKA_SETTINGS=" + "\n".join(SETTINGS)]
    output_of([*environment, script, "start", folder])
    return folder


@dataclass(frozen=True)
class Topic:
    """It has one partition."""

    name: str
    address: str
    kcat: Command
    files: Path

    @staticmethod
    def create(bench: Bench) -> "Topic":
        folder, name = broker(bench), uuid4().hex
        address = (folder / "plain").read_text()
        kcat: Command = [bench.programs["kcat"], "-b", address]
        deadline = time.monotonic() + PATIENCE
        while "partition 0, leader 1" not in output_of([*kcat, "-L", "-m", "60", "-t", name]):
            if time.monotonic() > deadline:
                raise Failure("the broker did not create a topic")
            time.sleep(0.1)
        return Topic(name, address, kcat, folder / f"data/{name}-0")

    def reader(self, *options: str) -> Command:
        committed = ["-X", "isolation.level=read_committed"]
        return [*self.kcat, "-C", "-t", self.name, *committed, *options]

    def end_offset(self) -> int:
        return int(output_of([*self.kcat, "-Q", "-t", f"{self.name}:0:-1"]).split()[-1])

    def arrival(self, offset: int) -> float:
        """When the broker stored a record, in seconds."""
        return int(output_of(self.reader("-o", str(offset), "-c", "1", "-f", "%T"))) / 1000

    def drain(self) -> Command:
        """Prints every record."""
        # librdkafka otherwise rests for a second each time that it has 100,000 records queued.
        quick = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=1000000"]
        return self.reader("-o", "beginning", "-e", "-X", "fetch.wait.max.ms=10", *quick)

    def check(self, data: Data, folder: Path) -> None:
        data.good.expect(data.digest_output(self.drain(), folder), "the topic")
        # This frees its share of the page cache for the next run, as deleting a file would.
        for segment in self.files.glob("*.log"):
            with segment.open("rb") as file:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
