"""Waves of boots that need room, on a full cloud with two of each service. Each wave loses one.

Every spot server has two vCPUs, and a wave asks for little enough that room can always be made.
So a boot that fails was failed needlessly, and a vCPU that is free afterwards was freed in vain.
"""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.functional.database_line import DatabaseLine
from tests.soak.checker import seconds
from tests.soak.soak import Report
from tests.soak.tenants import NOTICE_KEY
from watcher_preemptible.records.boot_plan import LEASE_SECONDS
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.driver import HOST, SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

# The conductor then misses a dead scheduler sooner than after Nova's default of a minute.
OPTIONS = {"nova": {"DEFAULT": {"rpc_response_timeout": 30}}}
HOSTS = ("compute-1", "compute-2", "compute-3", "compute-4", "gpu-1")
_SERVICES = ("nova-scheduler", "watcher-decision-engine", "watcher-applier")
_DATABASE = "Watcher's database"
_LOSSES = (*_SERVICES, *(f"{name}-2" for name in _SERVICES), _DATABASE)
_WAVE = 8 * ["ondemand.medium"] + 2 * ["ondemand.large"]
_SPOT = {
    f"soak.{policy}-{notice}": {
        "lifecycle:preempt_policy": policy,
        "lifecycle:preempt_notice": str(notice),
    }
    for policy, notice in (("delete", 0), ("delete", 8), ("delete", 25), ("shelve", 8))
}
_HOST_VCPUS, _SPOT_VCPUS = 8, 2
_OUTAGE_SECONDS = 15
_WAVE_SECONDS = 600
OVERCOMMITTED = f"""
    SELECT p.name FROM allocations a JOIN resource_providers p ON p.id = a.resource_provider_id
    JOIN resource_classes c ON c.id = a.resource_class_id AND c.name = 'VCPU'
    GROUP BY p.name HAVING SUM(a.used) > {_HOST_VCPUS}
"""


def soak_boots(sandbox, boots, seed, say=lambda line: None):
    """Run waves until that many boots have been served, or one has shown a violation."""
    with DatabaseLine(sandbox) as line:
        sandbox.start("watcher-decision-engine-2", "watcher-applier-2")
        try:
            return _BootSoak(sandbox, line, random.Random(seed), say).run(boots)
        finally:
            sandbox.kill("watcher-decision-engine-2", "watcher-applier-2")


class _BootSoak:
    def __init__(self, sandbox, line, chance, say):
        self.sandbox, self.line, self.chance, self.say = sandbox, line, chance, say
        self.cloud = SandboxDriver(sandbox.settings)
        self.violations, self.boots, self.victims, self.lost = [], Counter(), Counter(), Counter()

    def run(self, boots):
        for name, terms in _SPOT.items():
            self.cloud.create_flavor(name, _SPOT_VCPUS, extra_specs={**layout.SPOT, **terms})
        # Its cycles take nobody, but clean up after a plan whose applier has died.
        Audits(self.cloud.admin.watcher).create_audit(
            {"cpu_free_percentage": 0}, interval=10, name="soak", auto_trigger=True, force=True
        )
        losses = itertools.cycle(self.chance.sample(_LOSSES, len(_LOSSES)))
        while self.boots["served"] < boots and not self.violations:
            self._wave(next(losses))
        figures = {"boots": self.boots, "victims": self.victims, "lost": self.lost}
        return Report(self.violations, {name: dict(each) for name, each in figures.items()})

    def _wave(self, loss):
        spot = self._fill()
        with ThreadPoolExecutor(1) as pool:
            losing = pool.submit(
                self._lose, loss, self.chance.uniform(1, 14), self.chance.choice((0, 40))
            )
            boots = []
            for flavor in self.chance.sample(_WAVE, len(_WAVE)):
                boots.append(self.cloud.boot(flavor, wait=False))
                time.sleep(self.chance.choice((0, 0, 1)))
            wait_for(lambda: self._have_ended(boots), "the wave's boots", timeout=_WAVE_SECONDS)
        died_at = losing.result() if loss.startswith("nova-scheduler") else None
        wait_for(self._is_at_rest, "the plans and the notices to end", timeout=_WAVE_SECONDS)
        self._judge(spot, boots, died_at)
        self.say(f"after losing {loss}: boots {dict(self.boots)}, victims {dict(self.victims)}")

    def _fill(self):
        """Leave only spot servers, on every vCPU, and return them."""
        for server in self.cloud.servers().values():
            if not (server[HOST] and server["flavor"]["original_name"] in _SPOT):
                self.cloud.admin.nova.delete(f"/servers/{server['id']}")
                self.cloud.wait_for_status(server["id"], "DELETED")
                wait_for(lambda s=server: not self.cloud.allocations(s["id"]), "its room")
        for host in HOSTS:
            for _ in range(self.cloud.free(host)["VCPU"] // _SPOT_VCPUS):
                self.cloud.boot(self.chance.choice(list(_SPOT)), host, user="bob", age=86400)
        return list(self.cloud.servers())

    def _lose(self, loss, after, down_for):
        """Take a service away for a while, and return when it went."""
        time.sleep(after)
        self.lost[loss.removesuffix("-2")] += 1
        if loss == _DATABASE:
            with self.line.cut():
                time.sleep(_OUTAGE_SECONDS)
            return None
        self.sandbox.kill(loss)
        died_at = time.time()
        time.sleep(down_for)
        self.sandbox.start(loss)
        return died_at

    def _have_ended(self, boots):
        if overcommitted := self.cloud.databases.run("placement", OVERCOMMITTED):
            self.violations += {f"{n} is overcommitted" for n in overcommitted} - {*self.violations}
        return all(self.cloud.status(each) != "BUILD" for each in boots)

    def _is_at_rest(self):
        query = (
            "SELECT a.id FROM actions a JOIN action_plans p ON p.id = a.action_plan_id "
            "WHERE p.state = 'ONGOING' AND a.state IN ('PENDING', 'ONGOING')"
        )
        servers = self.cloud.servers().values()
        warned = any(each[HOST] and NOTICE_KEY in each["metadata"] for each in servers)
        return not (warned or self.cloud.databases.run("watcher", query))

    def _judge(self, spot, boots, died_at):
        """``died_at`` is when a scheduler was killed, if one was."""
        servers, served, orphans = self.cloud.servers(), 0, {}
        for boot in map(servers.get, boots):
            fault = boot.get("fault", {}).get("message", "")
            if boot["status"] == "ACTIVE":
                self.boots["served"] += 1
                served += boot["flavor"]["vcpus"]
            elif died_at and fault == "MessagingTimeout" and seconds(boot["created"]) <= died_at:
                self.boots["failed with their own scheduler"] += 1
                orphans[boot["id"]] = boot
            else:
                self.violations.append(f"boot {boot['id']} failed: {fault}")

        # Nobody can know of a scheduler's death before its lease has lapsed.
        told = (each["payload"] for each in self.cloud.notifications("preemptible.preempted"))
        excused = {
            each["resource_id"]
            for each in told
            if orphans.keys() & (each["request_servers"] or ())
            and seconds(each["done_at"]) <= died_at + LEASE_SECONDS
        }
        gone = sum(not servers.get(each, {}).get(HOST) for each in spot)
        needed = served // _SPOT_VCPUS
        self.victims.update({"all": gone, "needed": needed})
        if gone > needed + len(excused):
            self.violations.append(f"{gone} victims went where {needed} would do")
