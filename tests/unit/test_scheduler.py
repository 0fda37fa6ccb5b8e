"""The parts of the scheduler that need no Nova."""

import time
import types
from dataclasses import asdict
from fractions import Fraction

import testtools
from oslo_config import cfg

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.request import Demand, Need, Traits
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.queue import ahead_of
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.requests import QueuedRequest, RequestQueue
from watcher_preemptible.scheduler import options
from watcher_preemptible.scheduler.query import Query
from watcher_preemptible.scheduler.waiting.reservations import (
    LEASE_SECONDS,
    QueuePosition,
    Reservation,
    Reservations,
)


class ReservationsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now = 0
        self.sent = []
        self.here = Reservations(self.sent.append, lambda: self.now)
        self.there = Reservations(self.sent.append, lambda: self.now)

    def deliver(self, order=list):
        for message in order(self.sent):
            self.here.hear(message)
            self.there.hear(message)
        self.sent.clear()

    def test_the_limit_counts_other_schedulers(self):
        self.assertTrue(self.here.open(Reservation("a", 1), limit=2))
        self.deliver()
        self.assertTrue(self.there.open(Reservation("b", 2), limit=2))
        self.assertFalse(self.there.open(Reservation("c", 3), limit=2))

    def test_a_late_message_does_not_revive_a_reservation(self):
        self.here.open(reservation := Reservation("a", 1), limit=1)
        self.here.change(reservation, over=True)
        self.deliver(reversed)
        self.assertEqual([], self.here.current() + self.there.current())

    def test_a_reservation_lasts_only_while_its_scheduler_repeats_it(self):
        self.here.open(reservation := Reservation("a", 1), limit=1)
        self.deliver()
        self.now += LEASE_SECONDS
        self.assertEqual([], self.there.current())
        self.here.renew()
        self.deliver()
        self.assertEqual([asdict(reservation)], list(map(asdict, self.there.current())))

    def test_a_field_from_a_later_release_is_ignored(self):
        self.there.hear({**asdict(Reservation("a", 1)), "destinations": ["x"]})
        self.assertEqual([Reservation("a", 1)], self.there.current())

    def test_messages_have_only_the_fields_that_released_schedulers_take(self):
        self.here.open(Reservation("a", 1), limit=1)
        released = (
            "id since count project_id quota group_id resources hosts planned_hosts version over"
        )
        self.assertEqual(released.split(), list(self.sent[0]))

    def test_spot_servers_are_kept_from_planned_hosts_and_from_new_room(self):
        reservation = Reservation(
            "a", 1, resources={"VCPU": 4, "DISK_GB": 9}, hosts="xy", planned_hosts="x"
        )
        for host, free, kept in (("x", 1, True), ("y", 3, False), ("y", 4, True), ("z", 8, False)):
            self.assertEqual(kept, reservation.keeps_from_spot(host, {"VCPU": free}), (host, free))

    def test_on_demand_servers_are_kept_from_the_room_of_others(self):
        reservations = [
            Reservation("a", 1, count=2, resources={"VCPU": 2}, planned_hosts="xy"),
            Reservation("c", 3, resources={"VCPU": 4}, planned_hosts="z"),
        ]

        def closed(own, free=4):
            position, left = QueuePosition(own), {"VCPU": free}
            return "".join(
                h for h in "wxyz" if position.must_leave(h, left, {"VCPU": 1}, reservations)
            )

        self.assertEqual("xyz", closed(None))
        self.assertEqual("", closed(None, free=5))
        self.assertEqual("xy", closed(Reservation("b", 2)))
        self.assertEqual("yz", closed(Reservation("b", 2, planned_hosts="x")))


class QueryTest(testtools.TestCase):
    def test_groups_stay_groups_and_host_constraints_are_kept(self):
        query = Query.parse(
            "limit=1000&member_of=in:a,b&member_of=!in:c&required=X,!Y&required_1=Z&group_policy="
            "isolate&resources=VCPU:2,VGPU:1&resources_1=VGPU:3&root_required=R,!COMPUTE_STATUS_DISABLED"
        )
        needs = Need("VCPU", 2), Need("VGPU", 1), Need("VGPU", 3, Traits.parse("Z"), "_1")
        self.assertEqual(Demand(needs, Traits.parse(["X", "!Y"]), isolate=True), query.demand())
        self.assertFalse(query.relates_groups)
        self.assertEqual(
            {"member_of": ["in:a,b", "!in:c"], "required": ["R"]},
            query.with_disabled_hosts().for_roots(),
        )

    def test_it_owns_up_to_what_a_demand_cannot_say(self):
        for more in ("same_subtree=1,2", "member_of1=a", "in_tree2=b"):
            self.assertTrue(Query.parse(f"resources1=X:1&resources2=Y:1&{more}").relates_groups)


class OptionsTest(testtools.TestCase):
    def section(self, **values):
        conf = cfg.ConfigOpts()
        section = options.register(conf)
        for name, value in values.items():
            conf.set_override(name, value, options.GROUP)
        return section

    def test_defaults(self):
        conduct = options.conduct(self.section())
        self.assertEqual(
            ("fewest", 3600), (conduct["victim_selection"], conduct["min_instance_age"])
        )
        self.assertEqual({}, options.headroom(self.section()))

    def test_percentages_are_exact(self):
        section = self.section(cpu_free_percentage="10.1", resource_free_percentage="pgpu: 25")
        self.assertEqual({"PGPU": 25, "VCPU": Fraction(101, 10)}, options.headroom(section))

    def test_bad_values_are_named(self):
        for read, name, value in (
            (options.conduct, "preemption_preference", "size:dec"),
            (options.conduct, "notice_seconds", 3601),
            (options.headroom, "resource_free_percentage", "GPUS:5"),
            (options.headroom, "cpu_free_percentage", "nan"),
        ):
            error = self.assertRaises(InvalidParameters, read, self.section(**{name: value}))
            self.assertIn(name, str(error))


class QueueTest(testtools.TestCase):
    def queue(self, *audits):
        """Return the order of the servers, given audits as (server, seconds left)."""
        now = time.time()
        rows = [
            AuditRecord(
                str(index),
                "SUCCEEDED",
                {
                    "request_resources": {"VCPU": 1},
                    "request_servers": [server],
                    "request_expires_at": to_text(now + left),
                },
                [],
                now,
            )
            for index, (server, left) in enumerate(audits)
        ]
        records = types.SimpleNamespace(audits_since=lambda _: rows, actions_since=lambda *_: [])
        return "".join(
            each.parameters.request_servers[0] for each in RequestQueue(records).read(now)
        )

    def test_asking_again_keeps_the_place_until_the_request_is_ended(self):
        self.assertEqual("ab", self.queue(("a", 60), ("b", 60), ("a", 60)))
        self.assertEqual("b", self.queue(("a", 60), ("b", 60), ("a", -1)))
        self.assertEqual("ba", self.queue(("a", 60), ("b", 60), ("a", -1), ("a", 60)))

    def test_later_requests_count_up_to_the_last_that_is_preempting(self):
        def ahead(own, **states):
            def queued(server):
                started = ActionInputs(started_at=1)
                action = ActionRecord("", "preempt_delete", states.get(server), started, 1, 1)
                actions = [action] if server in states else []
                return QueuedRequest(Parameters(request_servers=(server,)), actions)

            found = ahead_of(queued(own).parameters, list(map(queued, "abcde")))
            return "".join(each.parameters.request_servers[0] for each in found)

        self.assertEqual("a", ahead("b"))
        self.assertEqual("acd", ahead("b", d="ONGOING"))
        self.assertEqual("a", ahead("b", d="SKIPPED"))
        self.assertEqual("abcde", ahead("z"))
