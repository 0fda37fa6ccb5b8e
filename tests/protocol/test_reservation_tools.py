"""What the doctor, the exporter and ``policy show`` say of owners and reservations."""

import time
from unittest import mock

from tests.protocol.site import SiteTestCase
from tests.protocol.watcher import daily_at
from tests.protocol.world import ALICE, BOB
from watcher_preemptible.ops.doctor import audits, owners, reservations
from watcher_preemptible.ops.doctor.installation import Installation
from watcher_preemptible.ops.exporter.reservations import reservation_metrics
from watcher_preemptible.ops.policy_report import PolicyReport
from watcher_preemptible.ops.projects import Projects

KEY = "lifecycle:owners"


class ToolsTestCase(SiteTestCase):
    def setUp(self):
        super().setUp()
        self.site.pool("cloud")
        self.patch(reservations, "time", mock.Mock(time=self.site.loop.now))
        self.patch(audits, "_due", lambda _audit: time.time())

    def doctor(self, *checks, schedulers=("ours",)):
        """Return the problem and the fix of each fault, and whether it is only a warning."""
        installation = Installation(self.site.watcher.clients)
        installation.reader, installation.schedulers = self.site.reader, schedulers
        found = (fault for check in checks for fault in check(installation))
        return [(f"{each.problem} / {each.fix}", each.is_warning) for each in found]

    def assertFinds(self, words, found, is_warning=False):
        self.assertEqual([is_warning], [warns for _text, warns in found], found)
        self.assertIn(words, found[0][0])


class OwnersTest(ToolsTestCase):
    def setUp(self):
        super().setUp()
        listed = [{"id": ALICE, "name": "physics"}, {"id": BOB, "name": "Life Sciences"}]
        self.patch(Projects, "_listed", listed)

    def give_a(self, value, key=KEY):
        self.site.world.aggregate_metadata["a"] = {key: value}

    def test_each_mistake_in_the_property_is_a_fault(self):
        for key, value, words in (
            (KEY, f"{ALICE},{'d' * 32}", f"the owner {'d' * 32}, and no project has that id"),
            (KEY, " ", "has an empty lifecycle:owners"),
            (KEY, f"{BOB}, physics", f"a project's name. In {KEY}, replace it with {ALICE}."),
            (KEY, "Life Sciences", f"replace it with {BOB}."),
            *(
                (key, ALICE, f"has {key}, which does nothing")
                for key in ("lifecycle:owner", "Lifecycle:Owners", "lifecyle_owners")
            ),
        ):
            self.give_a(value, key)
            self.assertFinds(words, self.doctor(owners.mistaken))

    def test_ids_in_any_spelling_and_other_tools_keys_are_none(self):
        for key, value in (KEY, f"{ALICE.upper()}; {BOB}"), ("owners", "x"), ("lifecycle", "x"):
            self.give_a(value, key)
            self.assertEqual([], self.doctor(owners.mistaken))

    def test_a_guests_on_demand_server_and_a_stock_scheduler_are_warnings(self):
        self.give_a(ALICE)
        self.site.server("a", "ondemand.2", ALICE)
        self.site.server("a", "spot.2", BOB)
        self.site.server("b", "ondemand.2", BOB)
        self.assertFinds("OwnersFilter", self.doctor(owners.mistaken, schedulers=()), True)
        stray = self.site.server("a", "ondemand.2", BOB)
        self.assertFinds(f"1 on-demand server ({stray.id})", self.doctor(owners.mistaken), True)

    def test_the_policy_has_the_owners_and_who_is_a_guest(self):
        self.give_a(ALICE)
        report = PolicyReport(self.site.reader)
        self.assertEqual([["a"], ["b"]], report.groups())
        for host, project, expected in (
            ("a", ALICE, {"owners": ALICE, "guest": False}),
            ("a", BOB, {"owners": ALICE, "guest": True}),
            ("b", BOB, {}),
        ):
            server = self.site.server(host, "spot.2", project)
            lines = report.on_server(self.site.watcher.clients.nova.server(server.id))
            shown = {line.term: line.value for line in lines if line.term in ("owners", "guest")}
            self.assertEqual(expected, shown)


class ReservationsTest(ToolsTestCase):
    def setUp(self):
        super().setUp()
        self.start = self.site.loop.time // 60 * 60 + 7200
        self.site.server("a")
        self.audit = self.site.reservation("course", self.start)
        self.change()

    def change(self, parameters=None, **fields):
        starts = daily_at(self.start)
        usual = {"flavor": "ondemand.8", "count": 2, "starts": starts, "seconds": 600}
        sound = {"state": "ONGOING", "auto_trigger": True, "force": True, "interval": "60"}
        sound |= {"scope": [], "status_message": None, "parameters": usual | (parameters or {})}
        self.site.watcher.update_audit(self.audit, **sound | fields)

    def found(self):
        return self.doctor(audits.not_working, reservations.not_kept)

    def metrics(self):
        rows = self.site.watcher.standing_audits()
        families = reservation_metrics(self.site.reader, rows, self.site.loop.time)
        return {s.name.split("_")[3]: s.value for each in families for s in each.samples}

    def test_a_sound_one(self):
        self.assertEqual([], self.found())
        self.assertEqual({"fault": 0, "start": self.start, "missing": 0}, self.metrics())
        self.assertFinds("HeadroomFilter", self.doctor(reservations.not_kept, schedulers=()), True)

    def test_each_fault_is_said_once(self):
        nowhere = [{"compute": [{"host_aggregates": [{"name": "gone"}]}]}]
        for words, parameters, fields in (
            ("no flavor has the name or id gone", {"flavor": "gone"}, {}),
            ("spot.8 is a spot flavor", {"flavor": "spot.8"}, {}),
            ("project: no project has the id", {"project": "d" * 32}, {}),
            ("gone", {}, {"scope": nowhere}),
            ("interval: a reservation needs a number of seconds", {}, {"interval": "* * * * *"}),
            ("is FAILED", {}, {"state": "FAILED"}),
        ):
            self.change(parameters, **fields, status_message=f"Nothing preempted: {words}")
            self.assertFinds(words, self.found())
            self.assertEqual({"fault": 1}, self.metrics())
        self.change(force=False)
        self.assertFinds("was created without --force", self.found())
        self.change(status_message="Nothing preempted: cannot read Nova")
        self.assertFinds("cannot read Nova", self.found())

    def test_one_that_cannot_be_met_says_what_is_missing(self):
        self.change({"count": 5}, status_message="Cannot be met at ...")
        self.assertFinds("no room for 3 of 5 servers of ondemand.8 (24 VCPU", self.found())
        self.assertEqual({"fault": 0, "start": self.start, "missing": 3}, self.metrics())

    def test_one_whose_hosts_cannot_be_read_has_no_figures(self):
        self.site.world.down.add("neutron")
        self.assertFinds("course cannot be checked: cannot read Neutron", self.found())
        self.assertEqual({"fault": 0}, self.metrics())

    def test_one_that_does_not_act_raises_no_alarm(self):
        for words, fields in (
            ("no room for 3", {"auto_trigger": False}),
            ("is suspended", {"state": "SUSPENDED"}),
            ("is CANCELLED", {"state": "CANCELLED"}),
        ):
            self.change({"count": 5}, **fields)
            self.assertFinds(words, self.found(), is_warning=True)
            self.assertEqual({}, self.metrics())

    def test_its_own_servers_raise_no_alarm_for_the_next_start_until_it_has_ended(self):
        self.start -= 3 * 3600
        self.change({"seconds": 7200})
        self.site.server("b", "ondemand.8", age=60)
        self.assertEqual([], self.found())
        self.assertEqual({"fault": 0, "start": self.start + 86400, "missing": 0}, self.metrics())
        self.change({"seconds": 3550})
        self.assertFinds("no room for 1 of 2", self.found())
