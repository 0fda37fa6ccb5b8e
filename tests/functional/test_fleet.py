"""Fleets, run with a member's credentials."""

import base64
import json
import math
import re
import shutil
import signal
from collections import Counter

import yaml

from tests.functional import base, manual
from watcher_preemptible.workflow.guest_notice import TIME_KEY
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.driver import HOST

RUN, STATUS, EVENTS, DELETE = manual.commands("fleets")
(FIRST,) = map(yaml.safe_load, manual.blocks("fleets", "yaml"))
RUNNERS, WORKERS = (
    yaml.safe_load((manual.ROOT / "etc" / "fleets" / f"{name}.yaml").read_bytes())
    for name in ("runners", "workers")
)


class FleetTestCase(manual.ManualTestCase):
    def setUp(self):
        super().setUp()
        self.settings = {}

    def write(self, **changes):
        self.settings.update(changes)
        draft = self.directory / "draft"
        draft.write_text(yaml.safe_dump(self.settings))
        draft.replace(self.directory / "ci.yaml")

    def start(self, options=""):
        return self.background(f"{RUN} --interval 0.3 {options}", "alice")

    def members(self, provider=""):
        """Return the fleet's servers as Nova has them, oldest first."""
        tags = [f"fleet={self.settings['name']}", *[f"fleet-provider={provider}"] * bool(provider)]
        nova = self.cloud.users["alice"].nova
        return [*nova.pages("/servers/detail", "servers", tags=",".join(tags))][::-1]

    def settles(self, **counts):
        """Wait until each provider has that many ACTIVE servers, and the fleet nothing else."""
        wanted = Counter({(f"fleet-provider={name}", "ACTIVE"): n for name, n in counts.items()})
        self.wait_for(
            lambda: Counter((min(s["tags"]), s["status"]) for s in self.members()) == wanted,
            f"the fleet to be {counts}",
        )


class TestFleet(FleetTestCase):
    def setUp(self):
        super().setUp()
        self.cloud.create_image("ubuntu")

    def finish(self, provider):
        """Have the provider's oldest server power off, as after its job."""
        server = self.members(provider)[0]["id"]
        self.cloud.act(server, "os-stop", user="alice")
        self.cloud.wait_for_status(server, "DELETED")

    def quota(self, **limits):
        project = self.cloud.users["alice"].project_id
        self.cloud.admin.nova.put(f"/os-quota-sets/{project}", {"quota_set": limits})

    def test_when_spot_runs_out(self):
        # compute-1 is all that spot has, and somebody else has filled it.
        for host in ("compute-2", "compute-3", "gpu-1"):
            self.cloud.update_host(host, status="disabled")
        blockers = self.cloud.boot_many(2, "ondemand.large", "compute-1", user="bob")
        self.cloud.create_flavor("spot.other", 4, extra_specs=layout.SPOT)
        spot = {**FIRST["providers"][0], "flavors": ["spot.large", "spot.other"]}
        steady = {**FIRST["providers"][1], "flavors": ["ondemand.medium"], "max_servers": 2}
        changes = {
            "count": 1,
            "one_job": True,
            "return_to_spot": False,
            "backoff_seconds": [0.5, 1, 2],
        }
        self.write(**FIRST | changes | {"providers": [spot, steady]})
        fleet = self.start()

        # Every flavor is refused, and the next provider is tried at once.
        fleet.find(
            r"(?s)refused  spot  \S+  spot.large in zone-a: No valid host"
            r".*refused  spot  \S+  spot.other in zone-a: No valid host[^\n]*\n"
            r"\S+  full  spot  not tried again for 0.5 s\n\S+  created  steady"
        )
        self.settles(steady=1)

        # At the ceiling it waits, and spot is left alone for longer each time.
        self.write(count=3)
        fleet.find(r"(?s)not tried again for 1 s.*not tried again for 2 s.*waiting")
        self.wait_for(lambda: [s["status"] for s in self.members("steady")] == ["ACTIVE"] * 2)
        rows = json.loads(self.shell(f"{STATUS} -f json", "alice").stdout)
        self.assertEqual(
            [2, 2, "at its max_servers"], [rows[1][k] for k in ("Running", "Ceiling", "Note")]
        )
        self.assertIn("is being run", self.shell(DELETE, "alice", fails=True).stderr)

        # Spot has room again. The process is killed while its new server is being built.
        self.cloud.set_faults("compute-1", spawn_delay=math.inf)
        for blocker in blockers:
            self.cloud.act(blocker, "forceDelete")

        def spawning():
            return [s for s in self.members("spot") if s["OS-EXT-STS:task_state"] == "spawning"]

        (first,) = self.wait_for(spawning)
        fleet.stop()
        before = {server["id"] for server in self.members()}
        fleet = self.start("--metrics-port 0")
        url = "http://127.0.0.1:{}/metrics".format(fleet.find(r"on 127.0.0.1 port (\d+)")[1])
        self.wait_for(lambda: manual.sample(manual.get(url).text, "fleet_servers") == 3)
        self.cloud.set_faults("compute-1", spawn_delay=0)
        self.settles(spot=1, steady=2)
        self.assertEqual(before, {server["id"] for server in self.members()})

        # Nothing is moved back, but a runner that finishes is followed by one on spot.
        fleet.find("running  spot")
        self.finish("steady")
        self.settles(spot=2, steady=1)

        # A preempted server is replaced at its notice, and counts as lost once.
        self.cloud.backdate(first["id"], 7200)
        self.cloud.set_faults(first["id"], destroy_delay=math.inf)
        plan = self.plan_for(cpu_free_percentage=50, notice_seconds=5)
        self.watcher.start_plan(plan)
        fleet.find(rf"(?s)lost  spot  {first['name']}  under notice.*not tried again for 0.5 s")
        self.wait_for(lambda: len(self.members("steady")) == 2)
        self.cloud.set_faults(first["id"], destroy_delay=0)
        self.watcher.wait_for_plan(plan)
        self.assertDeleted(first["id"])
        self.settles(spot=1, steady=2)
        page = manual.get(url).text
        self.assertEqual(1, manual.sample(page, "fleet_servers_lost_total", provider="spot"))
        self.assertEqual(0, manual.sample(page, "fleet_servers_lost_total", provider="steady"))

        self.assertEqual(0, fleet.stop(signal.SIGINT))
        events = self.shell(EVENTS, "alice").stdout
        self.assertIn("No valid host", events)
        self.assertNotIn("steady", events)

    def test_quota_edits_losses_and_other_servers(self):
        strangers = [
            self.cloud.boot(name="runners-1"),
            self.cloud.boot(tags=["fleet=runners"]),
            self.cloud.boot(tags=["fleet=runners-2", "fleet-provider=spot"]),
            self.cloud.boot(tags=["fleet=runners", "fleet-provider=spot"], user="bob"),
        ]
        self.quota(cores=3 + 3)
        spot = {**RUNNERS["providers"][0], "flavors": ["spot.large", "spot.shelve"]}
        self.write(**RUNNERS | {"count": 1, "one_job": False, "providers": [spot]})
        fleet = self.start()
        fleet.find(r"refused  spot  spot.large in zone-a: Quota.*\n.*created.*shelve in zone-a")
        own = self.wait_for(lambda: re.search(r"running  spot  (\S+)", fleet.log.read_text()))[1]
        (server,) = [each["id"] for each in self.members() if each["name"] == own]
        user_data = self.cloud.server(server)["OS-EXT-SRV-ATTR:user_data"]
        self.assertEqual(RUNNERS["user_data"], base64.b64decode(user_data).decode())

        self.write(count="two")
        fleet.find("error  The last good settings stay in use: ci.yaml: count: 'two' is not valid")
        self.write(count=2, backoff_seconds=[600])
        fleet.find(r"zone-a: Quota.*\n.*zone-a: Quota.*\n.*full  spot  not tried again for 600 s")
        self.assertNotIn("zone-b", fleet.log.read_text())
        note = json.loads(self.shell(f"{STATUS} -f json", "alice").stdout)[0]["Note"]
        self.assertRegex(note, r"full; next try in \d+ s")

        self.quota(cores=-1)
        self.write(count=1, providers=[{**spot, "name": "other"}])
        fleet.find(r"reloaded  count 1")
        # A notice that is withdrawn leaves one server too many, and the newer one goes.
        alice = self.cloud.users["alice"].nova
        alice.post(f"/servers/{server}/metadata", {"metadata": {TIME_KEY: "2999-01-01T00:00:00Z"}})
        substitute = fleet.find(rf"(?s)lost  spot  {own}.*running  other  (\S+)")[1]
        alice.delete(f"/servers/{server}/metadata/{TIME_KEY}")
        fleet.find(rf"spared  spot  {own}.*\n.*removed  other  {substitute}")

        self.cloud.backdate(server, 7200)
        self.preempt(scope=[], drain_hosts=[self.cloud.server(server)[HOST]])
        fleet.find(rf"(?s)lost  spot  {own}  shelved.*running  other")
        self.cloud.wait_for_status(server, "SHELVED_OFFLOADED")
        self.wait_for(
            lambda: json.loads(self.shell(f"{STATUS} -f json", "alice").stdout)[0]["Running"]
        )
        self.cloud.act(server, "unshelve", user="alice")
        fleet.find(rf"returned  spot  {own}.*\n.*removed  other")
        self.wait_for(lambda: server in self.cloud.servers() and len(self.cloud.servers()) == 5)

        fleet.stop(signal.SIGTERM)
        self.assertEqual("Deleted 1 server.\n", self.shell(DELETE, "alice").stdout)
        self.assertEqual(set(strangers), set(self.cloud.servers()))
        self.assertUntouched(*strangers)

    def test_batch_workers_take_the_cheapest_offer(self):
        (self.directory / "prices.yaml").write_text("core_rate: 0.03\nram_rate: 0.005\n")
        self.write(**WORKERS)
        refusal = self.shell(RUN, "alice", fails=True).stderr
        self.assertEqual("ci.yaml: key_name: no key pair is named batch\n", refusal)

        alice = self.cloud.users["alice"].nova
        key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
        alice.post("/os-keypairs", {"keypair": {"name": "batch", "public_key": key}})
        self.addCleanup(alice.delete, "/os-keypairs/batch")
        self.start()
        self.settles(spot=2)
        self.assertEqual({"batch"}, {server["key_name"] for server in self.members()})
        self.write(count=3, penalty=2)
        self.settles(spot=2, steady=1)
        self.write(count=1)
        self.settles(spot=1)

    def test_a_return_to_spot_in_a_group(self):
        self.cloud.update_host("compute-2", status="disabled")
        self.cloud.update_host("compute-1", status="disabled")
        alice = self.cloud.users["alice"].nova
        body = {"server_group": {"name": "apart", "policy": "soft-anti-affinity"}}
        group = alice.post("/os-server-groups", body)["server_group"]["id"]
        self.addCleanup(alice.delete, f"/os-server-groups/{group}")
        quick = {"count": 1, "return_seconds": 1, "young_seconds": 600, "backoff_seconds": [1]}
        self.write(**FIRST | quick, server_group="apart", metadata={"team": "ci", "shard": 1})
        fleet = self.start()
        old = fleet.find(r"(?s)running  steady  (\S+).*refused  spot")[1]

        self.cloud.update_host("compute-1", status="enabled")
        new = fleet.find(r"running  spot  (\S+)")[1]
        # Nova alone knows of the trial, and the old server stays until it is over.
        fleet.stop()
        shutil.rmtree(self.directory / "state")
        fleet = self.start()
        fleet.find("started")
        self.write(server_group="away")
        fleet.find("server_group: no server group is named away")
        self.write(server_group=group, volumes=[{"size": 1}])
        fleet.find("volumes: the cloud has no volume service")
        self.settles(spot=1, steady=1)
        self.write(volumes=[], young_seconds=1)
        fleet.find(f"removed  steady  {old}  replaced on spot by {new}")
        self.settles(spot=1)
        (server,) = self.members()
        self.assertEqual({"team": "ci", "shard": "1"}, server["metadata"])
        self.assertEqual([group], alice.get(f"/servers/{server['id']}")["server"]["server_groups"])


@base.needs_real
class TestFleetVolumes(FleetTestCase):
    def test_volumes_come_and_go_with_their_server(self):
        providers = [{"name": "spot", "flavors": "spot.small", "zones": "zone-a"}]
        self.write(**FIRST | {"count": 1, "image": "tiny", "providers": providers})
        self.write(volumes=[{"size": 2, "type": "__DEFAULT__"}])
        fleet = self.start()
        fleet.find("running  spot")
        self.write(volumes=[{"size": 1, "type": "gold"}])
        fleet.find(r"volumes\[0\].type: no volume type is named gold")
        self.write(count=2, volumes=[{"size": "3G"}, {"size": 1, "boot": True}])
        self.settles(spot=2)
        local, on_volume = (server["id"] for server in self.members())
        volumes = self.cloud.volumes.all()
        self.assertEqual(
            {(local, 2, "false"), (on_volume, 3, "false"), (on_volume, 1, "true")},
            {(v["attachments"][0]["server_id"], v["size"], v["bootable"]) for v in volumes},
        )
        self.write(count=0)
        self.wait_for(lambda: not self.cloud.volumes.all(), "the volumes to go")
