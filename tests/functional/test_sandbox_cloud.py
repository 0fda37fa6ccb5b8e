"""The sandbox's cloud does what the other tests rely on."""

import math

import requests

from tests.functional import base
from watcher_preemptible_sandbox import layout, reset
from watcher_preemptible_sandbox.driver import HOST, TASK_STATE


class TestCloud(base.SandboxTestCase):
    def test_special_flavors_take_their_resources_and_a_reset_returns_them(self):
        empty = self.cloud.free()
        gpu = self.cloud.boot("spot.gpu")
        pinned = self.cloud.boot("spot.pinned", user="bob")
        fpga = self.cloud.boot("ondemand.fpga", age=base.HOUR)
        self.assertEqual(1, self.cloud.allocations(gpu)["VGPU"])
        self.assertEqual(2, self.cloud.allocations(pinned)["PCPU"])
        self.assertEqual(3, self.cloud.free("compute-4")["CUSTOM_FPGA"])
        self.assertLess(self.cloud.server(fpga)["created"], self.cloud.server(gpu)["created"])
        self.cloud.create_flavor("extra")
        self.cloud.update_host("gpu-1", status="disabled")

        reset.reset(self.cloud)

        self.assertEqual({}, self.cloud.servers())
        self.assertEqual(empty, self.cloud.free())
        flavors = self.cloud.admin.nova.pages("/flavors", "flavors", is_public="none")
        self.assertEqual({f.name for f in layout.FLAVORS}, {f["name"] for f in flavors})
        self.cloud.boot("spot.gpu")

    def test_watcher_runs_a_plan(self):
        template = self.watcher.create_template(goal="dummy", strategy="dummy")
        plan = self.watcher.recommend({}, template=template)
        self.assertEqual("RECOMMENDED", plan["state"])
        self.assertEqual(3, len(self.watcher.actions(plan["uuid"])))
        self.watcher.start_plan(plan["uuid"])
        self.wait_for(lambda: self.cloud.notifications("action_plan.execution.start"))

    def test_a_server_goes_through_every_move(self):
        cloud = self.cloud
        server = cloud.boot(host="compute-1", metadata={"colour": "red"})
        seen = requests.get(f"{cloud.metadata_url(server)}/openstack/latest/meta_data.json")
        self.assertEqual({"colour": "red"}, seen.json()["meta"])

        def move(action, body, status):
            cloud.act(server, action, body)
            cloud.wait_for_status(server, status)
            return cloud.server(server)[HOST]

        live = {"host": "compute-2", "block_migration": "auto"}
        self.assertEqual("compute-2", move("os-migrateLive", live, "ACTIVE"))
        self.assertEqual("compute-1", move("migrate", {"host": "compute-1"}, "VERIFY_RESIZE"))
        self.assertEqual("compute-2", move("revertResize", None, "ACTIVE"))
        cloud.update_host("compute-2", forced_down=True)
        self.assertEqual("compute-1", move("evacuate", {"host": "compute-1"}, "SHUTOFF"))
        cloud.update_host("compute-2", status="enabled")
        move("os-start", None, "ACTIVE")
        move("rescue", {}, "RESCUE")
        move("unrescue", None, "ACTIVE")
        move("shelve", None, "SHELVED_OFFLOADED")
        self.assertEqual(["active"], [image["status"] for image in cloud.images()])
        move("unshelve", None, "ACTIVE")

    def test_a_resize_changes_the_allocation(self):
        server = self.cloud.boot(host="compute-1")
        self.cloud.act(server, "resize", {"flavorRef": self.cloud.flavor_id("ondemand.large")})
        self.cloud.wait_for_status(server, "VERIFY_RESIZE")
        self.cloud.act(server, "confirmResize")
        self.cloud.wait_for_status(server, "ACTIVE")
        self.assertEqual(4, self.cloud.allocations(server)["VCPU"])

    def test_a_delete_hangs_until_its_delay_is_lifted(self):
        stuck, other = self.cloud.boot_many(2, host="compute-1")
        self.cloud.set_faults(stuck, destroy_delay=math.inf)
        self.cloud.act(stuck, "forceDelete")
        self.cloud.act(other, "forceDelete")
        self.cloud.wait_for_status(other, "DELETED")
        self.assertEqual("deleting", self.cloud.server(stuck)[TASK_STATE])
        self.cloud.set_faults(stuck, destroy_delay=0)
        self.cloud.wait_for_status(stuck, "DELETED")

    def test_an_option_changes_without_a_restart(self):
        server = self.cloud.boot(host="compute-1")
        pids = [self.sandbox.process(name).pid for name in self.sandbox.status()]
        self.sandbox.configure("nova", {"DEFAULT": {"reclaim_instance_interval": 3600}})
        self.cloud.admin.nova.delete(f"/servers/{server}")
        self.cloud.wait_for_status(server, "SOFT_DELETED")
        self.assertEqual(pids, [self.sandbox.process(name).pid for name in self.sandbox.status()])

    def test_servers_of_one_call_fill_every_gpu_of_a_host(self):
        self.cloud.boot_many(4, "spot.gpu", "gpu-1")
        self.assertEqual(0, self.cloud.free("gpu-1")["VGPU"])
