"""The parts of the scheduler that need no Nova."""

import json
import time
import types
from dataclasses import replace

import testtools
from oslo_config import cfg

from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.request import Demand, Need, Traits
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.queue import ahead_of
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.boot_plan import LEASE_SECONDS, BootPlan
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.requests import QueuedRequest, RequestQueue
from watcher_preemptible.scheduler import options
from watcher_preemptible.scheduler.preemption.nominations import Nomination, Nominations
from watcher_preemptible.scheduler.query import Query


class NominationsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now = 0
        self.sent = []
        clock = Clock()
        clock.monotonic = lambda: self.now
        self.here, self.there = (Nominations(self.sent.append, clock) for _ in range(2))

    def deliver(self, order=list):
        for message in order(self.sent):
            self.here.hear(json.loads(json.dumps(message)))
            self.there.hear(json.loads(json.dumps(message)))
        self.sent.clear()

    def test_the_limit_counts_a_schedulers_workers_and_no_other_scheduler(self):
        self.assertTrue(self.here.open(Nomination("a", 1, "one"), limit=1))
        self.deliver()
        self.assertFalse(self.there.open(Nomination("b", 2, "one"), limit=1))
        self.assertTrue(self.there.open(Nomination("c", 3, "two"), limit=1))

    def test_a_late_message_does_not_revive_a_nomination(self):
        self.here.open(nomination := Nomination("a", 1), limit=1)
        self.here.announce(replace(nomination, over=True, version=1))
        self.deliver(reversed)
        self.assertEqual([], self.here.current() + self.there.current())

    def test_a_nomination_lasts_only_while_its_scheduler_repeats_it(self):
        self.here.open(nomination := Nomination("a", 1, usable_hosts=[]), limit=1)
        self.deliver()
        self.now += LEASE_SECONDS
        self.assertEqual([], self.there.current())
        self.here.renew()
        self.deliver()
        self.assertEqual([nomination], self.there.current())

    def test_a_newcomer_gets_only_what_is_left_and_a_planned_move_its_destination(self):
        move = ActionInputs("mover", host="a", destination="b", resources={"VCPU": 2})
        plan = BootPlan(["s"], {"VCPU": 4}, {"a": 1}, actions=[("preempt_migrate", move)])
        waiting = Nomination(
            "n", 1, "", plan.resources, deciding=False, hosts=plan.hosts, plan=plan
        )
        self.here.open(replace(waiting, usable_hosts=["c"]), limit=1)
        self.deliver()

        def open_hosts(server, free, is_new_spot=False):
            is_open = self.there.open_to_newcomer([server], {"VCPU": 2}, is_new_spot)
            return "".join(host for host in "abcd" if is_open(host, {"VCPU": free}))

        self.assertEqual(["cd", "bcd", "abcd"], [open_hosts("other", n) for n in (2, 4, 6)])
        self.assertEqual("bcd", open_hosts("mover", 2))
        self.assertEqual(["cd", "d"], [open_hosts("spot", n, is_new_spot=True) for n in (2, 6)])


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
        section = self.section()
        self.assertEqual(
            ("fewest", []), (section.victim_selection, options.removed_but_written(section))
        )

    def test_a_removed_option_is_named_whatever_its_value_unless_that_is_empty(self):
        written = {"min_instance_age": "3600", "audit_template": "x", "cpu_free_percentage": "0"}
        section = self.section(**written, notice_seconds="")
        self.assertEqual(list(written), options.removed_but_written(section))
        shown = {each.name for _group, listed in options.list_opts() for each in listed}
        self.assertEqual(set(), shown.intersection(options.REMOVED))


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
