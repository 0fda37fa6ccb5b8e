"""Takes hosts as spares: all that were asked for, or none."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.clock import wait_until
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.engine.gangs import gangs_of
from watcher_preemptible.model.host_owners import hosts_of_others, owners_by_host
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy import schema
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.clearing import Clearing
from watcher_preemptible.records.runner import AuditOutcome, AuditRunner
from watcher_preemptible.spares import hosts as compute
from watcher_preemptible.spares.hosts import ComputeHost, SpareError

# A scheduler that saw a host enabled may still be about to claim it.
_SETTLE_SECONDS = 2


@dataclass(frozen=True)
class HostChoice:
    host: ComputeHost
    victims: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Eviction:
    """How hosts are emptied: the strategy's parameters, and a template whose scope binds them."""

    parameters: Mapping[str, Any] = field(default_factory=dict)
    template: str | None = None

    def terms(self) -> Parameters:
        """Return the parameters, which can protect more than the pools do, and never less."""
        for name in self.parameters.keys() - set(schema.METHOD_NAMES):
            known = ", ".join(schema.METHOD_NAMES)
            raise InvalidParameters(f"{plain(name, 60)}: not one of {known}")
        return replace(Parameters.parse_terms(self.parameters), initiator=Initiator.DRAIN)

    def scope(self, clients: Clients) -> list[Any]:
        if self.template is None:
            return []
        with reading("the audit template"):
            path = f"/audit_templates/{quote(self.template, safe='')}"
            return list(clients.watcher.call("GET", path)["scope"] or ())


def choose(
    clients: Clients,
    hosts: list[ComputeHost],
    name: str | None,
    count: int,
    eviction: Eviction | None = None,
) -> list[HostChoice]:
    """Return the hosts to take. With ``eviction``, some may be in use."""
    if name is not None:
        hosts = [host := compute.named(hosts, name)]
        if not (host.enabled and host.up):
            state = "down" if host.enabled else "disabled for another reason"
            raise SpareError(f"{name} is {'a spare already' if host.spare else state}")
    # A spare is for everybody's servers, and an owner's host could take only its own.
    owners = owners_by_host(clients.nova.aggregates())
    of_others = hosts_of_others(None, owners, (host.name for host in hosts))
    hosts = [host for host in hosts if host.name not in of_others]
    victims = {host: frozenset[str]() for host in compute.empty_among(clients, hosts)}
    if eviction is not None:
        parameters, scope = eviction.terms(), Scope.parse(eviction.scope(clients))
        if len(victims) < count:
            victims = {**_drainable(clients, hosts, scope, parameters), **victims}
    if name is not None and not victims:
        what = "a server" if eviction is None else "a server that may not be preempted"
        raise SpareError(f"{name} has {what}, or one is being placed on it")
    best = sorted(victims, key=lambda host: (len(victims[host]), -host.ram, host.name))
    return [HostChoice(host, victims[host]) for host in compute.first(best, count, "reserved")]


def take(clients: Clients, choices: Sequence[HostChoice], eviction: Eviction | None = None) -> None:
    """Disable the hosts and empty them. On any failure, enable them all again."""
    with contextlib.ExitStack() as undo:
        for choice in choices:
            compute.disable(clients, choice.host)
            undo.callback(compute.enable, clients, choice.host)
        time.sleep(_SETTLE_SECONDS)
        for choice in choices:
            if compute.occupants(clients, choice.host) - choice.victims:
                raise SpareError(f"a server reached {choice.host.name} first; nothing changed")
        if occupied := [choice.host for choice in choices if choice.victims]:
            _drain(clients, occupied, eviction or Eviction())
        undo.pop_all()


def _drainable(
    clients: Clients, hosts: list[ComputeHost], scope: Scope, parameters: Parameters
) -> dict[ComputeHost, frozenset[str]]:
    """Return the hosts that hold nothing but candidates, with those and their gangs."""
    cloud = LiveReader(clients, ApiRecords(clients)).read(scope, parameters)
    candidates: dict[str | None, set[str]] = defaultdict(set)
    for gang in gangs_of(filter_candidates(cloud.instances, cloud, parameters).candidates):
        for member in gang:
            candidates[member.host].update(each.id for each in gang)
    return {
        host: frozenset(candidates[host.name])
        for host in hosts
        if candidates[host.name] and compute.occupants(clients, host) <= candidates[host.name]
    }


def _drain(clients: Clients, hosts: list[ComputeHost], eviction: Eviction) -> None:
    def left() -> set[str]:
        return {server for host in hosts for server in compute.occupants(clients, host)}

    def approve(outcome: AuditOutcome) -> None:
        # Half a host is no spare, so nobody goes unless everybody can.
        if not all_gone(besides=outcome.displaced):
            raise SpareError(
                f"not every server can be preempted; no host is reserved. {outcome.message}"
            )

    def all_gone(besides: frozenset[str] = frozenset()) -> bool:
        # Nova finishes a shelve just after it has freed the allocation.
        return bool(wait_until(lambda: left() <= besides, _SETTLE_SECONDS))

    audits = AuditRunner(clients, Initiator.DRAIN)
    parameters = {**eviction.parameters, "drain_hosts": [host.name for host in hosts]}
    clearing = Clearing(audits, "reserve-spares", parameters, eviction.scope(clients), approve)
    rows = list(clearing.run(len(left())))
    if not all_gone():
        plan = f"action plan {rows[-1].plan_id}" if rows else "Watcher"
        raise SpareError(f"{plan} left servers behind; no host is reserved")
