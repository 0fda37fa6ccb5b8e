"""Decides for a request: the mirror ranks the hosts, and a fresh read of the best has the say."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from watcher_preemptible.engine.candidates import Reason, closed_to_request
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.gangs import with_their_gangs
from watcher_preemptible.engine.hindrances import hindrances
from watcher_preemptible.engine.ranking import Ranking
from watcher_preemptible.model.cloud import UNCONFIRMED, Cloud
from watcher_preemptible.model.host_owners import is_owner
from watcher_preemptible.model.request import FitTest
from watcher_preemptible.model.server_group import ServerGroup
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.schema import MAX_REQUEST_HOSTS
from watcher_preemptible.readers.mirror.estimate import corrected, with_misjudged_hosts
from watcher_preemptible.scheduler.preemption import refusal
from watcher_preemptible.scheduler.preemption.choice import Choice, hosts_of
from watcher_preemptible.scheduler.preemption.snapshot import Snapshot

# So few hosts can all be put through the filters, or read, at no cost to speak of.
_FEW_HOSTS = 16
# After this many servers whose moves the filters refuse, the request does without moves.
_MOST_REFUSED_MOVES = 8
# How many sets of lower ranks are read afresh, before the victims stay as they are.
_RANK_TRIES = 3


class _Allowed(NamedTuple):
    victims: Collection[str] | None
    """Their ids, or ``None`` for any."""
    moves: bool


class DryRun:
    """Its methods raise ``CloudUnreadable``. It remembers what Nova's filters have said."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._filters = snapshot, snapshot.filters
        self._parameters, self._summed = snapshot.parameters, snapshot.summed_parameters
        reserved, of_others = snapshot.reserved, closed_to_request(snapshot.estimate, self._summed)
        closed = self._filters.constraints.group.closed_hosts | reserved.closed_hosts | of_others
        self._is_reserved = bool(reserved.taken or reserved.closed_hosts)
        #: Less those that Nova's filters have refused.
        self._usable = {host.name for host in snapshot.estimate.hosts if host.counts} - closed
        if snapshot.connected_hosts is not None:
            self._usable.intersection_update(snapshot.connected_hosts)
        self._passed: set[str] = set()
        self._estimate, self._underrated = with_misjudged_hosts(
            snapshot.estimate, self._summed, self._filters.with_room, self._passing
        )
        self._underrated -= reserved.taken.keys()  # Placement takes their reserved room for free.
        self._ranking = Ranking(self._estimate, self._summed)
        #: The hosts to which the filters do not let a server move, by its id.
        self._refused_moves: dict[str, set[str]] = {}
        #: The server group of each that it has wanted to move, by its id.
        self._groups: dict[str, list[ServerGroup]] = {}
        #: Those that are read for the sake of a move or a victim, and not for the request.
        self._other_hosts: set[str] = set()
        self._is_capped = False

    def choose(
        self, only: Collection[str] | None = None, avoid: Collection[str] = (), moving: bool = False
    ) -> Choice | None:
        """Return the best way to make room: with victims among ``only``, on no host to ``avoid``.

        With ``only``, servers are moved only if ``moving`` says so.
        """
        allowed = _Allowed(only and self._with_their_gangs(only), moves=moving or only is None)
        if not (best := self._least_harmful(allowed, avoid)):
            return None
        if only is None and (own := self._on_its_own_hosts(best, allowed, avoid)):
            best, avoid = own, {*avoid, *(self._usable - self._own_hosts - own.hosts.keys())}
        return self._by_owners_ranks(best, allowed, avoid)

    def still_holds(self, choice: Choice) -> bool:
        """Return whether an earlier choice's victims and moves are still enough, and all needed."""
        victims = [each.instance.id for each in choice.decision.victims]
        routes = {each.instance.id: each.destination for each in choice.decision.moves}
        cloud = self.snapshot.read(choice.plan.provider_ids, for_moves=bool(routes))
        test = self._filters.fit_test(cloud, choice.hosts)
        # Its notice is running, so the time that is left is no matter.
        parameters = replace(_on(choice.hosts, self._parameters), request_expires_at=None)
        decision = decide(cloud, parameters, only=victims, routes=routes, fit_test=test)
        return decision.satisfied and decision.is_like(choice.decision)

    def usable_hosts(self) -> list[str]:
        """Return hosts on which the request could use any room that appears."""
        if len(self._usable) <= _FEW_HOSTS:
            self._passing(self._usable)
        return sorted(islice(self._passed, MAX_REQUEST_HOSTS))

    def why_not(self) -> str:
        """Return, for the server's owner, why ``choose`` has found nothing."""
        if not (self._usable or self._is_reserved):
            return refusal.NO_HOST
        if self._is_capped:
            return refusal.OVER_THE_LIMIT
        # The estimate knows no locks and no metadata, so it only proposes the hosts to read.
        in_the_way = hindrances(self._estimate, _on(self._usable, self._summed)).values()
        proposed = sorted({str(each.host) for some in in_the_way for each in some})[:_FEW_HOSTS]
        if not (hosts := sorted(self._passing(proposed) | self._passed)[: 2 * _FEW_HOSTS]):
            return refusal.cannot_make_room(self._estimate, {}, self._is_reserved)
        cloud = self.snapshot.read(hosts)
        found = hindrances(cloud, _on(hosts, self._parameters))
        return refusal.cannot_make_room(cloud, found, self._is_reserved)

    @cached_property
    def _own_hosts(self) -> set[str]:
        """Those that the request's project owns."""
        project_id, owners = self._parameters.request_project, self._estimate.owners
        return {host for host in owners if is_owner(project_id, host, owners)}

    @property
    def _spans_hosts(self) -> bool:
        """Whether one choice can involve several hosts."""
        spreads = self._parameters.request_count > 1 and not self._parameters.request_same_host
        return spreads or self._ranking.has_movers

    def _with_their_gangs(self, server_ids: Collection[str]) -> set[str]:
        instances = self._estimate.instances
        some = [each for each in instances if each.id in server_ids]
        return {*server_ids, *(each.id for each in with_their_gangs(some, instances))}

    def _least_harmful(self, allowed: _Allowed, avoid: Collection[str]) -> Choice | None:
        """Read more and more hosts afresh, until the estimate shows that no other could do better.

        Ranks are left aside, or one tenant's would decide whose servers are compared.
        """
        cost, read, best = self._ranking.cost, set[str](), None
        while len(read) < MAX_REQUEST_HOSTS:
            # A host that was read can still be part of something better, beside one that was not.
            done_with = {*avoid, *(() if self._spans_hosts else read)}
            bound = self._lower_bound(allowed, done_with, self._estimate)
            if best and (not bound or cost(bound) >= cost(best.decision)):
                return best if best.decision.satisfied else None
            proposed = [*(hosts_of(bound, self._estimate) if bound else ()), *self._underrated]
            doubling = islice(self._in_order({*read, *avoid}), len(read))
            more = self._passing({*proposed, *doubling} - {*read, *avoid})
            if not (more or _other_hosts_of(bound) - self._other_hosts):
                break
            read |= more
            self._other_hosts |= _other_hosts_of(bound)
            best = self._decide_afresh(read, allowed, bound, ranks={})
            if bound and best.decision.satisfied and best.decision.is_like(bound):
                return best
        return replace(best, proven=False) if best and best.decision.satisfied else None

    def _on_its_own_hosts(
        self, best: Choice, allowed: _Allowed, avoid: Collection[str]
    ) -> Choice | None:
        """Return a choice whose victims are on its project's own hosts, if that takes no more."""
        if not (best.decision.victims and (own := (self._usable & self._own_hosts) - {*avoid})):
            return None
        if all(each.instance.host in own for each in best.decision.victims):
            return best
        if there := self._least_harmful(allowed, self._usable - own):
            hosts = set(there.hosts)
        else:  # They may yet take some of several servers.
            in_order = self._in_order(self._usable - own)
            hosts = self._passing(list(islice(in_order, self._parameters.request_count - 1)))
        if not hosts:
            return None
        other = self._decide_afresh(
            {*hosts, *best.hosts}, allowed, None, {}, prefers_own_hosts=True
        )
        is_better = other.decision.satisfied and other.harm[1] <= best.harm[1]
        has_turned = any(each.instance.host in own for each in other.decision.victims)
        return replace(other, proven=best.proven) if is_better and has_turned else None

    def _by_owners_ranks(self, best: Choice, allowed: _Allowed, avoid: Collection[str]) -> Choice:
        """Return a choice with servers that its victims' owners would rather lose, if any serve."""
        victims = [each.instance for each in best.decision.victims]
        projects = {each.project_id for each in victims if each.project_id}
        if not (projects and (ranks := self.snapshot.ranks_in(projects))):
            return best
        kinds = {(each.project_id, each.flavor.name) for each in victims}
        peers = {i.id for i in self._estimate.instances if (i.project_id, i.flavor.name) in kinds}
        if allowed.victims is not None:
            peers.intersection_update(allowed.victims)
        ranked = _with_ranks(self._estimate, ranks)
        for _try in range(_RANK_TRIES):
            among = allowed._replace(
                victims=self._with_their_gangs(peers) | best.decision.displaced_ids
            )
            wish = self._lower_bound(among, set(avoid), ranked)
            if not wish or wish.is_like(best.decision):
                break
            self._other_hosts |= _other_hosts_of(wish)
            hosts = {*best.hosts, *hosts_of(wish, ranked)}
            other = self._decide_afresh(hosts, among, wish, ranks)
            if _only_trades(other, best):
                return replace(other, proven=best.proven)
            # The estimate knows of no lock, and of no exclusion by metadata.
            peers -= wish.displaced_ids
        return best

    def _lower_bound(self, allowed: _Allowed, avoid: set[str], estimate: Cloud) -> Decision | None:
        """Return the best that the estimate promises, on hosts that pass Nova's filters."""
        batch = 0
        while hosts := self._usable - avoid:
            decision = self._decide(estimate, _on(hosts, self._summed), allowed)
            if not decision.satisfied:
                break
            proposed = set(hosts_of(decision, estimate))
            if self._passing(proposed) == proposed:
                return decision
            # Filters that refuse one host may refuse most, so ask about ever more at once.
            batch = 4 * batch or _FEW_HOSTS
            self._passing(list(islice(self._in_order(avoid | self._passed), batch)))
        return None

    def _decide_afresh(
        self,
        hosts: set[str],
        allowed: _Allowed,
        bound: Decision | None,
        ranks: Mapping[str, float],
        prefers_own_hosts: bool = False,
    ) -> Choice:
        """Read those hosts, and decide on them with Nova's filters as the test of fit."""
        cloud = self.snapshot.read(hosts | self._other_hosts, for_moves=bool(self._other_hosts))
        cloud = _with_ranks(cloud, ranks)
        if self._spans_hosts:
            self._estimate = corrected(self._estimate, cloud)
        # After the cloud, so that Nova counts every server that the cloud has on a host.
        fit_test, parameters = self._filters.fit_test(cloud, hosts), _on(hosts, self._parameters)
        # Only the estimate has whole pools, and so knows which moves would cost their headroom.
        if bound and bound.kept_from:
            cloud = cloud.with_refused_moves(bound.kept_from)
            allowed = allowed._replace(moves=bool(bound.moves))
        asked = replace(parameters, prefers_own_hosts=prefers_own_hosts)
        decision = self._decide(cloud, asked, allowed, fit_test)
        # Nobody goes on the estimate's word, and a gang may have members on hosts that are unread.
        if unread := _other_hosts_of(decision) - hosts - self._other_hosts:
            self._other_hosts |= unread
            return self._decide_afresh(hosts, allowed, bound, ranks, prefers_own_hosts)
        return Choice(
            decision,
            cloud,
            parameters,
            self.snapshot.provider_ids,
            proven=decision.proven,
            needs_fitting=self._filters.constraints.needs_fitting,
            reserved=dict(self.snapshot.reserved.taken),
        )

    def _decide(
        self,
        cloud: Cloud,
        parameters: Parameters,
        allowed: _Allowed,
        fit_test: FitTest | None = None,
    ) -> Decision:
        """Call ``decide``, and again as long as Nova has news about the servers that it moves."""
        while True:
            may_move = allowed.moves and len(self._refused_moves) < _MOST_REFUSED_MOVES
            groups = [group for some in self._groups.values() for group in some]
            known = replace(cloud, server_groups=groups) if groups else cloud
            decision = decide(
                known.with_refused_moves(self._refused_moves),
                replace(parameters, may_move=parameters.may_move and may_move),
                only=allowed.victims,
                fit_test=fit_test,
            )
            if allowed.victims is None:
                self._is_capped |= Reason.OVER_THE_CAP in decision.passed_over
            if not (self._learn_groups(decision, known) or self._learn_refusals(decision)):
                return decision

    def _learn_groups(self, decision: Decision, cloud: Cloud) -> bool:
        """Read the groups of its movers. Return whether any is new."""
        unknown = [each.instance for each in decision.moves if each.instance.id not in self._groups]
        for mover in (each for each in unknown if not cloud.group_of(each)):
            self._groups[mover.id] = self.snapshot.groups_of(mover.id)
            if self._groups[mover.id]:  # The next mover may be of the same group.
                return True
        return False

    def _learn_refusals(self, decision: Decision) -> bool:
        """Put its destinations through Nova's filters. Return whether they refuse any."""
        refused = [
            move.instance.id
            for move in decision.moves
            if move.instance.id not in self._refused_moves
            and self._filters.refusing_move(move.instance.id, [move.destination])
        ]
        everywhere = [host.name for host in self._estimate.hosts]
        for server_id in refused:
            self._refused_moves[server_id] = self._filters.refusing_move(server_id, everywhere)
        return bool(refused)

    def _in_order(self, besides: Collection[str]) -> Iterable[str]:
        """Yield the usable hosts, the most promising first."""
        for host in self._ranking.hosts:
            if host in self._usable and host not in besides:
                yield host

    def _passing(self, hosts: Collection[str]) -> set[str]:
        """Return those that Nova's filters might accept. It is asked once about each."""
        if unknown := self._usable.intersection(hosts) - self._passed:
            self._passed.update(self._filters.might_pass(unknown))
            self._usable -= unknown - self._passed
        return self._passed.intersection(hosts)


def _on(hosts: Iterable[str], parameters: Parameters) -> Parameters:
    return replace(parameters, request_hosts=tuple(hosts))


def _other_hosts_of(decision: Decision | None) -> set[str]:
    """Return its destinations, and the hosts of the victims that may be on none of the request's.

    Those go with their gangs, or free the source of a resize.
    """
    if not decision:
        return set()
    victims = (each.instance for each in decision.victims)
    elsewhere = (each for each in victims if each.goes_with or each.status == UNCONFIRMED)
    return {*(move.destination for move in decision.moves), *(str(i.host) for i in elsewhere)}


def _with_ranks(cloud: Cloud, ranks: Mapping[str, float]) -> Cloud:
    """Return a cloud in which servers have those ranks, by id, and no others."""
    instances = [
        each if each.rank == (rank := ranks.get(each.id, 0)) else replace(each, rank=rank)
        for each in cloud.instances
    ]
    return replace(cloud, instances=instances)


def _only_trades(other: Choice, best: Choice) -> bool:
    """Return whether its victims are other servers, but of the same projects and flavors."""

    def kinds(choice: Choice) -> Counter[tuple[str | None, str]]:
        victims = (each.instance for each in choice.decision.victims)
        return Counter((each.project_id, each.flavor.name) for each in victims)

    differs = other.decision.satisfied and not other.decision.is_like(best.decision)
    return differs and other.harm <= best.harm and kinds(other) <= kinds(best)
