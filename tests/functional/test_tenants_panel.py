"""The tenants' panel, in a real browser."""

import re
import time

from tests.functional import base
from tests.functional.panels import A_TIME, AS_SHOWN, ODD_NAME, SUBMIT, PanelTestCase
from tests.functional.pooled import DAY, NOTICE_KEY
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible_sandbox import layout, ledger

PANEL = "/project/spot/"
LONG_NAME = "<img src=x onerror=alert(1)>" + "w" * 60
PAGE = 20


class TenantsPanelTest(PanelTestCase):
    many = PAGE + 2

    def test_a_tenant_follows_a_notice_and_ranks_a_server(self):
        self.browser = self.browser_of("bob")
        self.fill_the_project()
        self.read_the_servers()
        self.count_down()
        self.see_the_notice_withdrawn()
        self.set_a_rank()
        self.read_the_other_tabs()
        self.page_through_many_servers()
        self.do_without_the_api()

    def fill_the_project(self):
        cloud = self.cloud
        (self.of_alice,) = self.old()
        (self.shelved,) = self.old(1, "spot.shelve", name=ODD_NAME, user="bob")
        self.preempt(cpu_free_percentage=100)
        self.watcher.create_pool(max_instance_age=7 * DAY)
        cloud.create_flavor(
            "spot.warned", 4, 8192, 40, {**layout.SPOT, "lifecycle:preempt_notice": "280"}
        )
        together = {**layout.SPOT, "lifecycle:preempt_group": "together"}
        cloud.create_flavor("spot.job", extra_specs=together)
        body = {"server_group": {"name": "training", "policy": "soft-affinity"}}
        group = cloud.users["bob"].nova.post("/os-server-groups", body)["server_group"]["id"]
        for name, rank in ("analysis", "10"), ("analysis-2", "high"):
            ranked = {"lifecycle:preempt_rank": rank}
            cloud.boot("spot.job", "compute-4", name=name, user="bob", group=group, metadata=ranked)
        (self.old_one,) = self.old(1, "spot.warned", "compute-2", name="render", user="bob")
        (self.warned,) = self.old(1, "spot.warned", "compute-3", name=LONG_NAME, user="bob")
        self.plan = self.plan_for([], drain_hosts=["compute-3"])
        self.watcher.start_plan(self.plan)
        self.wait_for(lambda: self.under_notice([self.warned]), "its notice")
        ledger.catch_up(cloud.admin)

    def read_the_servers(self):
        browser = self.browser
        browser.open("/project/key_pairs/")
        browser.leave_by("#sidebar a", "Spot Instances")
        rows = browser.wait_for_rows("#servers", lambda rows: "Will be" in rows[0]["Outlook"])
        warned, shelved, young, misranked, old = rows
        self.assertEqual([LONG_NAME, AS_SHOWN], [warned["Server"], shelved["Server"]])
        self.assertShows(warned, status="^Active$")
        self.assertShows(warned, outlook=rf"^Will be deleted at {A_TIME} \(in \d+ s\), because its")
        terms = "deleted when preempted, minimum age 1 h, notice 280 s, maximum age 7 days"
        self.assertEqual(terms, warned["Terms"])
        self.assertShows(shelved, status="^Shelved offloaded$", outlook="Unshelve it or delete it")
        self.assertShows(young, terms="members of a group go together, rank 10, group training")
        self.assertShows(young, outlook=f"^Safe until {A_TIME}.\nIt reaches its maximum age at 20")
        self.assertShows(young, outlook="It goes together with 1 other server of its group.")
        self.assertShows(misranked, outlook="is no number, and is ignored")
        self.assertShows(old, outlook="^It can be warned at any time.")
        self.assertEqual([], browser.all("#content_body b, #content_body img"))
        self.assertKeepsSecrets()
        self.assertFits()

    def assertKeepsSecrets(self):
        page = self.browser.find("#content_body").get_attribute("outerHTML")
        for secret in ("compute-", "spot.private", self.of_alice):
            self.assertNotIn(secret, page)

    def count_down(self):
        browser = self.browser
        due = to_seconds(self.cloud.server(self.warned)["metadata"][NOTICE_KEY])

        def checked_seconds_left():
            """It moves twice a second, so it may be that much behind."""
            really_left = due - time.time()
            shown = int(re.fullmatch(r"in (\d+) s", browser.text("[data-deadline]"))[1])
            self.assertTrue(0 < shown <= really_left + 1, (shown, really_left))
            return shown

        first = checked_seconds_left()
        browser.leave_by("#servers a", "www")
        time.sleep(4)
        browser.driver.back()
        browser.find("[data-age-of]", "ago")
        self.assertLess(checked_seconds_left(), first - 3)

        # The browser's own clock is five minutes slow.
        slow = "const real = Date.now; Date.now = () => real() - 300000"
        browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": slow})
        for server, name in (self.shelved, "notebook"), (self.warned, "encoder"):
            self.cloud.users["bob"].nova.put(f"/servers/{server}", {"server": {"name": name}})
        ledger.catch_up(self.cloud.admin)
        browser.open(PANEL)
        browser.wait_for_rows("#servers", lambda rows: rows[0]["Server"] == "encoder")
        browser.find("[data-age-of]", "ago")
        checked_seconds_left()
        self.assertFits(picture="spot")

    def see_the_notice_withdrawn(self):
        browser = self.browser
        self.assertRegex(browser.text("#age"), rf"^As of {A_TIME}, \d+ s ago. This page refreshes")
        cancel = [{"op": "replace", "path": "/state", "value": "CANCELLING"}]
        self.watcher.api.patch(f"/action_plans/{self.plan}", cancel)
        row, *_ = browser.wait_for_rows("#servers", lambda rows: "withdrawn" in rows[0]["Outlook"])
        self.assertShows(row, server="^encoder$", outlook=f"^Its notice was withdrawn at {A_TIME}")
        self.assertEqual([], browser.all("[data-deadline]"))

    def set_a_rank(self):
        browser = self.browser
        browser.click(f"#servers a[href*='{self.old_one}/rank']")
        browser.fill(rank="x")
        browser.click(SUBMIT)
        browser.find(".modal .has-error", "Give a number")
        self.assertFits(".modal-content", "rank")
        browser.find("#id_rank").clear()
        browser.fill(rank=" 5 ")
        browser.click(SUBMIT)
        browser.find_message("The rank is now 5")
        metadata = self.cloud.server(self.old_one)["metadata"]
        self.assertEqual({"lifecycle:preempt_rank": "5"}, metadata)
        browser.wait_for_rows("#servers", lambda rows: rows[-1]["Terms"].endswith(", rank 5"))

    def read_the_other_tabs(self):
        browser = self.browser
        browser.leave_by(".nav-tabs a", "History")
        self.assertEqual(
            [
                ("encoder", "notice withdrawn"),
                ("encoder", "notice given that it will be deleted"),
                (AS_SHOWN, "preempted and shelved"),
            ],
            [
                (r["Server"].replace(LONG_NAME, "encoder"), r["Event"])
                for r in browser.rows("#events")
            ],
        )
        self.assertKeepsSecrets()
        self.assertFits(picture="tenant-history")

        browser.leave_by(".nav-tabs a", "Flavors")
        self.assertKeepsSecrets()
        self.assertFits(picture="flavors")
        browser.search("spot.small zone-a")
        (row,) = browser.rows("#flavors")
        self.assertShows(row, size="^1 vCPU, 2 GiB RAM, 20 GiB disk$", boots_now="^yes$")
        self.assertShows(
            row, price=r"^0\.\d+ EUR an hour$", risk=r"% chance of preemption in an hour"
        )

        browser.leave_by(".nav-tabs a", "Quota")
        quotas = {row["Resource"]: (row["Used"], row["Limit"]) for row in browser.rows("#quotas")}
        self.assertEqual(("5", "no limit"), quotas["Spot servers"])
        self.assertIn("Spot RAM in MiB", quotas)
        self.assertFits()

    def page_through_many_servers(self):
        browser = self.browser
        self.cloud.create_flavor("spot.tiny", 1, 64, 1, {**layout.SPOT, "resources:VCPU": "0"})
        self.cloud.boot("spot.tiny", name="worker", user="bob", min_count=self.many, wait=False)
        spot = self.cloud.users["bob"].preemptible
        self.wait_for(lambda: len(spot.get("/servers")["servers"]) == 5 + self.many, "them all")

        browser.open(PANEL)
        self.assertEqual(PAGE, len(browser.rows("#servers")))
        browser.search("WORKER")
        names = [row["Server"] for row in browser.rows("#servers")]
        self.assertFits()
        while "Next" in browser.text("#servers tfoot"):
            browser.leave_by("#servers tfoot a", "Next")
            names += [row["Server"] for row in browser.rows("#servers")]
        self.assertCountEqual([f"worker-{n + 1}" for n in range(self.many)], names)
        browser.search("nobody")
        browser.find("#servers", "Nothing matches the filter")

    def do_without_the_api(self):
        self.sandbox.stall("preemptible")
        self.addCleanup(self.sandbox.resume, "preemptible")
        self.browser.open(PANEL)
        sentence = "The spot service does not answer, but your servers can still be preempted."
        self.assertEqual(sentence, self.browser.text("#content").strip())
        self.assertFits()
        self.sandbox.resume("preemptible")
        self.browser.wait_for_rows("#servers")


@base.only_with_all
@base.needs_full
class FullTenantsPanelTest(TenantsPanelTest):
    """The same on MariaDB and RabbitMQ, with two cells."""

    many = 160
