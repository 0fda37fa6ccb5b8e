"""The arithmetic of the monthly report."""

import math
from collections import Counter
from types import SimpleNamespace

import hypothesis
import testtools
from hypothesis import strategies as st

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.report.gpus import devices_of, is_gpu
from watcher_preemptible.ops.report.lives import Life, NovaOrder
from watcher_preemptible.ops.report.period import Period
from watcher_preemptible.ops.report.sums import Span, Subject, total

NOW = to_seconds("2028-03-10")
SUBJECT = Subject("s", "p", "f", None, "h")


def order(kind, at):
    return NovaOrder(kind, at, at, "request", "p")


class PeriodTest(testtools.TestCase):
    def test_a_month_is_whole_unless_it_is_this_one(self):
        for text, days in {"2028-02": 29, " 2028/2 ": 29, "2027-12": 31, "2028-03": 9}.items():
            self.assertEqual(days * 86400, Period.of_month(text, NOW).seconds_of(0, math.inf))

    def test_a_mistake_is_named(self):
        for text in "2028-13", "12-2027", "28-02", "2028-02-01", "0000-01", "":
            error = self.assertRaises(InvalidParameters, Period.of_month, text, NOW)
            self.assertIn("is not a month", str(error))
        error = self.assertRaises(InvalidParameters, Period.of_month, "2028-04", NOW)
        self.assertIn("has not begun", str(error))


class HoursTest(testtools.TestCase):
    @hypothesis.settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @hypothesis.given(
        st.lists(st.tuples(st.integers(2, 30), st.booleans()), max_size=6),
        st.booleans(),
        st.integers(0, 200),
    )
    def test_each_second_counts_once_in_one_month(self, turns, is_deleted, turn_of_month):
        """A turn is the time until the next shelve or unshelve, and whether one fails first."""
        orders, states, launched, shelved = [order("create", 0)], [], 0, False
        for seconds, fails_first in turns:
            states += [shelved] * seconds
            kind, shelved = "unshelve" if shelved else "shelve", not shelved
            orders += [order(kind, len(states) - 1)] * fails_first + [order(kind, len(states))]
            launched = launched if shelved else len(states)
        states += [shelved] * (5 if is_deleted else 300 - len(states))
        server = SimpleNamespace(created=0, updated=0, is_shelved=shelved, host="h")
        life = Life(server, launched, len(states) if is_deleted else math.inf)

        spans = [Span(SUBJECT, s.start, s.end, s.shelved, 4, 2) for s in life.stretches(orders)]

        for start, end in (0, turn_of_month), (turn_of_month, 300):
            sums, truth = total(spans, [], Period(start, end)), Counter(states[start:end])
            self.assertEqual(
                (truth[False], 4 * truth[False], 2 * truth[False], truth[True]),
                (sums.run_seconds, sums.vcpu_seconds, sums.gpu_seconds, sums.shelved_seconds),
            )

    def test_gpus_are_guessed_by_name_unless_they_are_named(self):
        specs = {"resources:VGPU": "1", "resources:CUSTOM_A100": "2"}
        specs["pci_passthrough:alias"] = "big-gpu:4, nic:8"
        devices = devices_of(Flavor("f", 1, 1, 1, extra_specs=specs))
        for named, count in ((), 5), (("CUSTOM_A100",), 3):
            self.assertEqual(count, sum(n for name, n in devices.items() if is_gpu(name, named)))
