import contextlib
import math
import time

from tests.contract.contract import Contract
from tests.functional.mishaps import MishapTestCase
from watcher_preemptible.clients import Clients
from watcher_preemptible_sandbox.client import Client

_DELAYS = {
    "migrate": "migration_delay",
    "stop": "shutdown_delay",
    "delete": "destroy_delay",
    "shelve": "snapshot_delay",
}


class SandboxTest(Contract, MishapTestCase):
    HOST, OTHER_HOST = "compute-1", "compute-2"
    options = {"nova": {"DEFAULT": {"reclaim_instance_interval": 3600, "shelved_offload_time": -1}}}

    now = staticmethod(time.time)

    def setUp(self):
        super().setUp()
        self.clients = Clients(Client(self.sandbox.settings).session)
        self.until = self.wait_for

    def spot(self):
        return self.old(1, "spot.large")[0]

    @contextlib.contextmanager
    def slow(self, task):
        self.cloud.set_faults(**{_DELAYS[task]: math.inf})
        yield
        self.cloud.set_faults(**{_DELAYS[task]: 0})

    @contextlib.contextmanager
    def scheduling_held_up(self):
        self.sandbox.stall("placement")
        try:
            yield
        finally:
            self.sandbox.resume("placement")
        self.wait_for(lambda: all(s["status"] != "BUILD" for s in self.cloud.servers().values()))

    def ask_for(self, count, kind):
        before = self.cloud.servers().keys()
        self.cloud.boot(f"{kind}.large", wait=False, min_count=count)
        return list(self.cloud.servers().keys() - before)

    def give_host(self, owners):
        self.cloud.give_hosts("bob", self.HOST, owners=owners)

    def reserve(self, name, **fields):
        return self.watcher.create_reservation(name, flavor="ondemand.large", **fields)

    def lock(self, server, by_owner):
        self.cloud.act(server, "lock", user="alice" if by_owner else "admin")

    def a_project(self):
        return self.cloud.users["bob"].project_id

    def member_of(self, policy):
        return self.old(1, "spot.large", group=self.cloud.create_group(policy))[0]

    def owner_resizes(self, server):
        self.cloud.act(
            server, "resize", {"flavorRef": self.cloud.flavor_id("ondemand.large")}, "alice"
        )

    def guest_powers_off(self, server):
        self.cloud.power_off_guest(server)

    def owner_stops(self, server):
        self.cloud.act(server, "os-stop", user="alice")

    def owner_soft_deletes(self, server):
        self.cloud.users["alice"].nova.delete(f"/servers/{server}")

    def rename(self, server, name):
        self.cloud.admin.nova.put(f"/servers/{server}", {"server": {"name": name}})

    def snapshot_owner(self, server):
        (image,) = self.cloud.images()
        return image["owner"]

    def break_snapshot(self, server):
        self.cloud.set_faults(server, snapshot_fails=True)

    def force_down(self, host):
        self.cloud.update_host(host, forced_down=True)

    def restart_applier(self):
        self.sandbox.restart("watcher")
