"""The policy as one decision meets it: the pools' terms, with the decision's own on top."""

from dataclasses import replace

from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.terms import PROTECTION, HostPolicy, Initiator, Terms
from watcher_preemptible.policy.parameters import Parameters


class TermsInForce:
    """Own parameters can protect more than the pools do, and never less."""

    def __init__(self, cloud: Cloud, parameters: Parameters) -> None:
        self.initiator = parameters.initiator or cloud.initiator
        self._cloud, self._own = cloud, parameters
        # Hosts with one policy share one value, and hashing it would cost more than all the rest.
        self._by_policy_id: dict[int, Terms] = {}

    def is_open(self, host: str | None) -> bool:
        """Return whether this initiator may take any server off a host."""
        return self._cloud.policy_on(host).governance.admits(self.initiator)

    def on(self, host: str | None) -> Terms:
        policy = self._cloud.policy_on(host)
        if id(policy) not in self._by_policy_id:
            self._by_policy_id[id(policy)] = terms_under(policy, self._own, self.initiator)
        return self._by_policy_id[id(policy)]


def terms_under(policy: HostPolicy, own: Parameters, initiator: Initiator) -> Terms:
    """Return the terms that hold for an initiator with those parameters, on such a host."""
    if initiator.has_own_terms or policy.governance.is_ungoverned:
        terms = replace(policy.terms.strengthened_by(own, PROTECTION), preference=own.preference)
    else:
        # A boot or a drain takes the pools' terms. A default that it merely carries is no wish.
        terms = policy.terms.strengthened_by(own, own.stated_terms)
    return replace(terms, forced=initiator is Initiator.FORCED_DRAIN)
