"""Each scheduler's options, which it keeps in an event audit that is never triggered."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from keystoneauth1 import exceptions

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.audits import GOAL, REQUEST_STRATEGY

PREFIX = "scheduler-options:"
PUBLISH_SECONDS = 300
SHARE_KEPT = 0.1
"""The end of the time limit is kept for the last victim to leave, and the server to be placed."""


@dataclass(frozen=True)
class SchedulerOptions:
    host: str
    published: float
    enabled: bool
    time_limit: int
    audit_template: str | None
    written: Mapping[str, Any]
    """The strategy's parameters that are written in nova.conf."""
    headroom: Mapping[str, float] | None = None
    """What the headroom filter keeps of the cloud, or ``None`` if that filter is not enabled."""

    def terms(self) -> Parameters:
        return _overriding(self.written)

    def is_current(self, now: float) -> bool:
        """A scheduler that was stopped, or replaced by a stock one, leaves its options behind."""
        return now < self.published + 3 * PUBLISH_SECONDS


def publish(watcher: WatcherApi, options: SchedulerOptions) -> None:
    """Raises keystoneauth's errors."""
    name = f"{PREFIX}{options.host[:36]}:{hashlib.sha256(options.host.encode()).hexdigest()[:6]}"
    parameters = {"request": {"scheduler": asdict(options)}}
    body = {"name": name, "audit_type": "EVENT", "goal": GOAL, "strategy": REQUEST_STRATEGY}
    patch = [{"op": "replace", "path": "/parameters", "value": parameters}]
    try:
        watcher.call("PATCH", f"/audits/{name}", patch)
    except exceptions.NotFound:
        with contextlib.suppress(exceptions.Conflict):  # Another worker was quicker.
            watcher.call("POST", "/audits", {**body, "parameters": parameters})


def published(watcher: WatcherApi) -> list[SchedulerOptions]:
    """Return the options of every scheduler that ever published any, the latest first."""
    with reading("Watcher"):
        try:
            rows = watcher.standing_audits(strategy=REQUEST_STRATEGY)
        except exceptions.EndpointNotFound:
            return []
    stored = [r["parameters"]["request"]["scheduler"] for r in rows if r["name"].startswith(PREFIX)]
    names = SchedulerOptions.__dataclass_fields__.keys()  # A later release may publish more.
    options = [
        SchedulerOptions(**{name: each[name] for name in names & each.keys()}) for each in stored
    ]
    return sorted(options, key=lambda each: -each.published)


def as_for_a_boot(
    schedulers: Sequence[SchedulerOptions], now: float, given: Mapping[str, Any] | None = None
) -> Parameters:
    """Return the terms that a boot would bring, with ``given`` on top, and no target."""
    written = next((each.written for each in schedulers if each.is_current(now)), {})
    return _overriding({**written, **(given or {})})


def _overriding(values: Mapping[str, Any]) -> Parameters:
    parameters = Parameters.parse({"cpu_free_percentage": 0, **values})
    return replace(parameters, overrides=frozenset(values)).without_targets()
