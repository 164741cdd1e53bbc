"""The logic between a measurement and its verdict."""

import sys
import unittest
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import report
from harness.bench import turns
from harness.data import Data
from harness.feed import Timeline
from harness.model import CPU, MEMORY, MIB, TIME, Failure, Results
from harness.process import run_to_end, running
from harness.programs import Programs
from harness.row import Contender
from harness.targets import Outcome, Ratio, highest, median_of, percentile


def results(**times: list[float]) -> Results:
    samples = {name: [{TIME: time} for time in runs] for name, runs in times.items()}
    return Results(samples, {"gone": "Absent: no such package"})


def contender(name: str, slow: bool = False) -> Contender:
    return Contender(name, name, "Safe", Data(Path(), Path(), "text", 1000), lambda _: {}, slow)


class Verdicts(unittest.TestCase):
    def test_a_bound_is_held_against_the_ratio_of_medians(self) -> None:
        measured = results(a=[3, 100, 1], b=[2, 2, 0.1])
        a, b = median_of(TIME, "a"), median_of(TIME, "b")
        for ratio, verdict in [
            (Ratio("", a, b, at_most=1.5), "met"),
            (Ratio("", a, b, at_most=1.49), "**missed**"),
            (Ratio("", a, b, at_least=1.5), "met"),
            (Ratio("", a, b, at_least=1.51), "**missed**"),
            (Ratio("", a, b), ""),
        ]:
            self.assertEqual(ratio.judge(measured), Outcome(1.5, verdict))

    def test_the_fastest_peer_counts_and_a_missing_one_is_named(self) -> None:
        measured = results(a=[1], slow=[50], quick=[9])
        ratio = Ratio(
            "", median_of(TIME, "slow", "gone", "quick"), median_of(TIME, "a"), at_least=10
        )
        self.assertEqual(ratio.judge(measured), Outcome(9, "**missed**, without gone"))

    def test_nothing_is_met_without_figures(self) -> None:
        a, gone = median_of(TIME, "a"), median_of(TIME, "gone")
        for top, bottom in [(a, gone), (gone, a), (gone, None)]:
            outcome = Ratio("", top, bottom, at_most=9).judge(results(a=[1]))
            self.assertEqual(outcome, Outcome(None, "not measured"))

    def test_a_limit_on_memory_holds_for_every_run(self) -> None:
        measured = Results({"a": [{MEMORY: size * MIB} for size in (90, 97, 91)]})
        outcome = Ratio("", highest(MEMORY, "a"), at_most=96).judge(measured)
        self.assertEqual(outcome, Outcome(97, "**missed**"))


class Figures(unittest.TestCase):
    def test_percentiles(self) -> None:
        values = [float(value) for value in range(200, 0, -1)]
        self.assertEqual([percentile(values, 50), percentile(values, 99)], [100, 198])
        self.assertEqual(percentile([1, 2, 3], 99), 3)

    def test_a_piece_arrives_with_its_last_byte(self) -> None:
        timeline = Timeline(writes=[0, 1, 2], growth=[(4, 10), (5, 15), (9, 30)])
        self.assertEqual(timeline.delays([10, 20, 30]), [4, 8, 7])

    def test_a_gap_counts_whole_if_it_overlaps_the_window(self) -> None:
        timeline = Timeline(growth=[(moment, moment) for moment in (20, 25, 26, 28, 31, 60)])
        self.assertEqual(timeline.longest_gap(24, 29), 5)
        self.assertEqual(timeline.longest_gap(25, 29), 3)
        self.assertEqual(timeline.longest_gap(25, 32), 29)
        self.assertEqual(timeline.longest_gap(1, 2), 20)

    def test_contenders_take_turns_after_a_warm_up(self) -> None:
        order = turns([contender("a"), contender("b"), contender("s", slow=True)], 4)
        names = "".join(each.name if counts else each.name.upper() for each, counts in order)
        self.assertEqual(names, "AB" + "abs" + "bsa" + "sab" + "ab")

    def test_the_table_has_medians_and_shows_who_is_absent(self) -> None:
        table = report.figures([contender("a"), contender("gone")], results(a=[1234, 0.5, 2]))
        self.assertEqual(
            table.splitlines()[2:],
            [
                "| a | 1,000 | 3 | 2.00 s | 0.500\N{EN DASH}1,234 s | Safe |",
                "| gone |  | 0 |  |  | Absent: no such package |",
            ],
        )


class Processes(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(TemporaryDirectory()))
        self.time = Programs()["time"]

    def test_peak_memory_is_the_contenders_own(self) -> None:
        ballast = b"x" * (200 * MIB)
        small = run_to_end(self.time, ["true"], self.folder, 1)
        large = run_to_end(self.time, [sys.executable, "-c", "b'x' * (60 << 20)"], self.folder, 1)
        self.assertLess(small[MEMORY], 20 * MIB)
        self.assertTrue(60 * MIB < large[MEMORY] < len(ballast))
        self.assertGreater(large[CPU], 0)
        with running(["sleep", "600"], self.folder) as process:
            self.assertLess(process.memory(), 20 * MIB)

    def test_a_contender_that_fails_has_no_figure(self) -> None:
        with self.assertRaisesRegex(Failure, "(?s)exited with 3.*no good"):
            run_to_end(self.time, ["sh", "-c", "echo no good >&2; exit 3"], self.folder, 1)
        with running(["true"], self.folder) as process, self.assertRaisesRegex(Failure, "before"):
            process.wait_until(lambda: False, "the end")
