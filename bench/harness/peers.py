"""The contenders that go from file to file beside Penstock. Their settings are in peers/."""

import json

from .bench import Bench
from .data import Data
from .model import Failure, Sample
from .process import Command, running, size_of, throughput
from .programs import PEERS
from .row import Contender, Run

SYNCED_AT_END = "Synced at the end; cannot resume"
NOT_SYNCED = "Not synced; cannot resume"


def dd(bench: Bench, data: Data, name: str = "dd") -> Contender:
    def once(run: Run) -> Sample:
        arguments = [f"if={data.path}", "of=good", "bs=1M", "conv=fsync"]
        sample = bench.time([bench.programs["dd"], *arguments], run, data)
        data.check_good(run.folder / "good")
        return sample

    return Contender(name, "dd", SYNCED_AT_END, data, once)


def native(bench: Bench, data: Data) -> Contender:
    def once(run: Run) -> Sample:
        folder = bench.programs["native"]
        command: Command = [folder / "check-json", data.path, "good", "bad"]
        if data.kind == "csv":
            command = [folder / "csv-to-jsonl", data.path, "good"]
        sample = bench.time(command, run, data)
        data.check_good(run.folder / "good")
        data.check_bad(run.folder / "bad")
        return sample

    return Contender("Native Rust", "native", SYNCED_AT_END, data, once)


def jq(bench: Bench, data: Data) -> Contender:
    def once(run: Run) -> Sample:
        options = ["--null-input", "--raw-input", "--raw-output", "--from-file"]
        command: Command = [bench.programs["jq"], *options, PEERS / "check.jq", data.path]
        sample = bench.time(command, run, data)
        data.check_good(run.folder / "stdout")
        notes = (run.folder / "stderr").read_text().splitlines()
        try:
            (run.folder / "bad").write_text("".join(json.loads(note)[1] + "\n" for note in notes))
        except ValueError:
            raise Failure("its stderr holds more than bad records") from None
        data.check_bad(run.folder / "bad")
        return sample

    return Contender("jq", "jq", NOT_SYNCED, data, once, slow=True)


def jq_program(bench: Bench, data: Data) -> Contender:
    def once(run: Run) -> Sample:
        options: Command = ["--compact-output", "--from-file", PEERS / f"{data.kind}.jq"]
        sample = bench.time([bench.programs["jq"], *options, data.path], run, data)
        data.check_good(run.folder / "stdout")
        return sample

    return Contender("jq", "jq", NOT_SYNCED, data, once, slow=True)


def benthos(bench: Bench, data: Data) -> Contender:
    def once(run: Run) -> Sample:
        name = {"text": "copy", "json": "check"}.get(data.kind, data.kind)
        settings = PEERS / "benthos" / f"{name}.yaml"
        # Collecting less often trades memory for speed.
        environment = ["env", "GOGC=400", f"INPUT={data.path}"]
        sample = bench.time([*environment, bench.programs["benthos"], "run", settings], run, data)
        data.check_good(run.folder / "good", ordered=False)
        data.check_bad(run.folder / "bad", ordered=False)
        return sample

    return Contender("Benthos", "benthos", NOT_SYNCED + "; may reorder", data, once, slow=True)


def rsyslog(bench: Bench, data: Data) -> Contender:
    def once(run: Run) -> Sample:
        output = run.folder / "good"
        environment = ["env", f"INPUT={data.path}", f"OUTPUT={output}", f"WORK={run.folder}"]
        options: Command = ["-n", "-i", "NONE", "-f", PEERS / "rsyslog.conf"]
        with running([*environment, bench.programs["rsyslog"], *options], run.folder) as process:
            size = data.good.bytes
            process.wait_until(lambda: size_of(output) >= size, "the output was whole")
            sample = throughput(process.elapsed(), data.records, process.cpu(), process.memory())
            process.stop()
        data.check_good(output)
        return sample

    guarantee = "Not synced; saves its position at a clean stop"
    return Contender("rsyslog", "rsyslog", guarantee, data, once, slow=True)
