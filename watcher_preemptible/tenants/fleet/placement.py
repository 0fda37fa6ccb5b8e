"""Which offer to try next, and which servers to give up first."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.tenants.fleet.blueprint import Blueprint, Offer
from watcher_preemptible.tenants.fleet.fleet_file import CHEAPEST, SPREAD, Fleet
from watcher_preemptible.tenants.fleet.member import ALIVE, Member, State


@dataclass(frozen=True)
class Search:
    """The search for one server, across Nova's refusals."""

    spot_first: bool = False
    refused: frozenset[Offer] = frozenset()
    over_quota: frozenset[str] = frozenset()

    def after(self, offer: Offer, refusal: str) -> "Search":
        # A quota is the project's, so another zone would say the same.
        quota = {offer.flavor} if "quota exceeded" in refusal.lower() else set()
        return replace(self, refused=self.refused | {offer}, over_quota=self.over_quota | quota)

    def left(self, offers: Sequence[Offer]) -> list[Offer]:
        return [o for o in offers if o not in self.refused and o.flavor not in self.over_quota]


def next_offer(
    blueprint: Blueprint, search: Search, servers: Collection[Member], resting: Collection[str]
) -> Offer | None:
    fleet = blueprint.fleet
    # A server that is leaving is still paid for.
    held = Counter(each.provider for each in servers if each.state is not State.REFUSED)
    alive = Counter(each.provider for each in servers if each.state in ALIVE)
    open_providers = {
        provider.name
        for provider in fleet.providers
        if provider.name not in resting
        and (provider.max_servers is None or held[provider.name] < provider.max_servers)
    }

    def rank(offer: Offer) -> tuple[bool, float]:
        by_placement = {SPREAD: alive[offer.provider], CHEAPEST: blueprint.costs.get(offer, 0)}
        return search.spot_first and not offer.spot, by_placement.get(fleet.placement, 0)

    offers = [offer for offer in search.left(blueprint.offers) if offer.provider in open_providers]
    return min(offers, key=rank, default=None)


def surplus(fleet: Fleet, servers: Collection[Member]) -> list[Member]:
    """Return the servers beyond the count: those that do least, cost most, or came last."""
    alive = [each for each in servers if each.state in ALIVE]
    # One that runs a job goes by itself.
    spare = [each for each in alive if not (fleet.one_job and each.state is State.RUNNING)]
    spare.sort(
        key=lambda each: (
            each.state is State.RUNNING,
            each.spot and fleet.placement != SPREAD,
            -each.created,
        )
    )
    return spare[: max(0, len(alive) - fleet.count)]
