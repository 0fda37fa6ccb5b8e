"""Which offer to try next, and which servers to give up first."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from watcher_preemptible.model.refusal import NO_CAPACITY, OVER_QUOTA
from watcher_preemptible.tenants.fleet.blueprint import Blueprint, Offer
from watcher_preemptible.tenants.fleet.fleet_file import CHEAPEST, SPREAD, Fleet
from watcher_preemptible.tenants.fleet.member import ALIVE, Member, State


@dataclass(frozen=True)
class Search:
    """The search for one server, across Nova's refusals."""

    spot_first: bool = False
    refused: frozenset[Offer] = frozenset()
    replaces: str | None = None
    """In a return to spot, the id of the on-demand server."""

    def after(self, offer: Offer, refusal: str, offers: Sequence[Offer]) -> "Search":
        alike = (other for other in offers if _shares_refusal(other, offer, refusal))
        return replace(self, refused=self.refused | {offer, *alike})

    def left(self, offers: Sequence[Offer]) -> list[Offer]:
        return [offer for offer in offers if offer not in self.refused]


def _shares_refusal(other: Offer, refused: Offer, refusal: str) -> bool:
    """Nova's own scheduler writes no marker, and then only Nova's quotas can be told apart."""
    if OVER_QUOTA in refusal:
        return other.spot
    if NO_CAPACITY in refusal:
        return (other.flavor, other.zone) == (refused.flavor, refused.zone)
    # A quota is the project's, so another zone would say the same.
    return "quota exceeded" in refusal.lower() and other.flavor == refused.flavor


def next_offer(
    blueprint: Blueprint, search: Search, servers: Collection[Member], resting: Collection[str]
) -> Offer | None:
    fleet = blueprint.fleet
    held = Counter(each.provider for each in servers if each.counts_towards_ceiling)
    alive = Counter(each.provider for each in servers if each.state in ALIVE)
    open_providers = {
        provider.name
        for provider in fleet.providers
        if provider.name not in resting
        and (provider.max_servers is None or held[provider.name] < provider.max_servers)
    }
    # Or an on-demand server would be started only to be replaced.
    spot_first = search.spot_first or (fleet.return_to_spot and fleet.placement == SPREAD)

    def rank(offer: Offer) -> tuple[bool, float]:
        by_placement = {SPREAD: alive[offer.provider], CHEAPEST: blueprint.costs.get(offer, 0)}
        return spot_first and not offer.spot, by_placement.get(fleet.placement, 0)

    offers = [offer for offer in search.left(blueprint.offers) if offer.provider in open_providers]
    return min(offers, key=rank, default=None)


def better_on_spot(blueprint: Blueprint, provider: str) -> set[Offer]:
    """Return the spot offers that a new server would try before this provider's on-demand ones."""
    offers = blueprint.offers
    if blueprint.fleet.placement != SPREAD:
        ranked = sorted(offers, key=lambda offer: blueprint.costs.get(offer, 0))
        offers = list(takewhile(lambda offer: offer.spot or offer.provider != provider, ranked))
    return {offer for offer in offers if offer.spot}


def surplus(fleet: Fleet, alive: Collection[Member]) -> list[Member]:
    """Return the servers beyond the count: those that do least, cost most, or came last."""
    # One that runs a job goes by itself.
    at_work = [each for each in alive if each.state is State.RUNNING or each.frozen]
    spare = [each for each in alive if not (fleet.one_job and each in at_work)]
    # One that is back from a shelve may have put its provider over the ceiling.
    held = Counter(each.provider for each in alive)
    over = {p.name for p in fleet.providers if p.max_servers and held[p.name] > p.max_servers}
    spare.sort(
        key=lambda each: (
            each.provider not in over,
            each.state is State.RUNNING,
            each.spot and fleet.placement != SPREAD,
            -each.created,
        )
    )
    return spare[: max(0, len(alive) - fleet.count)]
