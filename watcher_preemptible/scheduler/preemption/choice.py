"""What a dry run has chosen, and the plan that comes of it."""

import math
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.verify import verify_whole
from watcher_preemptible.model.cloud import OWN_HOST, Cloud, Instance
from watcher_preemptible.model.request import AmountsByHost
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.planned import actions_for


@dataclass(frozen=True)
class Choice:
    """A decision for a request, with the fresh read on which it rests."""

    decision: Decision
    cloud: Cloud
    """The hosts that were read for it."""
    parameters: Parameters
    provider_ids: Mapping[str, str]
    proven: bool
    """Whether no other host, and no other set, could do better."""
    needs_fitting: bool = False
    reserved: AmountsByHost = field(default_factory=dict)
    """The room that counts as used in its cloud, since it is other projects' reservations'."""

    @cached_property
    def hosts(self) -> dict[str, int]:
        """The hosts to nominate, and how many of the request's servers each is to take."""
        return hosts_of(self.decision, self.cloud)

    @cached_property
    def awaited(self) -> list[Instance]:
        """The servers on its hosts that are leaving anyway."""
        return [each for each in self.cloud.instances if each.host in self.hosts and each.is_going]

    @property
    def awaited_until(self) -> float:
        """When the last of their notices ends."""
        return max((each.leaves_at or 0 for each in self.awaited), default=0)

    @property
    def all_up(self) -> bool:
        """Whether none of its hosts is silent."""
        return all(host.up for host in self.cloud.hosts if host.name in self.hosts)

    @property
    def is_ready(self) -> bool:
        """Whether the room is there now."""
        return self.all_up and not (self.awaited or self.decision.displaced_ids)

    @property
    def harm(self) -> tuple[float, int, int]:
        """Its victims' highest level, their number, and that of its moves."""
        levels = [each.instance.level for each in self.decision.victims]
        return max(levels, default=-math.inf), len(levels), len(self.decision.moves)

    @cached_property
    def plan(self) -> BootPlan:
        """Its actions, with their ids, and what the applier needs to verify them."""
        decision, parameters = self.decision, self.parameters
        actions = [
            (kind, replace(inputs, leased=True, action_id=str(uuid.uuid4())))
            for kind, inputs in actions_for(decision, self.cloud, parameters)
        ]
        touched = {*self.hosts, *(h for _, i in actions for h in (i.host, i.destination) if h)}
        victims = [each.instance.id for each in decision.victims]
        routes = {each.instance.id: each.destination for each in decision.moves}
        on_hosts = replace(parameters, request_hosts=tuple(self.hosts))
        # The applier has no filters, and goes by Placement alone.
        seem_needless = bool(verify_whole(self.cloud, on_hosts, victims, routes))
        return BootPlan(
            servers=parameters.request_servers,
            resources=parameters.request_resources,
            hosts=self.hosts,
            provider_ids={host: self.provider_ids[host] for host in sorted(touched)},
            actions=actions,
            filters_need_all=self.needs_fitting or seem_needless,
            summary=decision.summary(),
            indicators=decision.indicators,
            reserved={host: each for host, each in self.reserved.items() if host in touched},
        )

    @property
    def is_in_flux(self) -> bool:
        """Whether Placement has a claim on its hosts that Nova's view of them may lack.

        A claim is there before its host has fitted the server, and after that has let it go.
        """
        held = Counter[tuple[str | None, str]]()
        for each in self.cloud.instances:
            own = ((name, n) for provider, name, n in each.allocation if provider == OWN_HOST)
            held.update({(each.host, name): amount for name, amount in own})
        return any(
            inventory.used > held[host.name, name] + self.reserved.get(host.name, {}).get(name, 0)
            for host in self.cloud.hosts
            for name, inventory in host.inventories.items()
            if host.name in self.hosts
        )


def hosts_of(decision: Decision, cloud: Cloud) -> dict[str, int]:
    """Return how many of a request's servers each host is to take.

    Those that gain room come first, and then those whose room is there already.
    """
    outcome = decision.request
    assert outcome
    later = {each.host for each in cloud.instances if each.is_going}
    later |= {host.name for host in cloud.hosts if not host.up}
    ordered = sorted(outcome.room, key=lambda host: (host not in outcome.hosts, host in later))
    places = (host for host in ordered for _ in range(outcome.room[host]))
    return dict(Counter(islice(places, outcome.count)))
