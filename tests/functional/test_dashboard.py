"""Horizon's panels, in a real browser, and the approval of a plan that they offer."""

import importlib.util
import json
import shutil
from unittest import mock

import testtools

from tests.functional.preempting import OLD, RACK, PreemptingTestCase
from tests.functional.scheduling import WITH_NOTICE
from tests.functional.test_moving import MOVABLE
from watcher_preemptible.clients import Clients
from watcher_preemptible.dashboard.plans import start_approved
from watcher_preemptible_sandbox import layout, ledger
from watcher_preemptible_sandbox.driver import HOST

PANEL = "/admin/preemption/"
# Markup, and an expression for AngularJS, which Horizon defuses by changing its brackets.
ODD_NAME, AS_SHOWN = "<b>web</b> {$ 6*7 $}", "<b>web</b> {% 6*7 %}"
LONG_NAME = "<img src=x onerror=alert(1)>" + "w" * 60
SUBMIT = ".modal input[type=submit]"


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


@testtools.skipUnless(
    all(map(importlib.util.find_spec, ("watcher_dashboard", "selenium")))
    and shutil.which("chromedriver"),
    "needs the extra dashboard, and Chromium",
)
class DashboardTest(PreemptingTestCase):
    """One visit, since each test would start Horizon and compile its style sheets anew."""

    def test_an_operator_goes_from_a_template_to_preempted_servers(self):
        self.sandbox.start("horizon")
        (first,) = self.old(name="render-farm-1", age=3 * OLD)
        (second,) = self.old(1, "spot.shelve", name=ODD_NAME, user="bob", age=2 * OLD)
        (third,) = self.old(1, "spot.small")
        kept = [third, self.cloud.boot("spot.small", "compute-1")]
        kept.append(self.cloud.boot("ondemand.small", "compute-1"))
        self.browser = self.browser_of("admin")

        self.see_the_empty_panel()
        plan = self.create_a_template_and_an_audit()
        self.read_the_stock_plan_page(plan)
        self.read_the_panel()
        self.assertUntouched(first, second)
        self.start_the_plan(plan)
        self.assertDeleted(first)
        self.assertShelved(second)
        self.see_the_preemptions()
        self.skip_a_victim_and_be_refused_a_cancelled_plan()
        self.approve_across_a_cycle_and_pause_its_notice(third)
        self.decline_a_plan()
        self.see_a_failed_read()
        self.see_a_failed_delete()
        self.approve_a_move()
        self.be_refused_as_a_tenant()
        self.see_the_spot_panel_as_a_member(first)
        self.assertUntouched(*kept)

    def browser_of(self, user):
        from tests.functional.browser import Browser

        settings = self.sandbox.settings
        return self.useFixture(Browser(settings.url("horizon"), user, settings.password))

    def see_the_empty_panel(self):
        self.browser.open(PANEL)
        self.browser.find("#plans", "No plan awaits approval")
        self.browser.find("#headroom", "The whole cloud")
        self.browser.find(".headroom-bar", "VCPU: 82.5% free")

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

    def read_the_stock_plan_page(self, plan):
        self.browser.open(PANEL)
        self.browser.click("#plans a[href*=action_plans]")
        self.browser.find("#content_body", "VCPU free: 12.5% to 62.5% (target 60%)")
        self.assertIn(plan, self.browser.driver.current_url)

    def read_the_panel(self):
        browser = self.browser
        browser.open(PANEL)
        bar = browser.find(".headroom-bar", "VCPU: 12.5% free, target 60% within reach")
        self.assertIn("1 free 5 reclaimable now 1 reclaimable later 1 on-demand", bar.text)
        browser.find(".headroom-bar", "MEMORY_MB: 12.5% free, target 10% met")
        reason = "frees 2 VCPU towards 60% free"
        self.victims_shown = [
            ["render-farm-1", "alice", "spot.medium", "compute-1", "delete", reason],
            [AS_SHOWN, "bob", "spot.shelve", "compute-1", "shelve", reason],
        ]
        self.assertEqual(self.victims_shown, browser.rows("#plans"))
        browser.photograph("panel")

    def start_the_plan(self, plan):
        browser = self.browser
        browser.click("#plans a", "Start Plan")
        browser.click(".modal a", "Cancel")
        browser.click("#plans a", "Start Plan")
        browser.find(".modal", "cannot be brought back")
        browser.find("#counts", "deletes 1, shelves 1 and spares 0")
        self.assertEqual(self.victims_shown, browser.rows(".modal"))
        browser.photograph("start")
        self.assertEqual("RECOMMENDED", self.watcher.plan(plan)["state"])
        browser.click(SUBMIT)
        browser.find("#plans", "No plan awaits approval")
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])

    def see_the_preemptions(self):
        self.browser.open(PANEL)
        shown = [row[1:] for row in self.browser.rows("#recent")]
        self.assertCountEqual(self.victims_shown, shown)
        self.browser.find("#headroom", "Audit headroom: aggregate rack-1")
        self.browser.find(".headroom-bar", "62.5% free, target 60% met")

    def skip_a_victim_and_be_refused_a_cancelled_plan(self):
        browser = self.browser
        plan = self.plan_for(cpu_free_percentage=100)
        browser.open(PANEL)
        browser.find(".headroom-bar", "target 100% out of reach")
        self.assertEqual(1, len(browser.rows("#plans")))
        (action,) = self.actions(plan).values()
        skip = [{"op": "replace", "path": "/state", "value": "SKIPPED"}]
        self.watcher.api.patch(f"/actions/{action['uuid']}", skip)
        browser.click("#plans a", "Start Plan")
        browser.find(SUBMIT)
        self.assertEqual([], browser.rows(".modal"))
        cancel = [{"op": "replace", "path": "/state", "value": "CANCELLED"}]
        self.watcher.api.patch(f"/action_plans/{plan}", cancel)
        browser.click(SUBMIT)
        browser.find_message("it is CANCELLED, and no longer awaits approval")

    def approve_across_a_cycle_and_pause_its_notice(self, victim):
        browser = self.browser
        parameters = {"cpu_free_percentage": 75, "notice_seconds": 600, "max_instance_age": 10**6}
        pool = self.watcher.create_audit(parameters, RACK, interval=5, name="preemptible:rack")
        self.wait_for(lambda: self.watcher.plans(pool))
        self.open_until("#plans a", "Start Plan")
        browser.find("#headroom", "Pool rack: aggregate rack-1")
        browser.click("#plans a", "Start Plan")
        browser.find("#counts", "deletes 1, shelves 0 and spares 0")
        seen = len(self.watcher.plans(pool))
        self.wait_for(lambda: len(self.watcher.plans(pool)) > seen, "the plan to be replaced")
        browser.click(SUBMIT)
        browser.find_message("The plan has started")
        self.wait_for(lambda: self.cloud.server(victim)["metadata"], "its notice")
        self.watcher.wait_for_audit(
            self.watcher.create_audit({"drain_hosts": "gpu-1"}, name="late")
        )

        browser.open(PANEL)
        left = browser.find("#running [data-seconds-left]")
        first = int(left.text)
        self.assertTrue(400 < first <= 602, first)
        self.wait_for(lambda: int(left.text) < first, "the time to run")
        audits = {row[0]: row[1:] for row in browser.rows("#audits")}
        self.assertIn("a lifetime of 1000000 s", audits["rack"][3])
        self.assertIn("Watcher holds it while plan", audits["rack"][4])
        self.assertEqual("drain gpu-1", audits["late"][3])
        self.assertIn("not forced while another plan runs", audits["late"][4])
        for width in (390, 800, 1280):
            self.assertEqual([], browser.too_wide_at(width, "#content_body"), width)
            browser.photograph(f"running-{width}")

        browser.click("#pause a", "Pause")
        browser.fill(reason=ODD_NAME)
        browser.click(SUBMIT)
        browser.find_message("Spared 1 victim. Past saving: none.")
        self.assertIn(AS_SHOWN, browser.find("#pause", "paused by admin").text)
        self.assertEqual({}, self.cloud.server(victim)["metadata"])
        self.watcher.update_audit(pool, state="CANCELLED")
        browser.click("#pause a", "Unpause")
        browser.click(SUBMIT)
        browser.find_message("The pause has ended")
        self.assertEqual([], browser.all("#pause.alert"))

    def open_until(self, selector, text):
        """A cycle leaves no plan for a moment."""

        def shown():
            self.browser.open(PANEL)
            return any(text in each.text for each in self.browser.all(selector))

        self.wait_for(shown, text)

    def decline_a_plan(self):
        plan = self.plan_for(cpu_free_percentage=100)
        self.browser.open(PANEL)
        self.browser.click("#plans a", "Decline")
        self.browser.click(SUBMIT)
        self.browser.find("#plans", "No plan awaits approval")
        self.assertEqual("CANCELLED", self.watcher.plan(plan)["state"])

    def see_a_failed_delete(self):
        (server,) = self.old(1, "spot.small", "compute-2", name="stubborn")
        self.cloud.set_faults(server, destroy_fails=True)
        self.preempt([], drain_hosts="compute-2")
        self.browser.open(PANEL)
        (row,) = self.browser.rows("#failed")
        self.assertEqual("stubborn", row[0])
        self.assertRegex(row[-1], "^failed: .*Nova failed to delete the server")
        self.assertNotIn("stubborn", self.browser.find("#recent").text)

    def approve_a_move(self):
        self.cloud.create_flavor("spot.movable", extra_specs=MOVABLE)
        server = self.cloud.boot("spot.movable", "compute-3", name="nomad")
        plan = self.plan_for(
            [{"availability_zones": [{"name": "zone-b"}]}], drain_hosts="compute-3"
        )
        self.browser.open(PANEL)
        self.browser.click("#plans a", "Start Plan")
        self.browser.find("#counts", "moves 1, deletes 0")
        self.browser.click(SUBMIT)
        self.wait_for(lambda: self.watcher.plan(plan)["state"] == "SUCCEEDED", "the move")
        self.browser.open(PANEL)
        (row,) = self.browser.rows("#moves")
        action = f"migrate to {self.cloud.server(server)[HOST]}"
        self.assertEqual(["nomad", "compute-3", action, "moved"], [row[1], *row[-3:]])
        self.assertNotIn("nomad", self.browser.find("#recent").text)

    def see_a_failed_read(self):
        audit = self.keep([{"host_aggregates": [{"name": "rack-l"}]}], 3600, cpu_free_percentage=5)
        self.wait_for(lambda: self.message(audit))
        self.browser.open(PANEL)
        self.browser.find("#headroom", "rack-l, which does not exist")
        self.browser.find("#audits", "Nothing preempted: the audit's scope names the aggregate")
        self.watcher.update_audit(audit, state="CANCELLED")

    def be_refused_as_a_tenant(self):
        browser = self.browser_of("alice")
        for path in (PANEL, f"{PANEL}headroom/", f"{PANEL}pause/"):
            browser.open(path)
            browser.find("body", "not authorized")

    def see_the_spot_panel_as_a_member(self, deleted):
        browser = self.browser_of("bob")
        self.cloud.create_flavor("spot.warned", 4, 8192, 40, WITH_NOTICE)
        together = {**layout.SPOT, "lifecycle:preempt_group": "together"}
        self.cloud.create_flavor("spot.job", extra_specs=together)
        body = {"server_group": {"name": "training", "policy": "soft-affinity"}}
        group = self.cloud.users["bob"].nova.post("/os-server-groups", body)["server_group"]["id"]
        for name, rank in ("analysis", "10"), ("analysis-2", "high"):
            ranked = {"lifecycle:preempt_rank": rank}
            self.cloud.boot(
                "spot.job", "compute-4", name=name, user="bob", group=group, metadata=ranked
            )
        (odd,) = self.old(1, "spot.warned", "compute-3", name=LONG_NAME, user="bob")
        self.watcher.start_plan(self.plan_for([], drain_hosts=["compute-3"]))

        def is_shown_under_notice():
            ledger.catch_up(self.cloud.admin)
            servers = self.cloud.users["bob"].preemptible.get("/servers")["servers"]
            return any(each["notice"] for each in servers)

        self.wait_for(is_shown_under_notice)

        browser.open("/project/key_pairs/")
        browser.click("#sidebar a", "Spot Instances")
        left = int(browser.find("#servers [data-seconds-left]").text)
        warned, shelved, young, misranked = browser.rows("#servers")
        self.assertEqual([LONG_NAME, AS_SHOWN, "analysis"], [warned[0], shelved[0], young[0]])
        self.assertRegex(warned[-1], r"Will be deleted in \d+ s: its host had to be emptied")
        self.assertIn("does not come back by itself. Unshelve it or delete it", shelved[-1])
        self.assertIn("Safe until 20", young[-1])
        self.assertEqual("deleted, minimum age 1 h, notice 2 min", warned[3])
        self.assertIn("members of a group go together, rank 10, group training", young[3])
        self.assertIn("It goes together with 1 other server of its group.", young[-1])
        self.assertIn("is no number, and is ignored", misranked[-1])
        self.wait_for(lambda: int(browser.find("#servers [data-seconds-left]").text) < left <= 121)
        self.assertIn(
            [AS_SHOWN, "spot.shelve", "preempted (shelve)"],
            [row[1:4] for row in browser.rows("#events")],
        )
        self.assertIn(["0.016 EUR", "yes"], [row[3::2] for row in browser.rows("#flavors")])
        self.assertIn(["spot:servers", "4", "none"], browser.rows("#quotas"))
        self.assertEqual([], browser.all("#content_body b, #content_body img"))
        for secret in ("compute-", "spot.private", deleted):
            self.assertNotIn(secret, browser.find("#content_body").get_attribute("outerHTML"))
        self.assertEqual([], browser.too_wide_at(390, "#content_body"))
        self.cloud.users["bob"].nova.put(f"/servers/{odd}", {"server": {"name": "encoder"}})
        self.wait_for(
            lambda: browser.open("/project/spot/") or browser.rows("#servers")[0][0] == "encoder"
        )
        self.assertEqual([], browser.too_wide_at(1280, "#content_body"))
        browser.photograph("spot")

        self.sandbox.kill("preemptible")
        browser.open("/project/spot/")
        browser.find(".alert", "cannot read the spot API")
        self.assertNotIn("no spot server", browser.find("#content_body").text)
