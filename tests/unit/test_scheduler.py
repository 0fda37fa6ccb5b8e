"""The parts of the scheduler that need no Nova."""

import time
import types
from dataclasses import asdict
from fractions import Fraction

import testtools
from oslo_config import cfg

from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.readers.queue import ahead_of
from watcher_preemptible.records.model import ActionRecord, AuditRecord
from watcher_preemptible.records.requests import QueuedRequest, queued_requests
from watcher_preemptible.scheduler import options
from watcher_preemptible.scheduler.errors import NoRoom
from watcher_preemptible.scheduler.holds import LEASE_SECONDS, Hold, Holds, Standing
from watcher_preemptible.scheduler.query import Query


class HoldsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now = 0
        self.sent = []
        self.here = Holds(self.sent.append, lambda: self.now)
        self.there = Holds(self.sent.append, lambda: self.now)

    def deliver(self, order=list):
        for message in order(self.sent):
            self.here.hear(message)
            self.there.hear(message)
        self.sent.clear()

    def test_the_limit_counts_other_schedulers(self):
        self.assertTrue(self.here.open(Hold("a", 1), limit=2))
        self.deliver()
        self.assertTrue(self.there.open(Hold("b", 2), limit=2))
        self.assertFalse(self.there.open(Hold("c", 3), limit=2))

    def test_a_late_message_does_not_revive_a_hold(self):
        self.here.open(hold := Hold("a", 1), limit=1)
        self.here.change(hold, over=True)
        self.deliver(reversed)
        self.assertEqual([], self.here.current() + self.there.current())

    def test_a_hold_lasts_only_while_its_scheduler_repeats_it(self):
        self.here.open(hold := Hold("a", 1), limit=1)
        self.deliver()
        self.now += LEASE_SECONDS
        self.assertEqual([], self.there.current())
        self.here.renew()
        self.deliver()
        self.assertEqual([asdict(hold)], list(map(asdict, self.there.current())))

    def test_spot_servers_are_kept_from_planned_hosts_and_from_new_room(self):
        hold = Hold("a", 1, resources={"VCPU": 4, "DISK_GB": 9}, hosts="xy", planned_hosts="x")
        for host, free, kept in (("x", 1, True), ("y", 3, False), ("y", 4, True), ("z", 8, False)):
            self.assertEqual(kept, hold.keeps_from_spot(host, {"VCPU": free}), (host, free))

    def test_on_demand_servers_are_kept_from_the_room_of_others(self):
        holds = [
            Hold("a", 1, count=2, resources={"VCPU": 2}, planned_hosts="xy"),
            Hold("c", 3, resources={"VCPU": 4}, planned_hosts="z"),
        ]

        def closed(own, free=4):
            standing, left = Standing(own), {"VCPU": free}
            return "".join(h for h in "wxyz" if standing.must_leave(h, left, {"VCPU": 1}, holds))

        self.assertEqual("xyz", closed(None))
        self.assertEqual("", closed(None, free=5))
        self.assertEqual("xy", closed(Hold("b", 2)))
        self.assertEqual("yz", closed(Hold("b", 2, planned_hosts="x")))


class QueryTest(testtools.TestCase):
    def test_groups_are_summed_and_host_constraints_kept(self):
        query = Query.parse(
            "limit=1000&member_of=in:a,b&member_of=!in:c&required=X,!Y&required_1=Z"
            "&resources=VCPU:2,VGPU:1&resources_1=VGPU:1&root_required=R,!COMPUTE_STATUS_DISABLED"
        )
        self.assertEqual({"VCPU": 2, "VGPU": 2}, query.resources())
        self.assertEqual(["!Y", "X", "Z"], query.traits())
        self.assertEqual(
            {"member_of": ["in:a,b", "!in:c"], "required": ["R"]},
            query.with_disabled_hosts().for_roots(),
        )

    def test_one_class_on_isolated_providers_is_refused(self):
        query = Query.parse("group_policy=isolate&resources1=VGPU:1&resources2=VGPU:1")
        self.assertRaises(NoRoom, query.resources)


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
        return "".join(each.parameters.request_servers[0] for each in queued_requests(records, now))

    def test_asking_again_keeps_the_place_until_the_request_is_ended(self):
        self.assertEqual("ab", self.queue(("a", 60), ("b", 60), ("a", 60)))
        self.assertEqual("b", self.queue(("a", 60), ("b", 60), ("a", -1)))
        self.assertEqual("ba", self.queue(("a", 60), ("b", 60), ("a", -1), ("a", 60)))

    def test_later_requests_count_up_to_the_last_that_is_preempting(self):
        def ahead(own, **states):
            def queued(server):
                started = {"started_at": to_text(1)}
                action = ActionRecord("", "preempt_delete", states.get(server), started, 1, 1)
                actions = [action] if server in states else []
                return QueuedRequest(Parameters(request_servers=(server,)), actions)

            found = ahead_of(queued(own).parameters, list(map(queued, "abcde")))
            return "".join(each.parameters.request_servers[0] for each in found)

        self.assertEqual("a", ahead("b"))
        self.assertEqual("acd", ahead("b", d="ONGOING"))
        self.assertEqual("a", ahead("b", d="SKIPPED"))
        self.assertEqual("abcde", ahead("z"))
