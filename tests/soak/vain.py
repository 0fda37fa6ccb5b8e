"""Finds the victims in vain: those who went for a request that then failed."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.soak.checker import seconds

_PREEMPTED = "preemptible.preempted"
_LAST_EVENTS = {"resize": "compute_finish_resize", "unshelve": "compute_unshelve_instance"}
_WITH_DELETED = {"all_tenants": 1, "changes-since": "2000-01-01T00:00:00Z"}


@dataclass(frozen=True)
class Meddling:
    """What the soak itself did to the requests."""

    #: Whether a fault or the operator got in the way between two times.
    hindered: Callable[[float, float], bool] = lambda began, ended: False
    #: When owners deleted servers that had not failed. Nova records none that has no host.
    abandoned_at: Mapping[str, float] = field(default_factory=dict)
    #: The servers whose boot could never succeed.
    doomed: Collection[str] = ()


class NovaRequest(NamedTuple):
    began: float
    served: bool = False
    failed_at: float = math.inf


def judge_requests(cloud, meddling):
    """Return the violations, and the victims counted by what became of their requests."""
    payloads = (each["payload"] for each in cloud.notifications(_PREEMPTED))
    victims = {payload["action_id"]: payload for payload in payloads}  # One may be sent twice.
    listed = cloud.admin.nova.pages("/servers/detail", "servers", **_WITH_DELETED)
    servers = {server["id"]: server for server in listed}
    violations, counts = [], Counter({"in vain": 0})
    for victim in victims.values():
        for server_id in victim["request_servers"] or ():
            request = _request(cloud, servers.get(server_id), seconds(victim["done_at"]))
            outcome = _outcome(server_id, request, meddling)
            counts[outcome] += 1
            if outcome == "in vain":
                went = f"{victim['action']} of server {victim['resource_id']}"
                violations.append(f"{went}: it went in vain, for server {server_id}")
    return violations, counts


def _request(cloud, server, preempted_at):
    """The server's request that a victim of that time went for."""
    if server is None:  # It never reached a cell.
        return NovaRequest(preempted_at)
    actions = cloud.instance_actions(server["id"])
    for action in actions:
        began = seconds(action["start_time"])
        if action["action"] in _LAST_EVENTS and began <= preempted_at:
            events = _ended_events(cloud, server, action)
            last = _LAST_EVENTS[action["action"]]
            served = any(name == last and result == "Success" for name, result, _ in events)
            errors = [at for _, result, at in events if result == "Error"]
            return NovaRequest(began, served, min(errors, default=math.inf))
    # Nova records a boot only once it is scheduled, and a build that found no other host to try
    # as a success.
    boots = [action for action in actions if action["action"] == "create"]
    ends = [at for boot in boots for *_, at in _ended_events(cloud, server, boot)]
    served = bool(server["OS-SRV-USG:launched_at"])
    return NovaRequest(seconds(server["created"]), served, max(ends, default=math.inf))


def _ended_events(cloud, server, action):
    path = f"/servers/{server['id']}/os-instance-actions/{action['request_id']}"
    events = cloud.admin.nova.get(path)["instanceAction"]["events"]
    return [(e["event"], e["result"], seconds(e["finish_time"])) for e in events if e["result"]]


def _outcome(server_id, request, meddling):
    if server_id in meddling.doomed:
        return "in vain"  # No fault is an excuse: when in doubt, nobody may go.
    if request.served:
        return "request served"
    # Nova keeps whole seconds.
    if meddling.abandoned_at.get(server_id, math.inf) < request.failed_at + 1:
        return "request abandoned"
    return "request hindered" if meddling.hindered(request.began, request.failed_at) else "in vain"
