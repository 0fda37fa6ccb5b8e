"""Each term that binds a preemption, and where it comes from."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.model import flavor as specs
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import OWNERS_KEY, is_owner
from watcher_preemptible.model.terms import TERM_NAMES, Governance, Initiator, Terms
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import PoolState, ResolvedPool
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.schedulers import running_schedulers

_PROPERTIES = {
    "min_instance_age": (specs.MIN_AGE, "min_age", Terms.min_age_for),
    "preemption_mode": (specs.POLICY, "policy", Terms.action_for),
    "notice_seconds": (specs.NOTICE, "notice", Terms.notice_for),
}
_CLOSURES = {
    Governance.WATCHES: "no: the pool only watches",
    Governance.SUSPENDED: "no: the pool is suspended",
    Governance.CANCELLED: "no: the pool is cancelled",
    Governance.EXCLUDED: "no: the host is excluded",
    Governance.INVALID: "no: the pool has invalid parameters",
}


class Line(NamedTuple):
    term: str
    value: str | int | None
    source: str


class PolicyReport:
    def __init__(self, reader: LiveReader) -> None:
        self._reader = reader
        self._pause = reader.records.pause()
        self._scheduler = next(iter(running_schedulers(reader.clients.watcher, time.time())), None)
        self.policy = reader.policy()

    def groups(self) -> list[list[str]]:
        """Return all hosts, in groups that have one policy and the same owners."""
        groups = defaultdict(list)
        for number, hosts in enumerate(self.policy.groups()):
            for host in hosts:
                groups[number, self.policy.owners.get(host)].append(host)
        return list(groups.values())

    def on_host(self, host: str, flavor: Flavor | None = None) -> Iterator[Line]:
        if (owners := self.policy.owners.get(host)) is not None:
            yield Line("owners", ", ".join(sorted(owners)) or "nobody", f"aggregate: {OWNERS_KEY}")
        if flavor:
            yield Line("preemptible", flavor.preemptible, f"flavor: {specs.FLAG}")
            if not flavor.preemptible:
                return
        yield self._preempts(host)
        yield from (self._term(host, name, flavor) for name in TERM_NAMES)
        if flavor:
            yield from _of_flavor(flavor)
        for pool in self.policy.binding(host):
            yield from _targets(pool, flavor)
            yield from _exclusions(pool.scope, f"pool {pool.name}")

    def on_server(self, server: Server) -> Iterator[Line]:
        if not server.host:
            raise PreemptibleError(f"server {server.id} is {server.status}, and on no host")
        for_a_boot = Parameters(initiator=Initiator.BOOT)
        cloud = self._reader.read_server(server, Scope(), for_a_boot)
        (instance,) = cloud.instances
        dropped = filter_candidates([instance], cloud, for_a_boot).dropped
        why = next((f"no: {reason.about(instance)}" for reason in dropped), None)
        yield Line("candidate now", why or self._preempts(server.host).value, "this server")
        if instance.flavor.preemptible:
            min_age = self.policy.on(server.host).terms.min_age_for(instance.flavor)
            since = instance.born
            yield Line("old enough from", to_text(int(since + min_age)), "this server")
        if server.host in self.policy.owners:
            is_guest = not is_owner(server.project_id, server.host, self.policy.owners)
            yield Line("guest", is_guest, "this server")
        yield from self.on_host(server.host, instance.flavor)

    def _preempts(self, host: str) -> Line:
        own, scheduler = self.policy.on(host), self._scheduler
        value, source = "yes", f"pool {own.pool}"
        if self._pause:
            value, source = "no: paused", f"pause {self._pause}"
        elif own.governance is Governance.NO_POOL and own.pool:
            value = "no: the pool's scope cannot be resolved"
        elif own.governance is Governance.NO_POOL:
            value, source = "no: the host is in no pool", "no pool"
        elif own.governance is not Governance.ACTS:
            value = _CLOSURES[own.governance]
        elif not scheduler:
            value, source = "no: no nova-scheduler-preemptible is known to run", "Watcher"
        elif not scheduler.enabled:
            value, source = "no: disabled", "nova.conf: enabled"
        elif names := ", ".join(scheduler.removed_options):
            value, source = "no: nova.conf still has obsolete options", f"nova.conf: {names}"
        elif host in self.policy.owners:
            value = "yes, for the host's owners"
        return Line("boots preempt", value, source)

    def _term(self, host: str, name: str, flavor: Flavor | None) -> Line:
        terms, pool = self.policy.on(host).terms, self.policy.source_of(host, name)
        if flavor and name in _PROPERTIES:
            key, attribute, holding_for = _PROPERTIES[name]
            if (own := getattr(flavor.terms, attribute)) == holding_for(terms, flavor):
                return Line(name, own, f"flavor: {key}")
        return Line(name, terms.value_of(name), f"pool {pool.name}" if pool else "no pool")


def named(hosts: Sequence[str]) -> str:
    return hosts[0] + (f" and {counted(len(hosts) - 1, 'more host')}" if hosts[1:] else "")


def _of_flavor(flavor: Flavor) -> Iterator[Line]:
    written = {**(flavor.current_specs or {}), **flavor.extra_specs}
    source = f"flavor: {specs.PRIORITY}" if specs.PRIORITY in written else "default"
    yield Line("priority", flavor.terms.priority, source)
    if specs.MIGRATE in written:
        yield Line("moves", flavor.terms.movable, f"flavor: {specs.MIGRATE}")
    if specs.GROUP in written:
        yield Line("group", flavor.terms.group, f"flavor: {specs.GROUP}")
    for key in flavor.terms.invalid:
        yield Line("invalid", written[key], f"flavor: {key}")


def _targets(pool: ResolvedPool, flavor: Flavor | None) -> Iterator[Line]:
    if not pool.parameters or pool.fault or pool.pool.state is PoolState.CANCELLED:
        return
    source = f"pool {pool.name}"
    for name, share in pool.parameters.percentages.items():
        yield Line(f"{name} kept free", f"{float(share):g}%", source)
    if pooled := pool.parameters.max_instance_age:
        max_age = flavor.terms.seconds("max_age", pooled) if flavor else pooled
        is_own = flavor and max_age == flavor.terms.max_age
        yield Line("max_instance_age", max_age, f"flavor: {specs.MAX_AGE}" if is_own else source)


def _exclusions(scope: Scope, source: str) -> Iterator[Line]:
    for kind, noun in ("projects", "project"), ("instances", "server"):
        for entry in scope.excluded.get(kind, ()):
            yield Line(f"excluded {noun}", entry["uuid"], source)
    for entry in scope.excluded.get("instance_metadata", ()):
        yield Line("excluded metadata", ", ".join(f"{k}={v}" for k, v in entry.items()), source)
