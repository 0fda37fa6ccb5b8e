"""The ledger's hours against a count of the cloud's own, through outages, archives and purges."""

import math
from collections import Counter

import hypothesis
import sqlalchemy as sa
from hypothesis import strategies as st

from tests.sampling import cases
from tests.unit.ledger.base import HOUR, LedgerTestCase, Process
from tests.unit.ledger.model import FLAVORS, HOST_NAMES
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.present import ACTIONS, HOSTS, SERVERS
from watcher_preemptible.ledger.report.sample import take_sample

ORDERS = (
    *("shelve", "unshelve", "resize", "migrate", "live-migration"),
    *("confirmResize", "revertResize", "delete"),
)
FLAVOR, HOST, WHICH = (
    st.sampled_from(sorted(FLAVORS)),
    st.sampled_from(HOST_NAMES),
    st.integers(0, 2),
)
DEEDS = st.one_of(
    st.tuples(st.just("boot"), FLAVOR, HOST),
    *4 * [st.tuples(st.just("order"), WHICH, st.sampled_from(ORDERS), FLAVOR, HOST)],
    st.tuples(st.just("fail"), WHICH, st.sampled_from(ORDERS[:5]), st.booleans()),
    st.tuples(st.just("archive"), st.sampled_from([0, 100])),
)
MISHAPS = st.one_of(
    st.tuples(st.sampled_from(["none", "none", "down", "down", "restart", "another"]), st.just(0)),
    st.tuples(st.sampled_from(["Nova fails", "frozen"]), st.integers(0, 8)),
)
MONTHS = "2028-01", "2028-02"


class RandomLivesTest(LedgerTestCase):
    def do(self, deed, *details):
        cloud = self.cloud
        if deed in ("boot", "archive"):
            getattr(cloud, deed)(*details)
        elif living := cloud.living():
            guest, kind = living[details[0] % len(living)], details[1]
            if deed == "order":
                cloud.order(guest, *details[1:])
            else:  # Only a shelve and an unshelve can fail without a trace.
                cloud.fail(guest, kind, details[2] or "shelve" not in kind)

    def follow_through(self, mishap, calls):
        cloud, other = self.cloud, Process(self.engine, self.cloud)
        left = iter(range(calls, -1, -1))

        def freeze():
            """The round stands still for longer than its lease, and another process takes over."""
            if next(left, None) == 0:
                cloud.sleep(20)
                other.follow()

        if mishap == "restart":
            self.restart()
        elif mishap == "Nova fails":
            cloud.fail_after(calls)
        elif mishap == "frozen":
            cloud.before_call = freeze
        if mishap != "down":
            (other if mishap == "another" else self.process).follow()
        cloud.before_call = lambda: None

    def play(self, steps, offloads, starts_first=True):
        self.begin()
        self.cloud.offloads = offloads
        if starts_first:
            self.process.follow()
        self.cloud.sleep(40)
        self.cloud.boot("spot.small", HOST_NAMES[0])
        for deed, mishap in steps:
            self.follow_through(*mishap)
            self.cloud.sleep(40)
            self.do(*deed)
        self.watch(280)  # At least into February.
        self.assertNotIn("Traceback", self.log.output)

    @hypothesis.settings(derandomize=True, max_examples=cases(36), deadline=None, database=None)
    @hypothesis.given(
        steps=st.lists(st.tuples(DEEDS, MISHAPS), min_size=8, max_size=25),
        offloads=st.booleans(),
        starts_first=st.booleans(),
    )
    def test_it_is_right_or_says_that_it_is_not_and_never_counts_twice(self, **drawn):
        self.play(**drawn)
        for month in MONTHS:
            counted, gaps = self.counted(month)
            if gaps:
                self.assertLessEqual(counted.total(), self.truth(month).total(), gaps)
            else:
                self.assertEqual(self.truth(month), counted)

    @hypothesis.settings(derandomize=True, max_examples=cases(9), deadline=None, database=None)
    @hypothesis.given(st.lists(DEEDS, min_size=12, max_size=25), st.booleans())
    def test_it_has_no_gap_while_it_follows(self, deeds, offloads):
        self.play([(deed, ("none", 0)) for deed in deeds], offloads)
        for month in MONTHS:
            self.assertRight(month)


class OutageTest(LedgerTestCase):
    def setUp(self):
        super().setUp()
        self.watch(640)  # Into February.
        self.server = self.cloud.boot("spot.small", "compute-1")
        self.watch(40)

    def leave_a_witness(self):
        self.cloud.order(self.cloud.boot("ondemand.small", "compute-3"), "delete")
        self.watch(40)

    def unseen(self, *orders, server=None):
        """Give orders an hour apart while the ledger is down."""
        for order in orders:
            self.cloud.sleep(HOUR)
            self.cloud.order(server or self.server, *order.split())

    def come_back(self):
        self.cloud.sleep(HOUR)
        self.restart()
        self.watch(40)

    def test_nova_fills_in_a_resize_moves_shelves_and_a_delete(self):
        self.leave_a_witness()
        self.unseen("live-migration - compute-2", "shelve", "unshelve - compute-3")
        self.unseen("resize spot.large compute-1", "confirmResize", "migrate - compute-2", "delete")
        self.unseen("shelve", "delete", server=self.cloud.boot("spot.large", "compute-2"))
        self.come_back()
        self.assertRight()

    def test_a_deleted_server_is_not_shelved_or_unshelved_by_an_order_that_failed(self):
        cloud = self.cloud
        self.leave_a_witness()
        cloud.offloads = False
        servers = [self.server, *(cloud.boot("spot.large", "compute-2") for _ in range(3))]
        self.watch(40)
        for server in servers[1:]:
            self.unseen("shelve", server=server)
        cloud.fail(servers[0], "shelve", leaves_a_trace=False)
        cloud.fail(servers[1], "unshelve", leaves_a_trace=False)
        cloud.fail(servers[2], "unshelve", leaves_a_trace=True)
        for server in servers:
            self.unseen("delete", server=server)
        self.come_back()
        self.assertRight()

    def test_a_flavor_that_came_and_went_is_named(self):
        self.leave_a_witness()
        self.unseen("resize spot.large compute-2", "revertResize")
        self.come_back()
        self.assertGap(f"Resized unseen.*{self.server.id}")
        self.assertEqual(HOUR, (self.truth() - self.counted()[0]).total())

    def test_a_whole_life_that_nova_has_archived_is_a_gap(self):
        self.leave_a_witness()
        self.unseen("delete", server=self.cloud.boot("spot.large", "compute-2"))
        self.cloud.archive()
        self.come_back()
        self.assertGap("did not follow the cloud from 2028-02-01T00:02:00Z to 2028-02-01T02:02")
        self.assertRight("2028-01")

    def test_an_outage_in_which_nobody_came_leaves_no_gap(self):
        self.unseen("shelve")
        self.come_back()
        self.assertRight()

    def test_watcher_knows_the_end_of_an_archived_victim_and_nobody_that_of_another(self):
        other = self.cloud.boot("spot.large", "compute-2")
        self.watch(80)
        self.cloud.sleep(HOUR)
        self.cloud.preempt(self.server, "delete")
        self.cloud.order(other, "delete")
        self.cloud.archive()
        self.come_back()
        self.assertGap(rf"^Archived before the ledger saw the delete.* 1 server \({other.id}\).$")
        self.assertEqual({"spot.large"}, {key[1] for key in self.truth() - self.counted()[0]})

    def test_a_purge_loses_nothing_that_was_seen_and_shows_where_it_has(self):
        self.cloud.preempt(self.server, "shelve")
        self.watch(40)
        self.cloud.actions.clear()
        self.watch(400)
        self.assertRight()
        self.assertEqual({"headroom": 1}, self.report()["total"]["events"])
        by_an_admin, purged = (self.cloud.boot("spot.small", "compute-1") for _ in range(2))
        self.watch(40)
        self.cloud.order(by_an_admin, "delete", by="admin")
        self.cloud.preempt(purged, "delete")
        self.cloud.actions.clear()
        self.watch(40)
        self.assertGap(rf"^Watcher has no record.* 1 server \({purged.id}\).$")

    def test_a_ledger_that_is_stuck_says_since_when(self):
        self.cloud.sleep(HOUR)
        self.cloud.fail_after(0)
        self.process.follow(ACTIONS, SERVERS)
        self.assertGap("has not read the servers since 2028-02-01T00:01:20Z: cannot read Nova")

    def test_the_risk_is_the_same_after_an_archive(self):
        self.watch(HOUR)
        self.cloud.preempt(self.server, "delete")
        self.watch(40)
        before = take_sample(self.process.ledger, 86400)
        self.cloud.archive()
        self.watch(40)
        self.assertEqual(before, take_sample(self.process.ledger, 86400))
        self.assertEqual({"spot.small": (HOUR + 40) / HOUR}, before.server_hours)
        self.assertEqual([True], [each.has_hours for each in before.preemptions])

    def test_metadata_is_kept_only_while_it_could_exclude_a_server(self):
        self.cloud.boot("ondemand.small", "compute-1")
        self.cloud.order(self.server, "delete")
        self.watch(40)
        with self.engine.begin() as connection:
            bodies = connection.scalars(sa.select(tables.servers.c.body)).all()
        self.assertEqual([{}, {}], [body["metadata"] for body in bodies])

    def test_thirteen_months_are_kept(self):
        self.cloud.preempt(self.server, "delete")
        self.watch(40)
        for days, is_kept in ((13 * 30, True), (40, False)):
            self.cloud.time += days * 86400
            self.process.follow()
            self.forget_the_old()
            counted, gaps = self.counted()
            self.assertEqual(self.truth() if is_kept else Counter(), counted)
        self.assertEqual(["The ledger keeps nothing from before 2028-03-01T00:00:00Z."], gaps)


class FirstStartTest(LedgerTestCase):
    def test_it_takes_what_nova_and_watcher_have_and_marks_the_time_before_that(self):
        cloud = self.cloud
        archived, witness, victim, stays = (cloud.boot("spot.small", "compute-1") for _ in range(4))
        cloud.sleep(100)
        cloud.preempt(archived, "delete")
        cloud.archive()
        cloud.sleep(100)
        cloud.order(witness, "delete")
        cloud.sleep(3 * 86400)
        cloud.order(stays, "live-migration", host="compute-2")
        cloud.preempt(victim, "delete")
        self.watch(80)
        self.assertRight("2028-02")
        self.assertGap("did not follow the cloud before 2028-01-31T23:53:21Z", "2028-01")
        self.assertEqual(1, self.report("2028-01")["total"]["events"]["headroom"])
        sample = take_sample(self.process.ledger, 7 * 86400)
        self.assertEqual([False, True], [each.has_hours for each in sample.preemptions])

    def test_it_finds_a_past_shelve_that_was_never_offloaded(self):
        cloud = self.cloud
        cloud.offloads = False
        cloud.order(cloud.boot("ondemand.small", "compute-3"), "delete")
        server = cloud.boot("spot.small", "compute-1")
        for order in "shelve", "unshelve":
            cloud.sleep(HOUR)
            cloud.order(server, order)
        self.watch(80)
        self.assertRight()

    def test_only_one_process_makes_each_round(self):
        other = Process(self.engine, self.cloud).follower
        turns = []
        self.cloud.before_call = lambda: turns.append(other.make_round(HOSTS, math.inf))
        self.process.follow(HOSTS)
        self.assertEqual({False}, set(turns))
        self.cloud.before_call = lambda: None
        self.assertFalse(other.make_round(HOSTS, unless_tried_since=self.cloud.time))
        self.cloud.sleep(10)
        self.assertTrue(other.make_round(HOSTS, unless_tried_since=self.cloud.time))
