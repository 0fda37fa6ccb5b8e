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
from watcher_preemptible_sandbox import layout, ledger
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.calls import calls_since
from watcher_preemptible_sandbox.driver import SandboxDriver

ACTIONS = 5000
_ROUTES = ("/events", "/servers", "/flavors", "/prices", "/quotas")


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox(with_ledger=True) as sandbox:
        cloud = SandboxDriver(sandbox.settings)
        _record_actions(cloud)
        # The follower reads once as it starts. Any later call is then a request's.
        sandbox.configure("preemptible", {"api": {"cache_seconds": 3600}})
        ledger.catch_up(cloud.admin)
        if len(cloud.users["alice"].preemptible.get("/events")["events"]) < 1000:
            raise RuntimeError("the API does not show the recorded actions")
        began = time.time()
        apis = cycle([cloud.users[user].preemptible for user in layout.TENANTS])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda path, api: api.get(path), islice(cycle(_ROUTES), 1000), apis))
        detail = f"they took {time.time() - began:.0f} s"
        calls = calls_since(cloud.settings, began, by_ledger=True)
    # Any service must have Keystone validate a token that it has not seen.
    reads = [call for call in calls if "/v3/auth/tokens" not in call.url]
    yield Figure("validations of the two tenants' tokens", len(calls) - len(reads))
    yield Figure("other calls for 1,000 requests", len(reads), at_most=0, detail=detail)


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
