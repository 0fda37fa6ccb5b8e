"""What each scheduler says of itself, which it keeps in an event audit that is never triggered."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from keystoneauth1 import exceptions

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.records.audits import GOAL, REQUEST_STRATEGY
from watcher_preemptible.records.requests import LONGEST_WAIT

PREFIX = "scheduler-options:"
PUBLISH_SECONDS = 300
SHARE_KEPT = 0.1
"""The end of the time limit is kept for the last victim to leave, and the server to be placed."""
DEFAULT_RPC_TIMEOUT = 1800
"""Nova's ``long_rpc_timeout``."""
# For the scheduler's answer to reach the conductor before that gives up.
_REPLY_SECONDS = 10
#: The multipliers of Nova's weighers that go by how full a host is, and the sign that spreads.
SPREADING_SIGNS = {
    "cpu_weight_multiplier": 1,
    "ram_weight_multiplier": 1,
    "disk_weight_multiplier": 1,
    "io_ops_weight_multiplier": -1,
    "num_instances_weight_multiplier": -1,
}


def longest_wait(time_limit: int, rpc_timeout: int = DEFAULT_RPC_TIMEOUT) -> int:
    """Return how long a boot can wait in all, with its victims' notice on top of the time limit."""
    return max(time_limit, min(rpc_timeout - _REPLY_SECONDS, LONGEST_WAIT))


@dataclass(frozen=True)
class SchedulerRecord:
    host: str
    published: float
    enabled: bool
    time_limit: int
    rpc_timeout: int = DEFAULT_RPC_TIMEOUT
    removed_options: Sequence[str] = ()
    """Those that are still written in its nova.conf, and keep its boots from preempting."""
    multipliers: Mapping[str, float] | None = None
    """Those of ``SPREADING_SIGNS`` whose weighers are in use. ``None`` if they do not tell all."""
    host_subset_size: int = 1

    def is_current(self, now: float) -> bool:
        """A scheduler that was stopped, or replaced by a stock one, leaves its record behind."""
        return now < self.published + 3 * PUBLISH_SECONDS

    def why_too_long(self, notice: int) -> str | None:
        """Return why no boot could wait for such a notice, and what to do, if none could."""
        limit = longest_wait(self.time_limit, self.rpc_timeout) - SHARE_KEPT * self.time_limit
        if not self.enabled or notice < limit:
            return None
        return (
            f"A boot can only wait for a notice of less than {limit:g} s. Shorten the notice, or "
            f"raise [DEFAULT] long_rpc_timeout in nova.conf (more than {LONGEST_WAIT} does not "
            "help)."
        )


def publish(watcher: WatcherApi, record: SchedulerRecord) -> None:
    """Store a scheduler's record. Raises keystoneauth's errors."""
    name = f"{PREFIX}{record.host[:36]}:{hashlib.sha256(record.host.encode()).hexdigest()[:6]}"
    parameters = {"request": {"scheduler": asdict(record)}}
    body = {"name": name, "audit_type": "EVENT", "goal": GOAL, "strategy": REQUEST_STRATEGY}
    patch = [{"op": "replace", "path": "/parameters", "value": parameters}]
    try:
        watcher.call("PATCH", f"/audits/{name}", patch)
    except exceptions.NotFound:
        with contextlib.suppress(exceptions.Conflict):  # Another worker was quicker.
            watcher.call("POST", "/audits", {**body, "parameters": parameters})


def running_schedulers(watcher: WatcherApi, now: float) -> list[SchedulerRecord]:
    """Return the records that are still being renewed, the latest first."""
    with reading("Watcher"):
        try:
            rows = watcher.standing_audits(strategy=REQUEST_STRATEGY)
        except exceptions.EndpointNotFound:
            return []
    stored = [r["parameters"]["request"]["scheduler"] for r in rows if r["name"].startswith(PREFIX)]
    names = SchedulerRecord.__dataclass_fields__.keys()  # Earlier releases stored more.
    records = (
        SchedulerRecord(**{key: each[key] for key in names & each.keys()}) for each in stored
    )
    return sorted((each for each in records if each.is_current(now)), key=lambda r: -r.published)
