"""Each check of an output passes the right one, and fails on each kind of wrong one."""

import io
import json
import unittest
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

from harness import peers, penstock
from harness.bench import Bench
from harness.broker import Topic
from harness.model import Failure, Results
from harness.programs import CONTENDERS, Programs
from harness.row import Contender, Row

PROGRAMS = Programs()


class Checks(unittest.TestCase):
    def setUp(self) -> None:
        self.enterContext(redirect_stderr(io.StringIO()))
        self.folder = Path(self.enterContext(TemporaryDirectory()))
        self.bench = self.new_bench()

    def new_bench(self) -> Bench:
        work = Path(self.enterContext(TemporaryDirectory()))
        programs = Programs()
        programs.places = {name: PROGRAMS[name] for name in ["native", "time"]}
        return Bench(programs, work, runs=1, scale=1, only=CONTENDERS, conditions=Mock())

    def measure(self, *contenders: Contender) -> Results:
        return self.bench.measure(Row("", "", contenders))

    def impersonate(self, program: str, script: str) -> None:
        file = self.folder / program
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        self.bench.programs.places[program] = file

    def test_the_native_programs_give_what_the_generator_expects(self) -> None:
        for data in [self.bench.data("json", 2000, 10), self.bench.data("csv", 2000)]:
            results = self.measure(peers.native(self.bench, data))
            self.assertEqual(len(results.samples["Native Rust"]), 1)

    def test_the_data_is_seeded_and_of_the_stated_shape(self) -> None:
        first, second = (self.bench.data("json", 10_000, 1) for _ in range(2))
        first.folder = second.folder = self.folder
        self.assertEqual(first.path.read_bytes(), second.path.read_bytes())
        self.assertEqual({len(line) for line in first.path.read_bytes().splitlines(True)}, {100})
        self.assertTrue(70 < first.bad.lines < 130)

    def test_a_wrong_copy_fails(self) -> None:
        for edit, complaint in [
            ("sed 5d", "99 lines in 9,900 bytes, not 100 in 10,000"),
            ("sed 5p", "101 lines"),
            ("head -c -1", "9,999 bytes"),
            ("sed '5s/.$/!/'", "some lines differ"),
            ("sed '5{h;d};6G'", "out of order"),
            ("true", "0 lines"),
        ]:
            with self.subTest(edit), self.assertRaisesRegex(Failure, f"^dd: .*{complaint}"):
                self.bench = self.new_bench()
                self.impersonate("dd", edit + ' <"${1#if=}" >good')
                self.measure(peers.dd(self.bench, self.bench.data("text", 100, 100)))

    def test_a_peer_that_may_reorder_may_not_lose_bad_records(self) -> None:
        check = f'{PROGRAMS["native"]}/check-json "$INPUT" sorted bad; tac sorted >good'
        self.impersonate("benthos", check)
        self.measure(peers.benthos(self.bench, self.bench.data("json", 100, 10)))
        self.impersonate("benthos", check + "; sed -i 1d bad")
        with self.assertRaisesRegex(Failure, "the bad records"):
            self.measure(peers.benthos(self.bench, self.bench.data("json", 100, 10)))

    def test_jq_must_print_each_bad_record(self) -> None:
        check = f'{PROGRAMS["native"]}/check-json "$6" good found; cat good; '
        notes = """sed 's/"/\\\\"/g; s/.*/["DEBUG:","&"]/' found"""
        self.impersonate("jq", f"{check}{notes} >&2")
        self.measure(peers.jq(self.bench, self.bench.data("json", 100, 10)))
        self.impersonate("jq", f"{check}{notes} | sed 1d >&2")
        with self.assertRaisesRegex(Failure, "the bad records"):
            self.measure(peers.jq(self.bench, self.bench.data("json", 100, 10)))

    def test_a_wrong_topic_fails(self) -> None:
        data = self.bench.data("text", 10, 100)
        data.folder = self.folder

        def check(script: str) -> None:
            kcat = ["sh", "-c", script, str(data.path)]
            Topic("", "", kcat, self.folder).check(data, self.folder)

        check('cat "$0"')
        with self.assertRaisesRegex(Failure, "the topic: 11 lines"):
            check('sed 3p "$0"')
        with self.assertRaisesRegex(Failure, "exited with 1"):
            check('cat "$0"; false')

    def test_wrong_dead_letters_fail(self) -> None:
        data = self.bench.data("json", 10, 100)
        data.folder = self.folder
        values = data.path.read_text().splitlines()
        cut = sum(not value.endswith("}") for value in values)
        counts = {"malformed-record": cut, "invalid-record": 10 - cut}

        def measure(counts: dict[str, int], values: list[str]) -> None:
            by_code = [json.dumps({"code": code, "count": count}) for code, count in counts.items()]
            (self.folder / "counts").write_text("\n".join(by_code))
            (self.folder / "list").write_text("\n".join(json.dumps({"value": v}) for v in values))
            self.bench = self.new_bench()
            answers = f"*--count) cat {self.folder}/counts ;; dead*) cat {self.folder}/list ;;"
            self.impersonate("penstock", f'case "$*" in {answers} esac')
            self.measure(penstock.file_to_file(self.bench, data))

        measure(counts, values)
        for wrong in [{}, counts | {"invalid-record": 9 - cut}, counts | {"plugin-crashed": 1}]:
            with self.assertRaisesRegex(Failure, "the dead letters are"):
                measure(wrong, values)
        with self.assertRaisesRegex(Failure, "the dead letters: some lines differ"):
            measure(counts, [values[1], *values[1:]])

    def test_a_peer_that_cannot_be_installed_is_reported(self) -> None:
        self.bench.programs.absent["jq"] = "no such package"
        data = self.bench.data("json", 100, 1)
        results = self.measure(peers.jq(self.bench, data), peers.native(self.bench, data))
        self.assertRegex(results.missing["jq"], "Absent.*no such package")
        self.assertEqual(list(results.samples), ["Native Rust"])
