"""Tenants who use their servers at random, and try to dodge a notice."""

import time
from collections import Counter, defaultdict

from keystoneauth1.exceptions import ClientException

from tests.soak import scenario
from watcher_preemptible_sandbox import volumes
from watcher_preemptible_sandbox.client import ApiError
from watcher_preemptible_sandbox.driver import HOST, TASK_STATE

#: What a call can end in while services are down, or when another call came first.
REFUSALS = (ApiError, ClientException)
NOTICE_KEY = "lifecycle:preempt_at"
READY_KEY = "lifecycle:preempt_ready"
SPOT_FLAVORS = [name for name, flavor in scenario.FLAVORS.items() if flavor.policy]
_ON_DEMAND_FLAVORS = ["soak.ondemand-1", "soak.ondemand-2"]

_ROUND_SECONDS = 4
# Demand comes in waves, so that there is need to preempt, and then room to resume.
_WAVE_SECONDS, _HIGH_SECONDS = 90, 65
_HIGH_CPUS, _LOW_CPUS = 32, 16
# More than this could put the targets out of reach.
_MOST_UNPREEMPTIBLE_CPUS = 7
_MOST_SHELVED = 10
_STUCK_SECONDS = 60
_NAMES = ("web", "db", "büro ☃", "=1+1", "<b>x</b>", "%s %(a)s", "n" * 255)


def flavor_of(server):
    return scenario.FLAVORS[server["flavor"]["original_name"]]


def is_unsettled(server):
    return server[TASK_STATE] or server["status"] in ("BUILD", "ERROR", "VERIFY_RESIZE")


def condition_of(server):
    return " ".join(
        filter(None, [server["status"], server[TASK_STATE], server["locked"] and "locked"])
    )


class Tenants:
    def __init__(self, cloud, random, network=None):
        """With a network, some servers get ports on it, and some volumes."""
        self.cloud = cloud
        self.random = random
        self._network = network
        self._hosts = scenario.hosts_in_scope(cloud.settings)
        self.done = Counter()
        self.abandoned_at = {}
        self.said_ready = defaultdict(list)
        self._owners = {client.project_id: name for name, client in cloud.users.items()}
        self._resized = set()
        self._busy_since = {}
        self._unmapped = set()
        self._servers = []
        self._booted_on = Counter()
        #: The servers that are in a server group, and those whose moves hang.
        self.grouped, self.hanging = set(), set()

    def run(self, stop):
        began = time.monotonic()
        period = _ROUND_SECONDS * scenario.slowness(self.cloud.settings).tenants
        while not stop.wait(period - (time.monotonic() - began) % period):
            high = (time.monotonic() - began) % _WAVE_SECONDS < _HIGH_SECONDS
            if self._attempt(self.look):
                self._round(_HIGH_CPUS if high else _LOW_CPUS)

    def move_in(self):
        """Fill the cloud. The oldest servers, first in line, are some that must not go."""
        self._boot("soak.ondemand-2", "alice", self._hosts)
        self._boot("soak.delete-2", scenario.EXCLUDED_TENANT, self._hosts)
        self.fill(SPOT_FLAVORS)

    def look(self):
        """List the servers, but for those that a down cell hides or that Nova has lost."""
        listed = self.cloud.servers().values()
        self._servers = [s for s in listed if "name" in s and s["id"] not in self._unmapped]
        self._booted_on = Counter()
        return self._servers

    def hosts_moved_from(self):
        return sorted(s[HOST] for s in self._servers if s["status"] == "MIGRATING")

    def fill(self, flavors):
        """Boot these flavors in turn, until no host in scope has room."""
        while self._boot(flavors[0], "alice", self._hosts):
            flavors = [*flavors[1:], flavors[0]]

    def boot_on_each(self, hosts, flavors):
        """Return the ids of the new servers."""
        return [self._boot(flavor, "alice", [host]) for flavor in flavors for host in hosts]

    def boot_movable(self, host, group):
        """Boot a small server whose flavor allows a move, in a server group or not."""
        flavor = self.random.choice(["soak.move-1"] * 7 + ["soak.move-2"])
        server_id = self._boot(flavor, "alice", [host], group)
        self.grouped.update([server_id] if group else [])

    def move_out(self):
        """Delete every server that has no task, and return whether none was left."""
        servers = self.look()
        for server in servers:
            if not is_unsettled(server):
                self._attempt(self.scrap, server)
        self.clear_up(patience=20)
        return not servers

    def clear_up(self, patience=_STUCK_SECONDS):
        """Confirm resizes, and get rid of servers that will not come to rest.

        Not all of those have a task: a build can break between two, and a lock bars a confirmation.
        """
        now = time.monotonic()
        busy = [server["id"] for server in self._servers if is_unsettled(server)]
        self._busy_since = {each: self._busy_since.get(each, now) for each in busy}
        for server in self._servers:
            stuck = now - self._busy_since.get(server["id"], now) > patience
            if stuck or server["status"] == "ERROR":
                if self._attempt(self.scrap, server):
                    self.done[f"scrap {condition_of(server)}"] += 1
                    del self._busy_since[server["id"]]
            elif server["status"] == "VERIFY_RESIZE" and not server[TASK_STATE]:
                self._attempt(self._act, server, "confirmResize")

    def scrap(self, server):
        if server["status"] == "BUILD" and not self.cloud.server(server["id"]):
            # Its conductor died before it had mapped it to a cell. No call can delete it.
            self._unmapped.add(server["id"])
            return
        if server[TASK_STATE] == "deleting":  # Nova would ignore another delete.
            self.cloud.act(server["id"], "os-resetState", {"state": "error"})
        self._abandon(server)
        self.cloud.act(server["id"], "forceDelete")

    def _abandon(self, server):
        if server["status"] != "ERROR":
            self.abandoned_at.setdefault(server["id"], time.time())

    def _round(self, wanted_cpus):
        self.clear_up()
        for turn in range(5):
            if self._used_in_scope() < wanted_cpus:
                self._attempt(self._boot_any, turn == 0 and self._may_add_unpreemptible())
        running = [server for server in self._servers if server[HOST]]
        if self._used_in_scope() > wanted_cpus:
            for server in self.random.sample(running, min(3, len(running))):
                self._attempt(self._delete, server)
        moves = (self._delete, self._resize, self._shelve, self._lock, self._rename)
        for server in self.random.sample(self._servers, min(2, len(self._servers))):
            self._attempt(self.random.choice(moves), server)
        # Shelved servers would pile up, and slow every list down.
        for server in [server for server in self._servers if not server[HOST]][_MOST_SHELVED:]:
            self._attempt(self._delete, server)
        for server in running:
            if NOTICE_KEY in server["metadata"] and self.random.random() < 0.25:
                self._attempt(self.random.choice((self._resize, *moves)), server)
            elif NOTICE_KEY in server["metadata"] and self.random.random() < 0.5:
                self._attempt(self._say_ready, server)

    def _attempt(self, move, *arguments):
        try:
            move(*arguments)
        except REFUSALS:
            self.done["refused"] += 1
            return False
        return True

    def _used(self):
        used = Counter(self._booted_on)
        for server in self._servers:
            if server[HOST]:
                used[server[HOST]] += flavor_of(server).vcpus
        return used

    def _used_in_scope(self):
        used = self._used()
        return sum(used[host] for host in self._hosts)

    def _may_add_unpreemptible(self):
        held = sum(
            flavor_of(server).vcpus
            for server in self._servers
            if not flavor_of(server).policy or self._owner(server) == scenario.EXCLUDED_TENANT
        )
        return held + 2 <= _MOST_UNPREEMPTIBLE_CPUS

    def _boot_any(self, unpreemptible):
        flavor, user = self.random.choice(SPOT_FLAVORS), "alice"
        if unpreemptible:
            if self.random.random() < 0.5:
                user = scenario.EXCLUDED_TENANT
            else:
                flavor = self.random.choice(_ON_DEMAND_FLAVORS)
        self._boot(flavor, user, [*self._hosts, scenario.HOST_OUT_OF_SCOPE])

    def _boot(self, flavor, user, hosts, group=None):
        used, size = self._used(), scenario.FLAVORS[flavor].vcpus
        roomy = [host for host in hosts if used[host] + size <= scenario.CPUS_PER_HOST]
        if not roomy:
            return None
        host = self.random.choice(roomy)
        self._booted_on[host] += size
        # The description tells the checker what the flavor was before a resize.
        things = self._draw_things() if self._network else {}
        server_id = self.cloud.boot(
            flavor, host, user=user, description=flavor, group=group, wait=False, **things
        )
        if scenario.FLAVORS[flavor].movable and (fate := self.random.choice(scenario.MOVE_FATES)):
            self.cloud.set_faults(server_id, **fate)
            self.hanging.update([server_id] if fate is scenario.HANG else [])
        self.done.update(["boot", *(f"boot with {thing}" for thing in things)])
        return server_id

    def _draw_things(self):
        root = volumes.new_root(delete_on_termination=True)
        blank = volumes.new_blank(delete_on_termination=True)
        disks = self.random.choice([{}, {}, {"volumes": [root]}, {"volumes": [blank]}])
        return disks | self.random.choice([{}, {"networks": [{"uuid": self._network}]}])

    def _delete(self, server):
        if server["locked"]:
            self._lock(server)
        self._abandon(server)
        self._nova(server).delete(f"/servers/{server['id']}")
        self.done["delete"] += 1

    def _resize(self, server):
        # Once only, or the checker could not tell which flavor a server had when.
        if server["id"] in self._resized or server["status"] != "ACTIVE" or server["locked"]:
            return
        self._resized.add(server["id"])
        allowed = (_ON_DEMAND_FLAVORS if self._may_add_unpreemptible() else []) + SPOT_FLAVORS
        flavor = self.random.choice([name for name in allowed if name != server["description"]])
        self._act(server, "resize", {"flavorRef": self.cloud.flavor_id(flavor)})

    def _shelve(self, server):
        self._act(server, "shelve" if server[HOST] else "unshelve")

    def _say_ready(self, server):
        times, body = self.said_ready[server["id"]], {"metadata": {READY_KEY: "true"}}
        times.append(time.time())
        try:
            self._nova(server).post(f"/servers/{server['id']}/metadata", body)
        finally:  # A call can take long, and can arrive although it fails.
            times.append(time.time())
        self.done["say ready"] += 1

    def _lock(self, server):
        self._act(server, "unlock" if server["locked"] else "lock")

    def _rename(self, server):
        body = {"server": {"name": self.random.choice(_NAMES)}}
        self._nova(server).put(f"/servers/{server['id']}", body)
        self.done["rename"] += 1

    def _act(self, server, action, body=None):
        self.cloud.act(server["id"], action, body, user=self._owner(server))
        self.done[action] += 1

    def _owner(self, server):
        return self._owners[server["tenant_id"]]

    def _nova(self, server):
        return self.cloud.users[self._owner(server)].nova
