"""The ledger and its readers at 2,000 hosts, against one full read (CPU of all services)"""

import argparse
import contextlib
import re
import time
from collections.abc import Callable, Iterator

import requests

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from benchmarks.usage import Cost, cost_of
from watcher_preemptible.clients import Clients
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible_sandbox import ledger, seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.client import ApiError, Client
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

HOSTS = 2000
# Two of the follower's reads of the hosts, which are the rarest of its costly ones.
IDLE_SECONDS = 800
_ANSWERING = (
    "keystone",
    "placement",
    "network",
    "nova-api",
    "watcher-api",
    "mariadb",
    "preemptible",
)


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox(full=True) as sandbox:
        seeding.seed_full(sandbox, HOSTS - 6)
        cloud = SandboxDriver(sandbox.settings)
        Audits(cloud.admin.watcher).create_pool(cpu_free_percentage=10)
        sandbox.start("horizon")
        clients = Clients(Client(sandbox.settings).session)
        full = cost_of(sandbox, LiveReader(clients, ApiRecords(clients)).read)
        yield Figure("a full read, CPU seconds", full.cpu_seconds, detail=f"{full.seconds:.0f} s")

        first, again = starts(sandbox)
        detail = f"{again.seconds:.1f} s against {first.seconds:.0f} s"
        name = "first answer after a restart / at the first start"
        yield Figure(name, again.seconds / first.seconds, at_most=1 / 20, detail=detail)

        ledger.catch_up(cloud.admin)
        for name, work in {**commands(cloud), "the operators' panel": _panel(cloud)}.items():
            # The median of three, since the follower's own reads fall into some.
            own = sorted(cost_of(sandbox, work).cpu_seconds for _ in range(3))[1]
            yield Figure(
                f"{name} / a full read", own / full.cpu_seconds, 1 / 20, detail=f"{own:.1f} s"
            )

        sandbox.stall(*(name for name in sandbox.status() if not name.startswith(_ANSWERING)))
        hour = cost_of(sandbox, lambda: time.sleep(IDLE_SECONDS)).cpu_seconds * 3600 / IDLE_SECONDS
        sources = cloud.admin.preemptible.get("/admin/sources")["sources"]
        if errors := [each["error"] for each in sources if each["error"]]:
            raise RuntimeError(f"the ledger was not following: {errors}")
        name = "an hour of the follower on an idle cloud / a full read"
        yield Figure(name, hour / full.cpu_seconds, at_most=1 / 2, detail=f"{hour:.0f} s")


def starts(sandbox: Sandbox) -> tuple[Cost, Cost]:
    """Return the costs until a tenant's first answer: with an empty ledger, and after a restart."""
    cloud = SandboxDriver(sandbox.settings)
    alice = cloud.users["alice"].preemptible

    def answers() -> bool:
        with contextlib.suppress(ApiError):
            return len(alice.get("/servers")["servers"]) == 1000
        time.sleep(0.5)
        return False

    def start() -> None:
        sandbox.start("preemptible")
        wait_for(answers, "the first answer", timeout=7200)

    sandbox.kill("preemptible")
    ledger.clear(cloud.databases)
    cloud.databases.run("ledger", "DELETE FROM sources", "DELETE FROM documents")
    first = cost_of(sandbox, start)
    sandbox.kill("preemptible")
    time.sleep(1)  # For its time to be counted among this process's children now.
    return first, cost_of(sandbox, start)


def commands(cloud: SandboxDriver) -> dict[str, Callable[[], None]]:
    def command(name: str, shows: str) -> Callable[[], None]:
        def run() -> None:
            # Each can exit with 1: the cloud is short, and older than its ledger.
            done = cloud.openstack("preemptible", name, check=False)
            if not re.search(shows, done.stdout + done.stderr, re.DOTALL):
                raise RuntimeError(f"{name}: {done.stdout[-500:]}{done.stderr}")

        return run

    return {
        "capacity": command("capacity", "seeded-1000.*These figures are from the ledger"),
        "doctor": command("doctor", "ok +ledger.* targets"),
        "report": command("report", r"Total +\| +\d{4}"),
    }


def _panel(cloud: SandboxDriver) -> Callable[[], None]:
    root, browser = cloud.settings.url("horizon"), requests.Session()
    browser.trust_env = False
    browser.get(f"{root}/auth/login/")
    form = {"username": "admin", "password": cloud.settings.password, "region": "default"}
    token = {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
    browser.post(f"{root}/auth/login/", form | token, allow_redirects=False)

    def load() -> None:
        browser.get(f"{root}/admin/preemption/").raise_for_status()
        if "As of" not in (bars := browser.get(f"{root}/admin/preemption/headroom/").text):
            raise RuntimeError(f"the panel has no bars: {bars[:500]}")

    return load
