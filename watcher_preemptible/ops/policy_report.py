"""Each term that binds a boot, and where it comes from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.model import flavor as specs
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.terms import Stance
from watcher_preemptible.policy.pools import TERM_NAMES, Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.boot_policy import BootPolicy
from watcher_preemptible.readers.live import LiveReader

_PROPERTIES = {
    "min_instance_age": (specs.MIN_AGE, "min_age"),
    "preemption_mode": (specs.POLICY, "policy"),
    "notice_seconds": (specs.NOTICE, "notice"),
}
_STANCES = {
    Stance.ACTS: "yes",
    Stance.WATCHES: "no: the pool only watches",
    Stance.EXCLUDED: "no: the host is excluded",
    Stance.UNRESOLVED: "no: the pool cannot be resolved",
}
_NOVA_CONF = "nova.conf"


class Line(NamedTuple):
    term: str
    value: str | int | None
    source: str


class PolicyReport:
    def __init__(self, reader: LiveReader) -> None:
        self._reader = reader
        self._boots = BootPolicy.read(reader)
        self._pause = reader.records.pause()
        self.policy: Policy = self._boots.policy

    def groups(self) -> list[list[str]]:
        """Return all hosts, in groups for which the report is the same."""
        inside = self._boots.fenced_hosts()
        parts = (
            [host for host in group if (inside is None or host in inside) is wanted]
            for group in self.policy.groups()
            for wanted in (True, False)
        )
        return list(filter(None, parts))

    def on_host(self, host: str, flavor: Flavor | None = None) -> Iterator[Line]:
        pools = self.policy.pools_on(host)
        if flavor:
            yield Line("preemptible", flavor.preemptible, f"flavor: {specs.FLAG}")
            if not flavor.preemptible:
                return
        yield self._preempts(host)
        if self.policy.terms_on(host).stance in (Stance.ACTS, Stance.WATCHES):
            yield from (self._term(host, name, flavor) for name in TERM_NAMES)
        if flavor:
            given = specs.PRIORITY in flavor.extra_specs
            yield Line("priority", flavor.terms.priority, _from_flavor(specs.PRIORITY, given))
            if specs.MIGRATE in flavor.extra_specs:
                yield Line("moves", flavor.terms.movable, f"flavor: {specs.MIGRATE}")
            for key in flavor.terms.invalid:
                yield Line("invalid", flavor.extra_specs[key], f"flavor: {key}")
        for each in pools:
            source = f"pool {each.name}"
            for name, share in each.parameters.percentages.items() if each.parameters else ():
                yield Line(f"{name} kept free", f"{float(share):g}%", source)
            if each.parameters and (max_age := each.parameters.max_instance_age):
                own = flavor and flavor.terms.max_age
                yield Line(
                    "max_instance_age",
                    own or max_age,
                    f"flavor: {specs.MAX_AGE}" if own else source,
                )
            yield from _exclusions(each.scope, source)
        yield from _exclusions(self._boots.fence or Scope(), f"{_NOVA_CONF}: audit_template")

    def on_server(self, server: Server) -> Iterator[Line]:
        if not server.host:
            raise PreemptibleError(f"server {server.id} is {server.status}, and on no host")
        base = self.policy.base
        cloud = self._reader.read_server(server, self._boots.fence or Scope(), base)
        (instance,) = cloud.instances
        dropped = filter_candidates([instance], cloud, base).dropped
        why = next((f"no: {reason.about(instance)}" for reason in dropped), None)
        host_wide = self._preempts(server.host)
        yield Line("candidate now", why or host_wide.value, "this server")
        if instance.flavor.preemptible:
            min_age = self.policy.terms_on(server.host).min_age_for(instance.flavor)
            since = instance.resumed or instance.created
            yield Line("old enough from", to_text(int(since + min_age)), "this server")
        yield from self.on_host(server.host, instance.flavor)

    def _preempts(self, host: str) -> Line:
        terms, options = self.policy.terms_on(host), self._boots.options
        inside = self._boots.fenced_hosts()
        if self._pause:
            value, source = "no: paused", f"pause {self._pause}"
        elif terms.stance is not Stance.ACTS:
            value, source = _STANCES[terms.stance], f"pool {terms.pool}"
        elif not options:
            value, source = "no: no scheduler of ours is known", "Watcher"
        elif not options.enabled:
            value, source = "no: disabled", f"{_NOVA_CONF}: enabled"
        elif inside is not None and host not in inside:
            value, source = "no: outside the template", f"{_NOVA_CONF}: audit_template"
        else:
            value, source = "yes", f"pool {terms.pool}" if terms.pool else "in no pool"
        return Line("boots preempt", value, source)

    def _term(self, host: str, name: str, flavor: Flavor | None) -> Line:
        if flavor and name in _PROPERTIES:
            key, attribute = _PROPERTIES[name]
            if (own := getattr(flavor.terms, attribute)) is not None:
                return Line(name, own, f"flavor: {key}")
        value, giver = self.policy.terms_on(host).value_of(name), self.policy.giver(host, name)
        if name not in (self.policy.base.overrides or ()):
            return Line(name, value, f"pool {giver.name}" if giver else "default")
        if giver and giver.parameters and (pooled := giver.parameters.value_of(name)) != value:
            return Line(
                name, value, f"{_NOVA_CONF}; audits and drains: {pooled}, by pool {giver.name}"
            )
        return Line(name, value, _NOVA_CONF)


def named(hosts: Sequence[str]) -> str:
    return hosts[0] + (f" and {counted(len(hosts) - 1, 'more host')}" if hosts[1:] else "")


def _from_flavor(key: str, given: bool) -> str:
    return f"flavor: {key}" if given else "default"


def _exclusions(scope: Scope, source: str) -> Iterator[Line]:
    for kind, noun in ("projects", "project"), ("instances", "server"):
        for entry in scope.excluded.get(kind, ()):
            yield Line(f"excluded {noun}", entry["uuid"], source)
    for entry in scope.excluded.get("instance_metadata", ()):
        yield Line("excluded metadata", ", ".join(f"{k}={v}" for k, v in entry.items()), source)
