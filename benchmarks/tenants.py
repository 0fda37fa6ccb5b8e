"""What tenants' requests cost the cloud, with 5,000 actions on record (calls)"""

import argparse
import json
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.calls import calls_since
from watcher_preemptible_sandbox.client import ApiError
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

ACTIONS = 5000
_ROUTES = ("/events", "/servers", "/flavors", "/prices", "/quotas")
_CLOUD = ("nova", "placement", "watcher")
#: Both rounds must fall in one period of the cache, which this machine needs longer for.
_CACHE_SECONDS = 120


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox() as sandbox:
        cloud = SandboxDriver(sandbox.settings)
        _record_actions(cloud)
        sandbox.configure("preemptible", {"api": {"cache_seconds": _CACHE_SECONDS}})
        few, _seconds = _round(sandbox, cloud, 10)
        many, seconds = _round(sandbox, cloud, 1000)
    detail = f"{many} calls against {few}; the 1,000 took {seconds:.0f} s"
    yield Figure("calls for 1,000 requests / for 10", many / few, at_most=1, detail=detail)


def _record_actions(cloud: SandboxDriver) -> None:
    watcher = Audits(cloud.admin.watcher)
    for user in layout.TENANTS:
        cloud.boot("spot.small", user=user)
    cloud.boot("spot.large", user="alice", age=7200)
    plan = watcher.recommend({"cpu_free_percentage": 100})["uuid"]
    watcher.run_plan(plan)
    (action,) = watcher.actions(plan)
    copies = []
    for _ in range(ACTIONS - 1):
        action_id = str(uuid.uuid4())
        own = {"action_id": action_id, "resource_id": str(uuid.uuid4())}
        inputs = json.dumps({**action["input_parameters"], **own})
        copies.append((action["uuid"], {"uuid": action_id, "input_parameters": inputs}))
    cloud.databases.copy_rows("watcher", "actions", "uuid", copies)


def _round(sandbox: Sandbox, cloud: SandboxDriver, count: int) -> tuple[int, float]:
    """Return the calls of an API that starts with nothing cached, and the requests' seconds."""
    sandbox.restart("preemptible")
    began, alice = time.time(), cloud.users["alice"].preemptible
    wait_for(lambda: _answers(cloud), "the first read")
    asked_at = time.time()
    apis = cycle([cloud.users[user].preemptible for user in layout.TENANTS])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path, api: api.get(path), islice(cycle(_ROUTES), count), apis))
    seconds = time.time() - asked_at
    page = alice.get("/events", limit=1000)
    if len(page["events"]) < 1000 or not page["next"]:
        raise RuntimeError("the API does not show the recorded actions")
    return sum(call.service in _CLOUD for call in calls_since(cloud.settings, began)), seconds


def _answers(cloud: SandboxDriver) -> bool:
    try:
        return bool(cloud.users["alice"].preemptible.get("/servers")["servers"])
    except ApiError:
        return False
