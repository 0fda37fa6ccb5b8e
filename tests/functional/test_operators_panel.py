"""The operators' panel, in a real browser, and the approval of a plan that it offers."""

import json
import re
import time
from unittest import mock

from tests.functional import base
from tests.functional.panels import A_TIME, AS_SHOWN, ODD_NAME, SUBMIT, PanelTestCase
from tests.functional.preempting import OLD, RACK, PreemptingTestCase
from tests.functional.scheduling import WITH_NOTICE
from tests.functional.test_moving import MOVABLE
from watcher_preemptible.clients import Clients
from watcher_preemptible.dashboard.plans import start_approved
from watcher_preemptible.records.pause import MARKER, begin_or_join_pause
from watcher_preemptible_sandbox import layout, ledger

PANEL = "/admin/preemption/"
DIALOG = ".modal-content"
LONG_FLAVOR = "spot_" + "x" * 46


class ApprovalTest(PreemptingTestCase):
    def test_a_plan_that_is_replaced_just_before_its_start_is_started_in_its_successor(self):
        (victim,) = self.old()
        pool = self.watcher.create_audit({"cpu_free_percentage": 100}, RACK, interval=10)
        approved = self.wait_for(lambda: self.watcher.plans(pool))[0]["uuid"]
        self.wait_for(lambda: self.victims(approved))
        clients = Clients(self.cloud.admin.session)
        call, starts = clients.watcher.call, []

        def call_with_a_late_first_start(method, path, *arguments, **options):
            if path.endswith("/start"):
                starts.append(path)
                if len(starts) == 1:
                    plan = path.split("/")[2]
                    self.wait_for(lambda: self.watcher.plan(plan)["state"] == "CANCELLED")
            return call(method, path, *arguments, **options)

        with mock.patch.object(clients.watcher, "call", call_with_a_late_first_start):
            start_approved(clients, approved)

        self.assertEqual(2, len(set(starts)))
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(starts[1].split("/")[2])["state"])
        self.assertDeleted(victim)


class OperatorsPanelTest(PanelTestCase):
    def test_a_day_and_a_night_on_call(self):
        self.browser = self.browser_of("admin")
        self.approve_a_plan()
        self.decline_and_skip()
        self.pause_with_a_colleague()
        self.create_a_pool()
        self.follow_a_boot()
        self.see_failures_and_a_move()
        self.see_owners_reservations_and_groups()
        self.do_without_the_ledger_and_watcher()
        self.be_refused_as_a_tenant()

    def open_tab(self, name):
        self.browser.open(f"{PANEL}?tab=preemption__{name}")

    def history_of(self, words):
        self.browser.open(f"{PANEL}?tab=preemption__history&q={words}")
        return self.browser.rows("#history")

    def approve_a_plan(self):
        browser = self.browser
        (first,) = self.old(name="render-farm-1", age=3 * OLD)
        (second,) = self.old(1, "spot.shelve", name=ODD_NAME, user="bob", age=2 * OLD)
        self.cloud.create_flavor(LONG_FLAVOR, 1, 2048, 20, layout.SPOT)
        (self.third,) = self.old(1, LONG_FLAVOR, name="w" * 60)
        kept = [self.cloud.boot(each, "compute-1") for each in ("spot.small", "ondemand.small")]
        browser.open(PANEL)
        browser.find("#boots", "No boot is waiting for room")
        browser.find("#plans", "No plan awaits approval")
        browser.find("#headroom", "The whole cloud")
        browser.find(".headroom-bar", "VCPU: 82.5% free")

        plan = self.create_a_template_and_an_audit()
        browser.open(PANEL)
        browser.click("#plans a[href*=action_plans]")
        browser.find("#content_body", "VCPU free: 12.5% to 62.5% (target 60%)")
        self.assertIn(plan, browser.driver.current_url)

        browser.open(PANEL)
        bar = browser.find(".headroom-bar", "VCPU: 12.5% free, target 60% not met, but within")
        self.assertIn("1 free 5 reclaimable now 1 reclaimable later 1 on-demand", bar.text)
        browser.find(".headroom-bar", "MEMORY_MB: 12.5% free, target 10% met")
        reason = "frees 2 VCPU towards 60% free"
        victims = [
            ["render-farm-1", "alice", "spot.medium", "compute-1", "delete", reason],
            [AS_SHOWN, "bob", "spot.shelve", "compute-1", "shelve", reason],
        ]
        self.assertEqual(victims, [list(row.values()) for row in browser.rows("#plans")])

        browser.click("#plans a", "Start Plan")
        browser.click(".modal a", "Cancel")
        browser.click("#plans a", "Start Plan")
        browser.find(".modal", "cannot be brought back")
        browser.find("#counts", "deletes 1, shelves 1 and spares 0")
        self.assertEqual(victims, [list(row.values()) for row in browser.rows(".modal")])
        self.assertEqual("RECOMMENDED", self.watcher.plan(plan)["state"])
        self.assertUntouched(first, second)
        browser.click(SUBMIT)
        browser.find_message("The plan has started")
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])
        self.assertDeleted(first)
        self.assertShelved(second)
        self.assertUntouched(self.third, *kept)

        browser.open(PANEL)
        browser.find("#headroom", "Audit headroom: aggregate rack-1")
        browser.find(".headroom-bar", "62.5% free, target 60% met")
        browser.leave_by(".nav-tabs a", "History")
        self.assertEqual(2, len(browser.rows("#history")))
        browser.search("BOB shelve")
        (row,) = browser.rows("#history")
        self.assertShows(row, server=re.escape(AS_SHOWN), outcome="^preempted$", why=reason)
        self.assertEqual(f"a one-shot audit\nplan {plan[:8]}", row["For"])
        self.assertEqual([], browser.all("#history b"))

    def create_a_template_and_an_audit(self):
        browser = self.browser
        browser.open("/admin/audit_templates/")
        browser.click("a", "Create Template")
        browser.fill(name="rack-1", goal="Workload Optimization", strategy="Workload Preemption")
        browser.fill(scope=json.dumps([{"compute": RACK}]))
        browser.click(SUBMIT)
        browser.find("td", "rack-1")

        browser.open("/admin/audits/")
        browser.click("a", "Create Audit")
        parameters = json.dumps({"cpu_free_percentage": 60, "ram_free_percentage": 10})
        browser.fill(audit_template="rack-1", audit_name="headroom", audit_type="ONESHOT")
        browser.fill(parameters=parameters)
        browser.find("#parameters-list", "cpu_free_percentage")
        browser.click(SUBMIT)
        browser.find("td", "headroom")
        (plan,) = self.watcher.plans(self.watcher.wait_for_audit("headroom")["uuid"])
        return plan["uuid"]

    def decline_and_skip(self):
        browser = self.browser
        plan = self.plan_for(cpu_free_percentage=100)
        browser.open(PANEL)
        browser.find(".headroom-bar", "target 100% not met, and out of reach")
        self.assertFits()
        browser.click("#plans a", "Start Plan")
        browser.find(DIALOG, LONG_FLAVOR[:5])
        self.assertFits(DIALOG, "long-names")
        browser.click(".modal a", "Cancel")
        browser.click("#plans a", "Decline")
        browser.find(DIALOG, "These servers stay")
        browser.click(SUBMIT)
        browser.find("#plans", "No plan awaits approval")
        self.assertEqual("CANCELLED", self.watcher.plan(plan)["state"])
        (row,) = self.history_of("declined")
        self.assertShows(row, server="^w{60}", outcome="^declined: its plan was cancelled")
        self.assertFits()

        plan = self.plan_for(cpu_free_percentage=100)
        browser.open(PANEL)
        skip = [{"op": "replace", "path": "/state", "value": "SKIPPED"}]
        self.watcher.api.patch(f"/actions/{self.actions(plan)[self.third]['uuid']}", skip)
        browser.click("#plans a", "Start Plan")
        browser.find(DIALOG, "No server is left in it")
        cancel = [{"op": "replace", "path": "/state", "value": "CANCELLED"}]
        self.watcher.api.patch(f"/action_plans/{plan}", cancel)
        browser.click(SUBMIT)
        browser.find_message("it is CANCELLED, and no longer awaits approval")

    def pause_with_a_colleague(self):
        browser, watcher = self.browser, Clients(self.cloud.admin.session).watcher
        pool = self.approve_across_a_cycle()
        browser.click("#pause a", "Pause")
        browser.fill(reason=ODD_NAME)
        browser.click(SUBMIT)
        browser.find_message("Spared 1 victim. Past saving: none.")
        self.assertIn(AS_SHOWN, browser.find("#pause", "by admin since").text)
        self.assertEqual({}, self.cloud.server(self.third)["metadata"])
        self.watcher.update_audit(pool, state="CANCELLED", name="retired:rack")

        # Her pause comes while the dialog is open.
        browser.click("#pause a", "Unpause")
        browser.find(DIALOG, AS_SHOWN)
        stale = browser.find(".modal form").get_dom_attribute("action")
        begin_or_join_pause(watcher, "carol", "the storage is failing")
        browser.click(SUBMIT)
        browser.find_message("The pause was not ended: the pause has changed meanwhile")
        self.assertRegex(browser.text("#pause"), "(?s)by admin since .*by carol .*the storage is")
        self.assertFits(picture="paused")

        # The template warns, and whoever archives it in Watcher's own screen leaves a trace.
        description = watcher.call("GET", f"/audit_templates/{MARKER}")["description"]
        self.assertIn("Archiving this ends the pause.", description)
        browser.open("/admin/audit_templates/")
        browser.click(f"tr[data-display='{MARKER}'] .dropdown-toggle")
        browser.click(f"tr[data-display='{MARKER}'] button", "Archive")
        browser.leave_by(".modal-footer .btn", "Archive")
        browser.open(PANEL)
        self.assertRegex(browser.text("#pause"), f"not paused. The last pause ended at {A_TIME}")

        # This time she is first, while the page still offers Pause.
        browser.click("#pause a", "Pause")
        browser.fill(reason="my reason")
        begin_or_join_pause(watcher, "carol", "her reason")
        browser.click(SUBMIT)
        browser.find_message("carol had paused preemption already. Your reason now stands too.")
        browser.open(stale)
        browser.find(".spot-dialog", "the pause has changed meanwhile")
        self.assertEqual([], browser.all("form input[type=submit]"))

        browser.open(PANEL)
        browser.click("#pause a", "Unpause")
        self.assertRegex(browser.find(DIALOG, "my reason").text, "by carol .*: her reason")
        self.assertNotIn("storage", browser.text(DIALOG))
        self.assertFits(DIALOG)
        browser.click(SUBMIT)
        browser.find_message("The pause has ended")
        names = [each["name"] for each in watcher.each("audit_templates")]
        self.assertEqual([], [name for name in names if name.startswith(MARKER)])

    def approve_across_a_cycle(self):
        """Leave a pool's victim under notice, and the browser on its plan. Return the pool."""
        browser = self.browser
        parameters = {"cpu_free_percentage": 70, "notice_seconds": 290, "max_instance_age": 10**6}
        pool = self.watcher.create_audit(parameters, RACK, interval=5, name="preemptible:rack")
        self.wait_for(lambda: self.watcher.plans(pool))
        browser.open(PANEL)
        browser.find("#headroom", "Pool rack: aggregate rack-1")
        browser.click("#plans a", "Start Plan")
        browser.find("#counts", "deletes 1, shelves 0 and spares 0")
        seen = len(self.watcher.plans(pool))
        self.wait_for(lambda: len(self.watcher.plans(pool)) > seen, "the plan to be replaced")
        browser.click(SUBMIT)
        browser.find_message("The plan has started")
        self.wait_for(lambda: self.under_notice([self.third]), "its notice")
        late = self.watcher.create_audit({"drain_hosts": "gpu-1"}, name="late")
        self.watcher.wait_for_audit(late)

        self.open_tab("pools")
        audits = {row["Audit"]: row for row in browser.rows("#audits")}
        self.assertShows(audits["rack"], targets="lifetime of 1000000 s", says="Watcher holds it")
        self.assertShows(audits["late"], targets="^drain gpu-1$", says="while another plan runs")

        browser.open(PANEL)
        browser.find(".headroom-bar", "62.5% free, target 70% not met until the victims have left")
        (row,) = browser.rows("#running")
        self.assertShows(row, outcome=rf"^under notice until {A_TIME} \(in \d+ s\)$")
        self.assertFits()
        return pool

    def create_a_pool(self):
        browser = self.browser
        self.open_tab("pools")
        browser.click("a", "Create Pool")
        browser.fill(name="general", aggregates="rack-1, rack-l", excluded_projects="bob")
        browser.fill(parameters="resource_free_percentage: {VCPUS: 20}")
        browser.click(SUBMIT)
        browser.find(".modal .has-error", "VCPUS")
        browser.find("#id_parameters").clear()
        browser.fill(parameters="cpu_free_percentage: 70%\nnotice_seconds: 2m")
        browser.click(SUBMIT)
        browser.find(".modal .has-error", "Nova has no aggregate named rack-l")
        browser.find("#id_aggregates").clear()
        browser.fill(aggregates="rack-1")
        browser.click(SUBMIT)
        browser.find("#preview", "general: create: workload_preemption, mode watch, every 60 s")

        # What is changed after the preview is previewed again.
        browser.driver.execute_script("$('#id_mode').val('act').change()")
        browser.find("#id_parameters").clear()
        browser.fill(parameters="cpu_free_percentage: 5%\nnotice_seconds: 2m")
        browser.click(SUBMIT)
        browser.find("#preview", "Pool general would preempt 0 of its 2 spot servers now")
        self.assertFits(DIALOG, "pool")
        audit_file = self.directory / "audits.yaml"
        audit_file.write_text(browser.text("#preview pre"))
        self.assertEqual([], [a for a in self.audits("CONTINUOUS") if "general" in a["name"]])
        browser.click(SUBMIT)
        browser.find_message("The pool general is created")
        self.assertIn("general", [row["Audit"] for row in browser.rows("#audits")])
        applied = self.openstack("preemptible", "audit", "apply", "--dry-run", str(audit_file))[0]
        self.assertIn("general: unchanged", applied)

        browser.click("a", "Create Pool")
        browser.fill(name="general")
        browser.click(SUBMIT)
        browser.find(".modal .has-error", "general exists already")
        self.watcher.update_audit("preemptible:general", state="CANCELLED", name="retired:general")

        # Watcher's own form takes anything.
        broken = self.watcher.create_pool("by-hand", RACK, resource_free_percentage={"VCPUS": 20})
        self.open_tab("pools")
        (row,) = (each for each in browser.rows("#audits") if each["Audit"] == "by-hand")
        self.assertShows(row, kind="^pool, broken$", says="nobody is preempted on its hosts.*VCPUS")
        self.assertFits()
        browser.open(PANEL)
        browser.find("#headroom", "nobody is preempted on its hosts")
        self.watcher.update_audit(broken, state="CANCELLED", name="retired:by-hand")

    def follow_a_boot(self):
        browser = self.browser
        self.cloud.create_flavor(
            "spot.warned", 8, 16384, 40, {**WITH_NOTICE, "lifecycle:preempt_notice": "280"}
        )
        (victim,) = self.old(1, "spot.warned", "compute-2", name="training-7", user="bob")
        self.cloud.create_aggregate("rack-2", "compute-2")
        pool = self.keep_headroom("night", [{"host_aggregates": [{"name": "rack-2"}]}])
        together = {"group": self.cloud.create_group("affinity"), "wait": False}
        first = self.cloud.boot("ondemand.large", "compute-2", name="database", **together)
        self.wait_for(lambda: self.under_notice([victim]), "a notice")
        browser.open(PANEL)
        # One needs no victim of its own, and one waits for its group. Both come without a reload.
        second = self.cloud.boot("ondemand.medium", "compute-2", name="cache", wait=False)
        third = self.cloud.boot("ondemand.small", "compute-2", name="replica", **together)
        rows = browser.wait_for_rows(
            "#boots", lambda rows: len(rows) == 3 and "no victim" in str(rows)
        )
        cache, database, replica = sorted(rows, key=lambda row: row["Server"])
        self.assertShows(database, server="^database$", project="^alice$", flavor="ondemand.large")
        self.assertShows(database, since=A_TIME, until=rf"{A_TIME} \(in \d+ (s|min)\)")
        self.assertShows(database, waits_for="^1 spot server to leave compute-2$")
        self.assertShows(cache, server="^cache$", until=A_TIME, waits_for="no victim")
        self.assertShows(replica, since=A_TIME, until="not known yet", waits_for="no plan for it")
        browser.find("#running", "Plan for database of alice")
        self.assertFits(picture="panel")

        for server in second, third:
            self.cloud.users["alice"].nova.delete(f"/servers/{server}")
        browser.click("#running a", "Stop")
        browser.find(DIALOG, "The boot that waits for this room fails.")
        self.assertFits(DIALOG)
        browser.click(SUBMIT)
        browser.find_message("The plan is stopped. Spared 1 victim. Past saving: none.")
        self.assertEqual([], self.under_notice([victim]))
        self.assertIn("was cancelled", self.fault(first))
        self.assertUntouched(victim)
        browser.leave_by(".nav-tabs a", "Refused Boots")
        browser.search("database")
        (row,) = browser.rows("#refused")
        self.assertShows(row, project="^alice$", flavor="on-demand", why="was cancelled")
        self.assertFits(picture="refused")

        served = self.cloud.boot("ondemand.large", "compute-2", name="web-1", wait=False)
        self.wait_for(lambda: self.under_notice([victim]), "another notice")
        ready = {"metadata": {"lifecycle:preempt_ready": "true"}}
        self.cloud.users["bob"].nova.post(f"/servers/{victim}/metadata", ready)
        self.cloud.wait_for_status(served, "ACTIVE")
        self.watcher.update_audit(pool, state="CANCELLED", name="retired:night")
        preempted, spared = self.history_of("training-7")
        self.assertShows(spared, outcome="^spared: .*cancelled", project="^bob$")
        self.assertRegex(spared["For"], "^database of alice\nplan ")
        self.assertRegex(preempted["For"], "^web-1 of alice\nplan ")
        self.assertFits(picture="history")
        self.assertEqual([preempted], self.history_of("web-1"))
        owner, plan = self.cloud.users["alice"].project_id, preempted["For"].split()[-1]
        for text, on_its_page in ("web-1", served), ("alice", owner), ("plan", plan):
            self.history_of("web-1")
            browser.leave_by("#history td:last-child a", text)
            browser.find("#content_body", on_its_page)

    def see_failures_and_a_move(self):
        browser = self.browser
        (server,) = self.old(1, "spot.small", "compute-2", name="stubborn")
        self.cloud.set_faults(server, destroy_fails=True)
        self.preempt([], drain_hosts="compute-2")
        audit = self.keep([{"host_aggregates": [{"name": "rack-l"}]}], 3600, cpu_free_percentage=5)
        self.wait_for(lambda: self.message(audit))
        browser.open(PANEL)
        (row,) = browser.rows("#failed")
        self.assertShows(row, server="^stubborn$", outcome="^failed: .*Nova failed to delete")
        browser.find("#headroom", "rack-l, which does not exist")
        self.open_tab("pools")
        browser.find("#audits", "has a scope that cannot be resolved")
        self.watcher.update_audit(audit, state="CANCELLED", name="retired:misspelt")

        self.cloud.create_flavor("spot.movable", extra_specs=MOVABLE)
        server = self.cloud.boot("spot.movable", "compute-3", name="nomad")
        zone = [{"availability_zones": [{"name": "zone-b"}]}]
        plan = self.plan_for(zone, drain_hosts="compute-3")
        browser.open(PANEL)
        browser.click("#plans a", "Start Plan")
        browser.find("#counts", "moves 1, deletes 0")
        browser.click(SUBMIT)
        self.wait_for(lambda: self.watcher.plan(plan)["state"] == "SUCCEEDED", "the move")
        (row,) = self.history_of("nomad")
        self.assertShows(row, host="compute-3", action=f"to {self.host(server)}", outcome="^moved$")
        self.cloud.users["alice"].nova.delete(f"/servers/{server}")

    def see_owners_reservations_and_groups(self):
        browser = self.browser
        together = {**layout.SPOT, "lifecycle:preempt_group": "together"}
        self.cloud.create_flavor("spot.job", 4, 4096, 20, together)
        group = self.cloud.create_group("soft-affinity")
        for name in ("rank-0", "rank-1"):
            self.old(1, "spot.job", "compute-3", name=name, group=group)
        self.cloud.give_hosts("bob", "compute-4")
        self.cloud.give_hosts("alice", "gpu-1", owners="physics/<i>")
        scope = self.just("compute-3")
        self.watcher.create_pool("course", scope)
        self.cloud.create_flavor("ondemand.lab", 4, 4096, 20, {})
        began = time.gmtime(time.time() - 600)
        self.watcher.create_reservation(
            "lab",
            scope,
            3600,
            False,
            flavor="ondemand.lab",
            count=1,
            starts=f"{began.tm_min} {began.tm_hour} * * *",
            seconds=3600,
        )
        self.watcher.create_reservation(
            "typo", scope, 3600, flavor="ondemand.hugh", count=1, starts="0 9 * * 1", seconds=60
        )
        self.open_tab("pools")
        lab, typo = sorted(browser.rows("#reservations"), key=lambda row: row["Reservation"])
        self.assertShows(lab, state="^watches$", room="^1 server of ondemand.lab, at .* \\(UTC\\)$")
        self.assertShows(lab, when=f"^now, until {A_TIME}\nnext from {A_TIME}")
        self.assertShows(typo, state="^broken$", says="keeps no room: .*ondemand.hugh")
        owners = {row["Hosts"]: row["Owners"] for row in browser.rows("#owners")}
        self.assertEqual({"compute-4": "bob", "gpu-1": "physics/<i>"}, owners)
        self.assertFits(picture="pools")

        ledger.catch_up(self.cloud.admin)
        browser.leave_by(".nav-tabs a", "Groups")
        (row,) = browser.rows("#groups")
        self.assertShows(row, project="^alice$", rule="together", members="^rank-0, rank-1$")
        self.assertFits()

        browser.open(PANEL)
        browser.click("#plans a", "Start Plan")
        browser.find("#counts", "deletes 2, shelves 0 and spares 0")
        browser.find(DIALOG, f"Its group {group[:8]} goes as one.")
        browser.photograph("start")
        browser.click(SUBMIT)
        browser.find_message("The plan has started")
        self.wait_for(lambda: len(self.history_of("reservation+lab+preempted")) == 2, "its victims")

    def do_without_the_ledger_and_watcher(self):
        browser = self.browser
        self.sandbox.kill("preemptible")
        preempted, _spared = self.history_of("training-7")
        self.assertRegex(preempted["For"], "^web-1 of alice")
        browser.find("#content .alert", "This is what Watcher still has")
        self.open_tab("refused")
        browser.find("#content .alert", "the ledger does not answer")

        self.openstack("preemptible", "pause")
        browser.open(PANEL)
        browser.find("#boots", "No boot is waiting")
        self.sandbox.stall("watcher")
        self.addCleanup(self.sandbox.resume, "watcher")
        browser.find("#pause", "It is unknown whether preemption is paused")
        self.assertEqual([], browser.all("#pause a") + browser.all("#boots"))
        self.assertFits()
        self.sandbox.resume("watcher")
        browser.find("#pause", "Preemption is paused")

    def be_refused_as_a_tenant(self):
        browser = self.browser_of("alice")
        for path in ("", "?tab=preemption__groups", "headroom/", "pause/", "pool/"):
            browser.open(PANEL + path)
            browser.find("body", "not authorized")


@base.only_with_all
@base.needs_full
class FullOperatorsPanelTest(OperatorsPanelTest):
    """The same on MariaDB and RabbitMQ, with two cells."""
