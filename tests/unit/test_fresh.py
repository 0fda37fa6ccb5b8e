"""A value that is read again now and then."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import fixtures
import testtools

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.fresh import Fresh


class FreshTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now = 0
        self.log = self.useFixture(fixtures.FakeLogger())

    def fresh(self, read, **options):
        return Fresh("test", read, None, 60, clock=lambda: self.now, **options)

    def test_requests_that_come_together_share_one_read(self):
        read = mock.Mock(side_effect=["first", "second"])
        fresh = self.fresh(read)
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual({"first"}, set(pool.map(lambda _: fresh.get(), range(200))))
        self.now = 60
        self.assertEqual(("second", 2), (fresh.get(), read.call_count))

    def test_an_outage_keeps_the_last_value_and_is_tried_again_only_after_a_wait(self):
        fresh = self.fresh(mock.Mock(side_effect=["old", CloudUnreadable("down"), "new"]))
        answers = []
        for self.now in 0, 60, 69, 70:
            answers.append(fresh.get())
        self.assertEqual(["old", "old", "old", "new"], answers)
        self.assertIn("not refreshed; the data is 0 s old: down", self.log.output)

    def test_a_read_that_hangs_holds_nobody_up_and_is_not_doubled(self):
        released = threading.Event()
        self.addCleanup(released.set)
        fresh = self.fresh(released.wait, patience=0)
        for self.now in 0, 1000:
            self.assertIsNone(fresh.get())
        self.assertEqual(1, [each.name for each in threading.enumerate()].count("test"))

    def test_a_caller_can_ask_for_a_younger_value(self):
        fresh = self.fresh(mock.Mock(side_effect=["first", "second"]))
        fresh.get()
        self.now = 2
        self.assertEqual(["first", "first", "second"], [fresh.get(age) for age in (None, 3, 1)])
