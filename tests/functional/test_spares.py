"""Spare hosts."""

import json
import math

from tests.functional import scheduling
from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.spares import REASON, hosts, release, reserve
from watcher_preemptible_sandbox import layout


class SpareTest(scheduling.SchedulingTestCase):
    options = {
        "nova": {
            "preemptible": {"wait_for_spare": True},
            "oslo_messaging_notifications": {"driver": "log"},
            # Nova's own notifier for the usual topics is then mute.
            "notifications": {"notification_format": "versioned"},
        }
    }

    def setUp(self):
        super().setUp()
        self.clients = Clients(self.cloud.admin.session)

    def spare(self, command, check=True):
        arguments = ["preemptible", "spare", *command.split(), "-f", "json"]
        return self.cloud.openstack(*arguments, check=check)

    def names(self, command):
        return [row["Host"] for row in json.loads(self.spare(command).stdout)]

    def disabled(self):
        services = self.cloud.admin.nova.get("/os-services", binary="nova-compute")["services"]
        return {s["host"]: s["disabled_reason"] for s in services if s["status"] == "disabled"}

    def choose(self, name=None, count=1, eviction=None, **where):
        return reserve.choose(
            self.clients, hosts.read_hosts(self.clients, **where), name, count, eviction
        )

    def assertRefused(self, why, call, *arguments, **keywords):
        self.assertIn(why, str(self.assertRaises(PreemptibleError, call, *arguments, **keywords)))

    def set_ram(self, host, ram):
        statement = "UPDATE compute_nodes SET memory_mb = :ram WHERE host = :host"
        usual = layout.INVENTORY["MEMORY_MB"]["total"]
        self.addCleanup(self.cloud.databases.in_cells, statement, ram=usual, host=host)
        self.cloud.databases.in_cells(statement, ram=ram, host=host)

    def test_reserve_takes_the_largest_and_release_the_smallest(self):
        self.cloud.boot("spot.small", "compute-1")
        self.cloud.update_host("compute-2", status="disabled", disabled_reason="bad fan")
        for host, ram in (("compute-1", 90), ("compute-2", 80), ("compute-4", 70), ("gpu-1", 60)):
            self.set_ram(host, ram * 1024)

        self.assertEqual(["compute-4", "gpu-1"], self.names("reserve --count 2"))
        self.assertEqual(["compute-3"], self.names("reserve compute-3"))
        self.assertEqual(["compute-3", "compute-4"], self.names("list --aggregate general"))
        self.refused("spot.small", "compute-3")

        self.assertEqual(["compute-3"], self.names("release --count 1"))
        spares = dict.fromkeys(("compute-4", "gpu-1"), REASON)
        self.assertEqual({"compute-2": "bad fan", **spares}, self.disabled())

        # Now three hosts are empty, which is enough for one spare.
        self.assertEqual("", self.spare("release gpu-1").stderr)

    def test_releasing_warns_when_few_empty_hosts_are_left(self):
        for host in ("compute-3", "compute-4", "gpu-1"):
            self.cloud.update_host(host, status="disabled", disabled_reason=REASON)
        config = self.sandbox.settings.config_file("watcher")

        command = f"preemptible spare release --availability-zone zone-b --notify-config {config}"
        said = self.cloud.openstack("--verbose", *command.split()).stderr

        self.assertIn("Warning: 1 empty host left, fewer than twice the 2 spares", said)
        # The log driver writes to the log of the process that sends.
        (sent,) = (json.loads(line) for line in said.splitlines() if "spares_low" in line)
        self.assertEqual((1, 2), (sent["payload"]["empty_hosts"], sent["payload"]["spares"]))

    def test_too_few_hosts_or_the_wrong_ones_change_nothing(self):
        server = self.cloud.boot("spot.small", "compute-1")
        self.cloud.update_host("pinned-1", status="disabled", disabled_reason="bad fan")
        self.cloud.update_host("gpu-1", forced_down=True)
        self.cloud.set_faults(migration_delay=math.inf)
        self.cloud.act(server, "os-migrateLive", {"host": "compute-2", "block_migration": "auto"})
        self.wait_for(lambda: self.cloud.free("compute-2")["VCPU"] == 7, "the migration's claim")

        result = self.spare("reserve --count 3", check=False)

        self.assertEqual(1, result.returncode)
        self.assertIn("3 hosts asked for, but 2 can be reserved", result.stderr)
        for name, why in (
            ("compute-1", "has a server"),
            ("compute-2", "being placed on it"),
            ("pinned-1", "another reason"),
            ("gpu-1", "is down"),
            ("compute-9", "no compute host"),
        ):
            self.assertRefused(why, self.choose, name)
        self.assertRefused("no aggregate", self.choose, aggregate="cell-9")
        self.assertRefused("no host is in", self.choose, zone="zone-c")
        every = hosts.read_hosts(self.clients)
        self.assertRefused("not a spare", release.release, self.clients, every, "pinned-1", 1)
        self.assertRefused("0 can be released", release.release, self.clients, every, None, 1)
        self.assertEqual({"pinned-1": "bad fan"}, self.disabled())
        self.cloud.set_faults(migration_delay=0)
        self.cloud.wait_for_status(server, "ACTIVE")

    def test_a_boot_that_wins_the_race_undoes_the_whole_reservation(self):
        choices = self.choose(count=2)
        self.cloud.boot("spot.small", choices[1].host.name)

        self.assertRefused("reached compute-2 first", reserve.take, self.clients, choices)

        self.assertEqual({}, self.disabled())

    def test_preempt_empties_the_host_with_the_fewest_victims(self):
        spared = self.old(2, "spot.small", "compute-1")
        spared += self.old(1, "ondemand.small", "compute-2")
        spared += self.cloud.boot_many(1, "spot.small", "compute-3")
        (victim,) = self.old(1, "spot.large", "compute-4")

        usual, capped = reserve.Eviction(), reserve.Eviction({"max_preemptions": 2})
        self.assertRefused("2 can be", self.choose, count=3, eviction=usual, aggregate="general")
        both = self.choose(count=2, eviction=usual, aggregate="general")
        self.assertRefused("not every", reserve.take, self.clients, both, capped)
        self.assertEqual({}, self.disabled())
        self.assertUntouched(victim)

        command = "reserve --preempt --aggregate general -p min_instance_age=600"
        self.assertEqual(["compute-4"], self.names(command))

        self.assertDeleted(victim)
        self.assertUntouched(*spared)
        self.assertEqual(["CANCELLED", "SUCCEEDED"], [plan["state"] for plan in self.all_plans()])

    def test_preempt_spares_what_a_pool_excludes(self):
        (server,) = self.old(1, "spot.small", "compute-1")
        self.keep([{"exclude": [{"instances": [{"uuid": server}]}]}], 600, cpu_free_percentage=0)
        refusal = self.spare("reserve compute-1 --preempt", check=False).stderr
        self.assertIn("a server that may not be preempted", refusal)
        self.assertUntouched(server)

    def test_preempt_spares_what_a_template_excludes(self):
        self.only("compute-1", "compute-2")
        (excluded,) = self.old(1, "spot.small", "compute-1")
        victims = self.old(2, "spot.small", "compute-2")
        template = self.watcher.create_template(
            [{"exclude": [{"instances": [{"uuid": excluded}]}]}]
        )

        misspelt = reserve.Eviction(template="protcted")
        self.assertRefused("protcted", self.choose, eviction=misspelt)
        self.assertEqual(
            ["compute-2"], self.names(f"reserve --preempt --audit-template {template}")
        )

        self.assertDeleted(*victims)
        self.assertUntouched(excluded)

    def test_an_evacuation_and_a_migration_wait_for_a_spare(self):
        self.only("compute-1", "compute-2")
        server = self.cloud.boot("ondemand.small", "compute-1")
        self.cloud.update_host("compute-2", status="disabled", disabled_reason="bad fan")
        self.cloud.act(server, "migrate")
        self.wait_until_idle(server)

        def move(action, body, spare, operation):
            self.cloud.update_host(spare, status="disabled", disabled_reason=REASON)
            self.cloud.act(server, action, body)

            def told():
                sent = self.cloud.notifications("preemptible.waiting_for_spare")
                return [n["payload"] for n in sent if n["payload"]["operation"] == operation]

            (payload,) = self.wait_for(told, "word that it waits")
            self.assertEqual((server, [spare]), (payload["resource_id"], payload["spares"]))
            release.release(self.clients, hosts.read_hosts(self.clients), spare, 1)
            # Nova ends an evacuation's task a moment before it records the new host.
            self.wait_for(lambda: self.host(server) == spare, "it to reach the spare")
            self.wait_until_idle(server)

        move("os-migrateLive", {"host": None, "block_migration": "auto"}, "compute-2", "migration")
        self.cloud.update_host("compute-2", forced_down=True)
        move("evacuate", {}, "compute-1", "evacuation")

    def test_an_evacuation_asks_for_a_spare_while_watcher_is_down(self):
        self.only("compute-1")
        server = self.cloud.boot("ondemand.small")
        self.cloud.update_host("compute-2", status="disabled", disabled_reason=REASON)
        self.cloud.update_host("compute-1", forced_down=True)
        self.sandbox.kill("watcher")

        self.cloud.act(server, "evacuate", {})

        self.wait_for(lambda: self.cloud.notifications("preemptible.waiting_for_spare"), "word")
        self.cloud.update_host("compute-2", status="enabled")
        self.wait_for(lambda: self.host(server) == "compute-2", "it to reach the spare")
