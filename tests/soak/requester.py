"""A tenant whose on-demand boots need room, and some of which can never succeed."""

import contextlib
import time
from collections import Counter

from tests.soak import scenario
from tests.soak.tenants import REFUSALS
from watcher_preemptible_sandbox import volumes
from watcher_preemptible_sandbox.driver import HOST

_CALM_SECONDS = (2, 8)
_POLL_SECONDS = 2
_MOST_POLLS = 60
_QUOTA_GB = 10_000


class Requester:
    """Boots one server at a time on the fullest host, and deletes it once its boot has ended."""

    def __init__(self, cloud, random, network, say):
        self.cloud, self.random, self.say = cloud, random, say
        self.done = Counter()
        self.doomed = set()
        self.abandoned_at = {}
        cloud.volumes.set_quota(gigabytes=_QUOTA_GB)
        full_network = cloud.networks.create("10.1.0.0/30", enable_dhcp=False)
        cloud.networks.add_port(full_network)
        self._kinds = {
            "plain": {},
            "with a port": {"networks": [{"uuid": network}]},
            "from a volume": {"volumes": [volumes.new_root(delete_on_termination=True)]},
            "doomed by quota": {"volumes": [volumes.new_root(_QUOTA_GB + 1)]},
            "doomed by subnet": {"networks": [{"uuid": full_network}]},
        }

    def run(self, stop):
        while True:
            for kind in self.random.sample(list(self._kinds), len(self._kinds)):
                if stop.wait(self.random.uniform(*_CALM_SECONDS)):
                    return
                try:
                    outcome = self._request(kind, stop)
                except REFUSALS:
                    outcome = "refused"
                self.say(f"a boot that needs room, {kind}: {outcome}")
                self.done[f"{kind}: {outcome}"] += 1

    def _request(self, kind, stop):
        server = self.cloud.boot(
            scenario.REQUEST_FLAVOR,
            self._fullest_host(),
            description=scenario.REQUEST_FLAVOR,
            wait=False,
            **self._kinds[kind],
        )
        if kind.startswith("doomed"):
            self.doomed.add(server)
        status = "BUILD"
        for _ in range(_MOST_POLLS):
            if status != "BUILD" or stop.wait(_POLL_SECONDS):
                break
            with contextlib.suppress(*REFUSALS):
                status = self.cloud.status(server)
        if status == "BUILD":
            self.abandoned_at[server] = time.time()
        # If this is refused, the other tenants come upon the server, and delete it in time.
        with contextlib.suppress(*REFUSALS):
            self.cloud.users["alice"].nova.delete(f"/servers/{server}")
        return status

    def _fullest_host(self):
        used = Counter(dict.fromkeys(scenario.hosts_in_scope(self.cloud.settings), 0))
        for server in self.cloud.servers().values():
            if server.get(HOST) in used:
                used[server[HOST]] += server["flavor"]["vcpus"]
        return used.most_common(1)[0][0]
