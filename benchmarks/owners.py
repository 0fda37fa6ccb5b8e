"""Boots beside 100 owners and 20 reservations, against stock Nova (wall time, interleaved)"""

import argparse
from collections.abc import Iterator
from functools import partial

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from benchmarks.scheduling import plain_boots
from watcher_preemptible.model.host_owners import OWNERS_KEY
from watcher_preemptible_sandbox import seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

HOSTS, OWNERS, HOSTS_OF_EACH, RESERVATIONS = 600, 100, 5, 20
# They all last while the boots are timed, which costs the most.
_LASTING = {"starts": "@yearly", "seconds": 366 * 86400}


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox() as stock, running_sandbox() as ours:
        ours.use_scheduler("preemptible")
        clouds = SandboxDriver(ours.settings), SandboxDriver(stock.settings)
        for each in (ours, stock):
            seeding.seed_full(each, HOSTS)
        projects, _the_stock_clouds = map(_give_hosts_away, clouds)
        _reserve(clouds[0], projects[:RESERVATIONS])
        yield plain_boots(*clouds, "on-demand", at_most=1.1)
        yield plain_boots(*clouds, "spot", at_most=1.1, flavor="spot.large")
        # Its hosts alone do not have the reserved room, so others must be looked at.
        yield plain_boots(*clouds, "for one host only", at_most=1.1, flavor="ondemand.gpu")


def _give_hosts_away(cloud: SandboxDriver) -> list[str]:
    """Give most of the added hosts to new projects, and return those."""
    admin, projects = cloud.admin, []
    services = admin.nova.get("/os-services", binary="nova-compute")["services"]
    added = sorted({each["host"] for each in services} - cloud.settings.hosts.keys())
    for number in range(OWNERS):
        name, hosts = f"owner-{number}", added[number * HOSTS_OF_EACH :][:HOSTS_OF_EACH]
        made = admin.keystone.post("/projects", {"project": {"name": name}})
        projects.append(made["project"]["id"])
        path = f"/os-aggregates/{cloud.create_aggregate(name, *hosts)['id']}/action"
        admin.nova.post(path, {"set_metadata": {"metadata": {OWNERS_KEY: projects[-1]}}})
    return projects


def _reserve(cloud: SandboxDriver, projects: list[str]) -> None:
    """Keep a server's room for each, two thirds of what is free, and await their first cycles."""
    watcher = Audits(cloud.admin.watcher)
    watcher.create_pool()
    for number, project in enumerate(projects):
        flavor = "ondemand.small" if number % 10 else "ondemand.large"
        audit = watcher.create_reservation(
            project, interval=3600, flavor=flavor, count=1, project=project, **_LASTING
        )
        wait_for(partial(watcher.plans, audit), "its first cycle", timeout=300)
        if message := watcher.audit(audit)["status_message"]:
            raise RuntimeError(message)
