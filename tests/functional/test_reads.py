"""What a read asks of the services, and the model that the collector makes of it."""

import contextlib
import json
import math
import subprocess
import sys

import fixtures

from tests.functional.preempting import RACK, PreemptingTestCase
from watcher_preemptible.clients import Clients
from watcher_preemptible.engine.decide import decide, decide_if_idle
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers import first_in_order
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.client import Client

# As another strategy would use it, in a process of Watcher's.
USE_THE_COLLECTOR = """
import json, sys
from watcher.common import service
service.prepare_service(["watcher", "--config-file", sys.argv[1]])
from watcher.decision_engine.model.collector.manager import CollectorManager
collector = CollectorManager().get_cluster_model_collector("compute_allocations")
scoping = collector.get_audit_scope_handler(json.loads(sys.argv[2]))
model = scoping.get_scoped_model(collector.get_latest_cluster_data_model())
print(json.dumps({
    node.hostname: [model.get_node_free_resources(node)["vcpu"]]
    + [[each.allocations, each.watcher_exclude] for each in model.get_node_instances(node)]
    for node in model.get_all_compute_nodes().values()
}))
"""


class ReadTest(PreemptingTestCase):
    def setUp(self):
        super().setUp()
        session = Client(self.sandbox.settings).session
        self.urls = []
        session.session.hooks["response"].append(lambda reply, **_: self.urls.append(reply.url))
        clients = Clients(session)
        self.reader = LiveReader(clients, ApiRecords(clients))

    def is_idle(self, parameters):
        return decide_if_idle(self.reader.summary()[0], parameters) is not None

    def hosts(self):
        return {host.name for host in self.reader.summary()[0].hosts}

    @contextlib.contextmanager
    def unmapped(self, host):
        """As a new host is, until ``discover_hosts`` has run."""
        rename = "UPDATE host_mappings SET host = :new WHERE host = :old"
        self.cloud.databases.run("nova_api", rename, old=host, new="nobody")
        try:
            yield
        finally:
            self.cloud.databases.run("nova_api", rename, old="nobody", new=host)

    def test_a_host_counts_from_the_first_read_after_it_is_mapped(self):
        self.old(2, "spot.large")
        zone = Scope.parse([{"compute": [{"availability_zones": [{"name": "zone-a"}]}]}])
        half = Parameters.parse({"cpu_free_percentage": 50})
        with self.unmapped("compute-2"):
            self.assertEqual(1, len(decide(self.reader.read(zone, half), half).victims))

        self.assertEqual([], decide(self.reader.read(zone, half), half).victims)

    def test_an_unmapped_host_on_any_page_hides_no_other(self):
        self.sandbox.configure("nova", {"api": {"max_limit": 3}})
        for host in layout.HOSTS:
            self.reader = LiveReader(self.reader.clients, self.reader.records)
            with self.unmapped(host):
                self.assertEqual(layout.HOSTS.keys() - {host}, self.hosts())
            self.assertEqual(layout.HOSTS.keys(), self.hosts())

    def test_a_later_read_lists_only_what_has_changed(self):
        deleted, locked, _idle = self.old(3)
        (purged,) = self.old(host="compute-2")
        self.reader.read()
        self.cloud.act(locked, "lock")
        for server in (deleted, purged):
            self.cloud.act(server, "forceDelete")
            self.wait_for(lambda s=server: not self.cloud.allocations(s), "the allocation to go")
        self.cloud.databases.in_cells("DELETE FROM instances WHERE uuid = :id", id=purged)
        self.cloud.boot("spot.small", "compute-3")
        self.urls.clear()

        later = self.reader.read()

        for url in (url for url in self.urls if "/servers" in url):
            self.assertRegex(url, f"changes-since=|host=compute-2|{locked}/os-instance-actions")
        fresh = LiveReader(self.reader.clients, self.reader.records).read()
        self.assertEqual((3, fresh.hosts), (len(later.instances), later.hosts))
        self.assertCountEqual(fresh.instances, later.instances)

    def test_an_idle_cycle_is_cheap_and_remembered_use_chooses_no_victim(self):
        first, _second = self.old(2, "spot.large")  # The host is full in every class.
        relaxed, strict = (Parameters.parse({"cpu_free_percentage": n}) for n in (10, 90))
        self.assertTrue(self.is_idle(relaxed))
        self.assertEqual([], [url for url in self.urls if "/servers" in url])
        self.urls.clear()
        self.assertTrue(self.is_idle(relaxed))
        self.assertLessEqual(len(self.urls), 6, self.urls)

        self.assertFalse(self.is_idle(strict))
        self.cloud.admin.nova.delete(f"/servers/{first}")
        self.wait_for(lambda: not self.cloud.allocations(first), "the allocation to go")
        decision = decide(self.reader.read(Scope(), strict), strict)
        self.assertEqual(([], True), (decision.victims, decision.satisfied))

    def test_servers_that_nova_has_mapped_to_no_cell_do_not_stop_the_list(self):
        """A conductor that dies in mid-create leaves those. Here they end each page."""
        size = self.sandbox.settings.page_size
        newest_first = self.old(size + 2, "spot.small", None)[::-1]
        for server, change in (
            (newest_first[size - 1], "UPDATE instance_mappings SET cell_id = NULL"),
            (newest_first[-1], "DELETE FROM instance_mappings"),
        ):
            self.cloud.databases.run("nova_api", f"{change} WHERE instance_uuid = :id", id=server)

        clients = Clients(Client(self.sandbox.settings).session)
        listed = clients.nova.listing("/servers/detail", "servers", all_tenants=1)

        self.assertEqual(newest_first, [server["id"] for server in listed])

    def test_a_request_reads_only_the_hosts_that_could_serve_it(self):
        self.old()
        first, *_others = self.old(4, "spot.gpu", "gpu-1")
        parameters = Parameters.parse({"request_flavor": "ondemand.gpu"})
        decision = decide(self.reader.read(Scope(), parameters), parameters)
        self.assertEqual([first], [victim.instance.id for victim in decision.victims])
        self.assertEqual(("gpu-1",), decision.request.hosts)
        self.assertEqual({True}, {"host=gpu-1" in url for url in self.urls if "/servers" in url})
        self.assertEqual([], [url for url in self.urls if layout.HOSTS["compute-1"].uuid in url])

    def test_a_plan_check_reads_only_its_victims_and_the_servers_that_are_leaving(self):
        victim, changed, idle = self.old(3)
        self.cloud.set_faults(changed, destroy_delay=math.inf)
        self.cloud.act(changed, "forceDelete")

        def read(**more):
            parameters = Parameters.parse({"cpu_free_percentage": 100, **more})
            cloud = self.reader.read(Scope(), parameters, "a-plan", [victim])
            (host,) = (each for each in cloud.hosts if each.name == "compute-1")
            self.assertEqual(6, host.inventories["VCPU"].used)
            return {each.id for each in cloud.instances}

        self.assertEqual({victim, changed}, read())
        self.assertEqual({victim, changed, idle}, read(cpu_time_free_percentage=10))
        self.assertEqual({victim, changed, idle}, read(preemption_preference="project_usage:dec"))

    def test_the_start_of_the_order_gives_the_victims_of_a_full_read(self):
        self.useFixture(fixtures.MonkeyPatch(f"{first_in_order.__name__}.FEW_HOSTS", 0))
        self.useFixture(fixtures.MonkeyPatch(f"{first_in_order.__name__}._FIRST_PAGE", 2))
        for share in "_MOST_LISTED", "_MOST_STRAYS":
            self.useFixture(fixtures.MonkeyPatch(f"{first_in_order.__name__}.{share}", 1))
        cloud, tiny = self.cloud, {"vcpus": 1, "ram": 512, "disk": 1}
        valued = {**layout.SPOT, "lifecycle:preempt_priority": "5"}
        cloud.create_flavor("valued", extra_specs=valued, **tiny)
        remade, deleted = (cloud.create_flavor(n, extra_specs=layout.SPOT, **tiny) for n in "ab")
        self.old(2, "valued", age=90_000)
        locked, *_others = self.old(6, "spot.small", age=50_000)
        self.old(1, "a", "compute-2", age=50_025)
        self.old(1, "b", "compute-2", age=50_015)
        self.old(3, "spot.medium", "compute-2", age=50_002)
        *_older, young = self.old(5, "spot.small", "compute-3", age=20_000)
        cloud.boot("spot.small", "compute-3")
        cloud.boot("ondemand.large", "compute-4", age=99_000)
        cloud.act(locked, "lock")
        for flavor in remade, deleted:
            cloud.admin.nova.delete(f"/flavors/{flavor}")
        cloud.create_flavor("a", extra_specs=valued, **tiny)
        summary, used = self.reader.summary()[0], []

        for preference in "age:dec", "age:asc":
            for percentage in 40, 50, 60, 75, 100:
                values = {"cpu_free_percentage": percentage, "preemption_preference": preference}
                parameters = Parameters.parse(values)
                reader = LiveReader(self.reader.clients, self.reader.records)
                part = first_in_order.read_first_in_order(reader, Scope(), parameters, summary, 6)
                whole = self.reader.read(Scope(), parameters)
                if part:
                    victims = (
                        [v.instance.id for v in decide(c, parameters).victims]
                        for c in (whole, part)
                    )
                    self.assertEqual(*victims)
                    self.assertLess(len(part.instances), len(whole.instances))
                    used.append((preference, percentage))
                self.assertFalse(reader.is_first_read())
        self.assertEqual([(p, n) for p in ("age:dec", "age:asc") for n in (40, 50, 60)], used)

        def first_read():
            reader = LiveReader(self.reader.clients, self.reader.records)
            return first_in_order.read_first_in_order(reader, Scope(), parameters, summary, 6)

        # It finds a low rank at the end of the order, and leaves groups to a full read.
        parameters = Parameters.parse({"cpu_free_percentage": 50})
        self.assertNotIn(young, decide(first_read(), parameters).displaced_ids)
        rank = {"metadata": {"lifecycle:preempt_rank": "-1"}}
        cloud.admin.nova.post(f"/servers/{young}/metadata", rank)
        self.assertIn(young, decide(first_read(), parameters).displaced_ids)
        specs = {"extra_specs": {"lifecycle:preempt_group": "apart"}}
        path = f"/flavors/{cloud.flavor_id('spot.small')}/os-extra_specs"
        cloud.admin.nova.post(path, specs)
        self.addCleanup(cloud.admin.nova.delete, f"{path}/lifecycle:preempt_group")
        self.assertIsNone(first_read())

    def test_the_collector_extends_the_model_with_allocations(self):
        (excluded,) = self.old(1, "spot.medium")
        self.old(host="compute-2")
        scope = json.dumps(
            [{"compute": [*RACK, {"exclude": [{"instances": [{"uuid": excluded}]}]}]}]
        )
        config = self.sandbox.settings.config_file("watcher")
        command = [sys.executable, "-W", "ignore", "-c", USE_THE_COLLECTOR, config, scope]
        model = json.loads(subprocess.check_output(command).splitlines()[-1])
        held = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 40}
        self.assertEqual({"compute-1": [6, [held, True]]}, model)
