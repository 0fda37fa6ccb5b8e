"""Boots, admission and the reports all take their terms from the pools."""

import json
import pathlib
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import fixtures
import yaml

from tests.functional.pooled import DAY, PooledTestCase
from tests.functional.preempting import RACK
from watcher_preemptible.clients import Clients
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ops.exporter.capacity import capacity_metrics
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible_sandbox.calls import calls_since
from watcher_preemptible_sandbox.client import Client
from watcher_preemptible_sandbox.layout import SPOT

# Placement's summaries, and Nova's lists of hosts.
_WHOLE_CLOUD = r"allocation_candidates\?resources=\w+(%3A|:)1$|os-hypervisors|os-services"


class BootTest(PooledTestCase):
    def apply(self, *entries, code=0):
        file = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "audits.yaml")
        file.write_text(yaml.safe_dump({"audits": list(entries)}))
        return self.openstack("preemptible", "audit", "apply", file, code=code)

    def test_a_boot_obeys_the_audit_file(self):
        self.only("compute-1")
        (excluded,) = self.old(1, "spot.large", user="bob", age=DAY)
        (other,) = self.old(1, "spot.large")
        terms = {"cpu_free_percentage": 0, "notice_seconds": "2s", "preemption_mode": "shelve"}
        entry = {"name": "general", "interval": "10m", "parameters": terms}
        entry["scope"] = {"exclude": {"projects": ["bob"]}}

        self.apply({**entry, "mode": "watch"})
        self.assertIn("pool general only watches", self.refused("ondemand.large"))
        self.assertUntouched(excluded, other)
        self.assertEqual([], self.cloud.notifications("preemptible.notice"))
        self.assertIn(
            "Nothing to preempt", self.openstack("preemptible", "plan", "--audit", "general")[0]
        )

        self.apply({**entry, "mode": "act"})
        self.cloud.boot("ondemand.large")
        self.assertShelved(other)
        self.assertEqual(other, self.wait_for_notice())
        self.assertIn("some are excluded", self.refused("ondemand.large"))
        self.assertUntouched(excluded)

        # A second file would retire the first one's pool, and its exclusion with it.
        second = {"name": "all", "mode": "act", "interval": "10m", "parameters": terms}
        refusal = self.apply(second, code=1)[1]
        self.assertIn("Without pool general, the servers on compute-1 and 5 more", refusal)
        self.assertIn("nothing has changed. If this is meant, run it again with --yes", refusal)
        self.apply()
        self.assertIn("in no pool", self.refused("ondemand.large"))
        self.assertUntouched(excluded)

    def test_one_boot_spans_pools_with_different_terms(self):
        *guaranteed, victim, spared = self.fill("compute-1", "compute-2")
        self.pool("day", min_instance_age=DAY)
        self.pool("shelving", self.just("compute-2"), preemption_mode="shelve")

        self.cloud.boot("ondemand.large")

        self.assertShelved(victim)
        self.assertUntouched(*guaranteed, spared)

        # The boot's snapshot holds the pools' terms, so it replays.
        file = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "boot.json")
        audit = self.audits()[-1]["uuid"]
        self.openstack("preemptible", "snapshot", "--audit", audit, "--file", file)
        plan = self.rows("plan", "--snapshot", file, "-p", "request_flavor=ondemand.large")
        self.assertEqual([(spared, "shelve")], [(v["id"], v["action"]) for v in plan["victims"]])

    def test_excluded_hosts_and_unresolved_pools_close_hosts_to_boots(self):
        servers = self.fill("compute-1", "compute-2", "compute-3")
        general = [{"host_aggregates": [{"name": "rack-1"}]}]
        self.pool("rack", [*general, {"exclude": [{"compute_nodes": [{"name": "compute-2"}]}]}])
        self.assertIn("a pool excludes their hosts", self.refused("ondemand.large", "compute-2"))

        lost = self.pool("lost", [{"host_aggregates": [{"name": "rack-l"}]}])
        self.assertIn("pool lost cannot be resolved", self.refused("ondemand.large", "compute-3"))
        self.assertIn(
            "pool lost has a scope that cannot be resolved", "\n".join(self.doctor(code=1))
        )
        self.cloud.boot("ondemand.large", "compute-1")
        self.assertEqual(servers[:1], self.gone(servers))

        self.watcher.update_audit(lost, name="retired:lost")
        self.pool("mended", self.just("compute-3"))
        self.cloud.boot("ondemand.large", "compute-3")
        self.assertEqual([servers[0], servers[4]], self.gone(servers))

    def test_a_pool_that_is_suspended_during_a_notice_spares_the_boots_victim(self):
        servers = self.slow_to_go("compute-1")
        pool = self.pool("rack")
        booting = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(lambda: self.under_notice(servers), "a notice")

        self.watcher.update_audit(pool, state="SUSPENDED")

        self.wait_for(lambda: not self.under_notice(servers), "its withdrawal", timeout=30)
        self.assertIn("pool rack is suspended", self.fault(booting))
        self.assertUntouched(*servers)
        self.assertIn("every pool is suspended", "\n".join(self.doctor(code=1)))


class ReportsTest(PooledTestCase):
    def shown(self, *arguments):
        return {
            r["Term"]: (r["Value"], r["Source"]) for r in self.rows("policy", "show", *arguments)
        }

    def test_every_report_says_what_a_boot_then_does(self):
        first = self.publish()
        self.assertEqual(first["uuid"], self.publish(after=first)["uuid"])
        self.only("compute-1", "compute-2")
        (excluded,) = self.old(1, "spot.large", user="bob", name="bobs")
        (victim,) = self.old(1, "spot.large")
        self.old(1, "spot.large", "compute-2")
        self.cloud.create_flavor("immune", extra_specs={**SPOT, "lifecycle:preempt_notice": "3000"})
        self.pool(
            "rack", [*RACK, self.without("bob")], min_instance_age=60, preemption_mode="shelve"
        )
        zone = [{"availability_zones": [{"name": "zone-a"}]}]
        self.pool("zone", zone, acts=False, min_instance_age=600)

        on_rack = self.shown("--host", "compute-1")
        self.assertEqual(("yes", "pool rack"), on_rack["boots preempt"])
        self.assertEqual((600, "pool zone"), on_rack["min_instance_age"])
        self.assertEqual(("shelve", "pool rack"), on_rack["preemption_mode"])
        self.assertEqual(
            (self.cloud.users["bob"].project_id, "pool rack"), on_rack["excluded project"]
        )
        for host, value in (
            ("compute-2", "no: the pool only watches"),
            ("compute-3", "no: the host is in no pool"),
        ):
            self.assertEqual(value, self.shown("--host", host)["boots preempt"][0])
        of_flavor = self.shown("--flavor", "immune", "--host", "compute-3")
        self.assertEqual((3000, "flavor: lifecycle:preempt_notice"), of_flavor["notice_seconds"])
        self.assertEqual((0, "no pool"), of_flavor["min_instance_age"])
        self.assertIn(
            "pool rack excludes its project", self.shown("--server", "bobs")["candidate now"][0]
        )
        self.assertEqual("yes", self.shown("--server", victim)["candidate now"][0])
        self.assertEqual(3, len({row["Hosts"] for row in self.rows("policy", "show")}))
        self.assertIn(
            "no compute host",
            self.openstack("preemptible", "policy", "show", "--host", "x", code=1)[1],
        )

        vcpus = {r["Host"]: r for r in self.rows("capacity") if r["Class"] == "VCPU"}
        self.assertEqual(
            [(4, 4), (0, 4)],
            [
                (vcpus[h]["Reclaimable Now"], vcpus[h]["Shielded"])
                for h in ("compute-1", "compute-2")
            ],
        )
        clients = Clients(Client(self.sandbox.settings).session)
        metrics = capacity_metrics(LiveReader(clients, ApiRecords(clients)), None)
        (now,) = (each for each in metrics if each.name.endswith("reclaimable_now"))
        self.assertEqual(
            [4], [s.value for s in now.samples if s.labels["resource_class"] == "VCPU"]
        )

        self.cloud.boot("ondemand.large", "compute-1")
        self.assertShelved(victim)
        self.assertUntouched(excluded)
        self.check_the_doctor(victim)

    def check_the_doctor(self, victim):
        # A second scheduler that has published nothing, and a shelve that took ten minutes.
        self.cloud.databases.in_cells(
            "INSERT INTO services (uuid, host, `binary`, topic, report_count, disabled, deleted, "
            "forced_down, version, created_at, last_seen_up) "
            "SELECT :id, 'stock-1', `binary`, topic, 1, 0, 0, 0, version, created_at, last_seen_up "
            "FROM services WHERE `binary` = 'nova-scheduler' LIMIT 1",
            id=str(uuid.uuid4()),
        )
        self.addCleanup(
            self.cloud.databases.in_cells, "DELETE FROM services WHERE host = 'stock-1'"
        )
        self.wait_for_plans_to_end()
        inputs = {
            "resource_id": victim,
            "flavor": "spot.big",
            "done_at": to_text(time.time() - 600),
        }
        self.cloud.databases.run(
            "watcher",
            "UPDATE actions SET action_type = 'preempt_shelve', input_parameters = :inputs",
            inputs=json.dumps(inputs),
        )
        found = self.doctor(code=1)
        expected = (
            "warning  pools: pools rack and zone share 1 host (compute-1), and disagree on min_",
            "warning  pools: pool rack shelves on 1 host (compute-1), and no audit resumes",
            "warning  pools: no pool governs 3 hosts (compute-3, compute-4, gpu-1)",
            "FAULT    schedulers: a stock nova-scheduler runs beside nova-scheduler-preemptible, "
            "on 1 host (stock-1)",
            "FAULT    schedulers: flavor immune has a notice of 3000 s",
            "FAULT    schedulers: shelving a server of flavor spot.big took",
        )
        self.assertEqual(len(expected), len(found), found)
        for words, line in zip(expected, found, strict=True):
            self.assertIn(words, line)


class HeadroomTest(PooledTestCase):
    """Our scheduler, without any filter of ours."""

    def test_a_spot_boot_leaves_its_pools_headroom_and_goes_to_a_host_in_no_pool(self):
        self.only("compute-1", "compute-2")
        # Watcher suspends only an audit that has run a cycle.
        pool = self.pool("rack", cpu_free_percentage=50)
        time.sleep(FRESH_SECONDS)
        self.cloud.boot("spot.large", "compute-1")

        self.assertIn("[spot:no-capacity]", self.refused("spot.medium", "compute-1"))
        self.assertEqual("compute-2", self.host(self.cloud.boot("spot.medium")))

        self.sandbox.kill("watcher")
        self.wait_for(
            lambda: (
                self.refused("spot.medium", "compute-1") and "not refreshed" in self.logged("nova")
            ),
            "the scheduler to miss Watcher",
        )
        self.sandbox.start("watcher")

        def admitted():
            server = self.cloud.boot("spot.medium", "compute-1", wait=False)
            self.wait_for(lambda: self.cloud.status(server) != "BUILD")
            return self.cloud.status(server) == "ACTIVE"

        self.watcher.update_audit(pool, state="SUSPENDED")
        self.wait_for(admitted, "the scheduler to see that the pool is suspended")

    def test_boots_that_come_together_fill_it_exactly_and_read_no_summary(self):
        self.only("compute-1", "compute-2")
        self.keep_headroom(cpu_free_percentage=25)
        first = self.cloud.boot("spot.medium")

        with ThreadPoolExecutor(7) as pool:
            servers = list(pool.map(lambda _: self.cloud.boot("spot.medium", wait=False), range(7)))
        self.wait_for(lambda: "BUILD" not in map(self.cloud.status, servers), "all to be placed")

        self.assertEqual(["ACTIVE"] * 5 + ["ERROR"] * 2, sorted(map(self.cloud.status, servers)))

        # By now the scheduler has had its one look at the whole cloud.
        began = time.time()
        self.assertIn("[spot:no-capacity]", self.refused("spot.medium"))
        self.cloud.act(first, "forceDelete")
        self.wait_for(lambda: not self.cloud.allocations(first), "its room")
        self.cloud.boot("spot.medium")
        urls = [call.url for call in calls_since(self.sandbox.settings, began)]
        self.assertEqual([], [url for url in urls if re.search(_WHOLE_CLOUD, url)])
        self.assertTrue(any(url.endswith("/usages") for url in urls))
