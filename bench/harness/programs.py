"""Installs the programs, and describes them and the machine."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from .conditions import memory
from .model import Absent
from .process import output_of

BENCH = Path(__file__).resolve().parent.parent
PEERS = BENCH / "peers"
CONTENDERS = [
    "penstock",
    "dd",
    "native",
    "rsyslog",
    "jq",
    "benthos",
    "kcat",
    "connect",
    "debezium",
    "postgres",
    "zcat",
    "duckdb",
]


class Programs:
    """Each is installed when it is first asked for."""

    def __init__(self, penstock: Path | None = None) -> None:
        self.places: dict[str, Path] = {"penstock": penstock} if penstock else {}
        self.absent: dict[str, str] = {}

    def __getitem__(self, name: str) -> Path:
        self.install(name)
        return self.places[name]

    def install(self, name: str) -> None:
        if name not in self.places and name not in self.absent:
            progress(f"getting {name}")
            done = subprocess.run([BENCH / "install", name], capture_output=True, text=True)
            if done.returncode == 0:
                self.places[name] = Path(done.stdout.strip())
            else:
                progress(done.stderr[-2000:])
                self.absent[name] = done.stderr.strip().rpartition("\n")[2]
        if name in self.absent:
            raise Absent(f"`bench/install {name}` failed: {self.absent[name]}")

    def versions(self) -> list[list[str]]:
        rows = [[name, version(name, self.places[name])] for name in self.places]
        absent = [[name, f"Absent: {why}"] for name, why in self.absent.items()]
        return [row for row in rows if row[1]] + absent


def version(name: str, place: Path) -> str:
    match name:
        case "penstock" | "dd" | "jq" | "zcat":
            return output_of([place, "--version"]).partition("\n")[0]
        case "rsyslog":
            return found(r"rsyslogd +(\S+)", output_of([place, "-v"]))
        case "kcat":
            return found(r"Version (\S+)", output_of([place, "-V"]))
        case "native":
            return output_of(["rustc", "--version"]).strip()
        case "benthos":
            build = output_of(["go", "version", "-m", place])
            return found(r"benthos/v4\s+(\S+)", build) + ", " + found(r": (go\S+)", build)
        case "broker" | "connect":
            pom = place.parent if name == "broker" else PEERS / "connect"
            kafka = found(r"(?s)org.apache.kafka.*?<version>(.*?)<", (pom / "pom.xml").read_text())
            java = output_of(["java", "--version"]).partition("\n")[0]
            return f"Kafka {kafka}, {java}"
        case "debezium":
            return found(r"debezium-embedded-(\S+)\.jar", " ".join(os.listdir(place)))
        case "duckdb":
            return found(r"'(.*)'", output_of([place, PEERS / "duck.py", "select version()"]))
        case "postgres":
            return output_of(["psql", "--version"]).split()[2]
    return ""


def machine(work: Path) -> str:
    processor = found(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    disk = output_of(["df", "--output=fstype", work]).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor}), "
        f"{memory('MemTotal') / (1 << 30):.0f} GiB, {disk}, Linux {platform.release()}. "
        f"The load average at the start was {os.getloadavg()[0]:.1f}."
    )


def found(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    return match[1] if match else "unknown"


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
