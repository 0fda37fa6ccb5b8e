"""Where ``fewest`` is to lose the least work, and how much a server would lose."""

from dataclasses import dataclass

from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.terms import SortKey
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters

_YOUNGEST_FIRST = SortKey("age", descending=False)
_HOUR = 3600


@dataclass(frozen=True)
class LostWork:
    now: float
    hosts: frozenset[str]
    """Those whose preference starts with ``age:asc``."""

    @classmethod
    def if_wanted(cls, cloud: Cloud, parameters: Parameters) -> "LostWork | None":
        if parameters.victim_selection != "fewest":
            return None
        terms_on = TermsInForce(cloud, parameters).on
        names = (host.name for host in cloud.hosts)
        hosts = frozenset(name for name in names if terms_on(name).preference[0] == _YOUNGEST_FIRST)
        return cls(cloud.taken_at, hosts) if hosts else None

    def of(self, instance: Instance) -> float:
        """Return it in vCPU hours."""
        return instance.work_at(self.now) / _HOUR
