"""Asks Watcher about a shortlist of hosts, and about more while one outside could do better."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from oslo_log import log

from watcher_preemptible.clients.calls import SERVICE_ERRORS, describe
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import filter_candidates, longest_notice
from watcher_preemptible.engine.hindrances import hindrances
from watcher_preemptible.engine.order import shares_in
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import AcceptedSet, Request
from watcher_preemptible.model.terms import Initiator, ProjectShares
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.schema import MAX_REQUEST_HOSTS
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers.estimate import estimate, with_records
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.readers.topology import check_mostly_up
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audit_client import AuditClient
from watcher_preemptible.records.audits import BOOT_PREFIX
from watcher_preemptible.records.pause import read_marker
from watcher_preemptible.records.schedulers import SHARE_KEPT
from watcher_preemptible.records.shortlist import add_to_shortlist
from watcher_preemptible.records.verdict import Kind, Verdict
from watcher_preemptible.scheduler.waiting.departures import Departures
from watcher_preemptible.scheduler.waiting.destinations import MoveProposal
from watcher_preemptible.scheduler.waiting.errors import NoRoom
from watcher_preemptible.scheduler.waiting.refusal import refusal
from watcher_preemptible.scheduler.waiting.rehearsal import Rehearsal
from watcher_preemptible.scheduler.waiting.request import Situation
from watcher_preemptible.scheduler.waiting.shortlist import GROWTH, Shortlist
from watcher_preemptible.scheduler.waiting.waiter import FULL_LOOK_SECONDS, Waiter

LOG = log.getLogger(__name__)

# No audit answers sooner, so an earlier look would only slow it down.
_HEAD_START = 0.3
# How long to wait for earlier requests to say where they will go.
_TURN_SECONDS = 5
# Watcher checks every item of a parameter many times.
_MOST_SHARES = 300
_REFUSED = (Kind.OUT_OF_REACH, Kind.CAPPED)


class Inquiry:
    """One look at the cloud, and the audits that it takes. ``avoided`` hosts are left out."""

    def __init__(self, waiter: Waiter, audits: AuditClient, avoided: Collection[str]) -> None:
        self._waiter, self._audits, self._avoided = waiter, audits, avoided
        self._records = ApiRecords(waiter.clients)
        self._reader = LiveReader(
            waiter.clients, self._records, clock=waiter.clock, cache=waiter.cache
        )
        #: How Nova was asked about the victims of the verdict, if it had to be.
        self.rehearsal: Rehearsal | None = None
        #: The longest notice that a victim on the shortlist could be owed.
        self.notice = 0
        self._shortlist: Shortlist | None = None
        self._named: set[str] = set()
        self._doubtful: set[str] = set()
        self.situation, self._pools = waiter.clients.together(
            self._survey_in_turn, lambda: self._records.pools(waiter.clock.now())
        )

    def verdict(self, may_preempt: bool, may_move: bool, again: bool) -> Verdict:
        """Return Watcher's answer for the best hosts. Its plan is not started.

        A request that asks ``again`` has met something that Nova's database does not show.
        """
        waiter, situation = self._waiter, self.situation
        # Without victims it may still learn that room is on its way.
        asked = {**self._request(), **({} if may_preempt else {"max_preemptions": 0})}
        self._parameters = parameters = replace(
            Parameters.parse(asked),
            initiator=Initiator.BOOT,
            request_expires_at=self._expiry(notice=math.inf),
        )
        self._scope = Scope.parse(self._exclusions)
        cloud, with_room = waiter.clients.together(self._estimate, situation.with_room)
        self._cloud = cloud = replace(cloud, waiting=self._rivals())
        usable = {h.name for h in cloud.hosts} - {*self._avoided, *situation.group.closed_hosts}
        self._departures = Departures(
            waiter,
            situation.census,
            self._surveyed_at,
            usable,
            partial(estimate, cloud.taken_at, scope=self._scope, policy=self._policy),
        )
        anywhere = situation.demand.required_anywhere
        self._shortlist = shortlist = Shortlist(
            self._informed(cloud) if again else cloud,
            # The estimate has one provider for a host's whole tree, with the traits of them all.
            replace(parameters, request_traits=(*parameters.request_traits, *anywhere)),
            usable,
            with_room,
            situation.passing,
        )
        if not shortlist.hosts:
            if self._avoided:
                return Verdict(Kind.OUT_OF_REACH)
            raise NoRoom("No host could take this server, even after preemption.")

        shares = _shares(cloud)
        self._moves = MoveProposal(
            cloud if may_move else replace(cloud, instances=()),
            parameters,
            shortlist,
            lambda: self._informed(cloud),
        )
        ask = partial(self._ask, asked, shortlist, shares)
        while True:
            self._announce(shortlist)
            if not situation.room_suffices(shortlist.hosts):
                shortlist.learn(self._informed(cloud))
                parameters = replace(parameters, project_shares=shares)
                return self._by_rehearsal(parameters, shortlist, ask)
            verdict = ask()
            if verdict.kind not in (Kind.PLANNED, *_REFUSED):
                return verdict
            victims = None if verdict.kind in _REFUSED else verdict.victims
            if self._moves.widen(None if victims is None else len(victims)):
                self._audits.cancel_plan()
                continue
            settled = victims and not verdict.has_victims_elsewhere and shortlist.proves(victims)
            if not settled:
                shortlist.learn(self._informed(cloud))
            if not shortlist.widen(victims):
                proof = "proven" if shortlist.proves(victims) else "not proven"
                LOG.info("That is %s to be the best, from %d hosts", proof, len(shortlist.hosts))
                return verdict
            self._audits.cancel_plan()

    def refusal(self) -> str:
        """Return, for the server's owner, why a verdict found no room within reach."""
        assert self._shortlist
        # The estimate knows no locks and no metadata, so it only proposes the hosts to read.
        on_usable = replace(self._parameters, request_hosts=tuple(self._shortlist.usable))
        in_the_way = hindrances(self._cloud, on_usable).values()
        proposed = sorted({str(each.host) for some in in_the_way for each in some})[:GROWTH]
        try:
            passing = self.situation.passing(proposed) if proposed else ()
            named = self._on({*self._shortlist.hosts, *passing}, self._parameters)
            cloud = self._reader.read(self._scope, named)
        except SERVICE_ERRORS as error:
            LOG.warning("Cannot tell why no room can be made: %s", describe(error))
            return refusal(self._cloud, {})
        return refusal(cloud, hindrances(cloud, named))

    def follow_departures(self) -> bool:
        """Have the plan's rechecks read the other hosts on which room has begun to appear.

        The census ages while a request waits for its turn, for Watcher and for a notice. A try
        to schedule misses room that is still on its way, or whose host has just fallen silent.
        Return whether the plan is known to be needless, which its recheck could not tell.
        """
        waiter, situation = self._waiter, self.situation
        request = self._parameters.request({})
        assert request
        if not (gaining := self._departures.with_room(request, self._named)):
            return False
        hosts = set(situation.passing(gaining))
        sure = {h for h in hosts if not self.rehearsal and situation.room_suffices([h])}
        if added := sorted(sure)[: MAX_REQUEST_HOSTS - len(self._named)]:
            LOG.info("Room is on its way on %s, which may spare victims", ", ".join(added))
            # Kept from spot servers before anybody is spared for it.
            waiter.announce(hosts=sorted({*waiter.reservation.hosts, *added}))
            add_to_shortlist(waiter.clients.watcher, str(self._audits.audit_id), self._nodes(added))
            self._named.update(added)
        self._doubtful |= hosts - sure
        needless = hosts != sure and self._nova_takes_it_on(self._doubtful)
        self._departures.settle(gaining)
        return needless

    def _nova_takes_it_on(self, hosts: Collection[str]) -> bool:
        """Return whether Nova accepts the whole request there, once the leaving have left."""
        # A new survey, since the old one cannot tell what an on-demand server's going frees.
        situation = self._waiter.request.survey()
        known = sorted(situation.census.provider_ids.keys() & hosts)[:MAX_REQUEST_HOSTS]
        if not known:
            return False
        count = len(self._waiter.waiting_servers())
        rehearsal = self._rehearse(situation, self._parameters, known, count)
        return bool(rehearsal.found and not (rehearsal.found.victims or rehearsal.must_wait))

    def _rehearse(
        self, situation: Situation, parameters: Parameters, hosts: Collection[str], count: int
    ) -> Rehearsal:
        named = replace(
            self._on(hosts, parameters),
            request_count=count,
            request_expires_at=self._expiry(self._longest_notice(hosts)),
        )
        return Rehearsal(self._waiter, situation, self._scope, named)

    def _on(self, hosts: Collection[str], parameters: Parameters) -> Parameters:
        """Return the parameters for a fresh read of those hosts alone."""
        nodes = self._nodes(hosts)
        return replace(
            parameters,
            request_groups=self.situation.demand.numbered(),
            request_hosts=tuple(nodes),
            request_nodes=nodes,
            may_move=False,
        )

    def _by_rehearsal(
        self, parameters: Parameters, shortlist: Shortlist, ask: Callable[..., Verdict]
    ) -> Verdict:
        """Choose with Nova's filters, and leave Watcher to take or refuse that set."""
        waiter = self._waiter
        count = len(waiter.waiting_servers())
        while True:
            rehearsal = self._rehearse(self.situation, parameters, shortlist.hosts, count)
            self.rehearsal = rehearsal
            ids = rehearsal.found and [each.id for each in rehearsal.found.victims]
            if not shortlist.widen(ids):
                break
        if not rehearsal.found:
            return ask(accepted=[])  # Watcher says why.
        if rehearsal.must_wait or not ids:
            self.notice = self._longest_notice(shortlist.hosts)
            return Verdict(Kind.FITS)
        proof = "proven" if rehearsal.found.proven and shortlist.proves(ids) else "not proven"
        LOG.info("Nova accepts the going of %s, %s to be the best", ", ".join(ids), proof)
        waiter.announce(planned_hosts=sorted({*rehearsal.found.servers_by_host, *self._avoided}))
        victims = {each.id: str(each.host) for each in rehearsal.found.victims}
        return ask(accepted=[AcceptedSet(victims, count).stored()])

    @property
    def _exclusions(self) -> list[Any]:
        partners = [{"uuid": each} for each in self.situation.partners]
        return [{"exclude": [{"instances": partners}]}] if partners else []

    def _nodes(self, hosts: Collection[str]) -> dict[str, str]:
        return {host: self.situation.census.provider_ids[host] for host in sorted(hosts)}

    def _survey_in_turn(self) -> Situation:
        waiter, group_id = self._waiter, self._waiter.request.group_id

        def has_turn() -> bool:
            """Where a member of a server group may go depends on where the one before it went."""
            return not group_id or all(each.group_id != group_id for each in waiter.earlier())

        while True:
            waiter.await_peers(has_turn)
            self._surveyed_at = waiter.clock.now()
            situation = waiter.request.survey()
            # One of these that is served from now on holds room that the census does not show.
            self._waiting_then = {each.id for each in waiter.others()}
            if has_turn():  # Word of an earlier one may have come meanwhile.
                return situation

    def _request(self) -> dict[str, Any]:
        waiter, situation = self._waiter, self.situation
        # Lists go as text, since Watcher would check each of their items hundreds of times.
        request = {
            "request_resources": situation.demand.resources,
            "request_traits": ",".join(situation.demand.traits.names()),
            "request_count": len(waiter.request.servers),
            "request_servers": ",".join(waiter.request.servers),
            "request_max_per_host": situation.group.max_per_host,
            "request_same_host": situation.group.same_host,
            "victim_selection": waiter.limits.victim_selection,
        }
        return {name: value for name, value in request.items() if value}

    def _expiry(self, notice: float) -> float:
        """Return when the last victim must have been told to go, if it is owed such a notice."""
        waiter = self._waiter
        return waiter.deadline_with(notice) - SHARE_KEPT * waiter.limits.time_limit

    def _longest_notice(self, hosts: Collection[str]) -> int:
        """Return the longest notice on those hosts, among those for which a boot can wait."""
        cloud, parameters = self._cloud, self._parameters
        on_hosts = [each for each in cloud.instances if each.host in hosts]
        candidates = filter_candidates(on_hosts, cloud, parameters).candidates
        return longest_notice(candidates, cloud, parameters)

    def _estimate(self) -> Cloud:
        waiter, census = self._waiter, self.situation.census
        now = waiter.clock.now()
        check_mostly_up(census.hosts)
        own = Places(dict.fromkeys(census.node_names, ""), [], census.node_names)
        reader = PolicyReader(waiter.clients, waiter.cache, now)
        self._policy = reader.around(own, self._pools, census.flavors)
        return estimate(now, census.hosts, census.servers, self._scope, self._policy)

    def _informed(self, cloud: Cloud) -> Cloud:
        return with_records(cloud, self._reader.activity(), self._policy)

    def _rivals(self) -> list[Request]:
        """Let the earlier requests choose first, or all would aim at the same victim."""
        waiter = self._waiter

        def undecided() -> int:
            return sum(not each.hosts for each in waiter.earlier())

        def one_decides(count: int) -> bool:
            return waiter.await_peers(lambda: undecided() < count, _TURN_SECONDS)

        while (count := undecided()) and one_decides(count):
            pass
        return [
            each.request()
            for each in waiter.others(even_over=self._waiting_then)
            if each.resources and (each.planned_hosts or each.precedes(waiter.reservation))
        ]

    def _announce(self, shortlist: Shortlist) -> None:
        """Keep new room from spot servers."""
        hosts = dict.fromkeys([*shortlist.hosts, *self._avoided, *shortlist.known_to_pass()])
        self._waiter.announce(
            resources=self.situation.demand.resources,
            hosts=sorted(islice(hosts, MAX_REQUEST_HOSTS)),
            planned_hosts=sorted({*shortlist.expected, *self._avoided}),
        )

    def _ask(
        self,
        asked: Mapping[str, Any],
        shortlist: Shortlist,
        shares: Mapping[str, Any],
        **binding: Any,
    ) -> Verdict:
        waiter, server = self._waiter, self._waiter.request.servers[0]
        waiter.check_time(SHARE_KEPT * waiter.limits.time_limit)
        nodes, self._named = self._nodes(shortlist.hosts), set(shortlist.hosts)
        census, helps = self.situation.census, {"nodes": nodes, "shares": shares}
        if destinations := self._moves.destinations:
            both = {*nodes, *destinations}
            helps["nodes"] = {host: census.provider_ids[host] for host in sorted(both)}
            helps["cells"] = {
                host.name: host.move_group for host in census.hosts if host.name in both
            }
        if numbered := self.situation.demand.numbered():
            binding["numbered"] = numbered
        self.notice = self._longest_notice(nodes)
        expiry = to_text(self._expiry(self.notice))
        self._audits.create(
            f"{BOOT_PREFIX}{server}",
            {**asked, "request_hosts": ",".join(nodes), "request_expires_at": expiry},
            self._exclusions,
            binding=binding,
            shortlist=helps,
        )
        full_look_due = waiter.clock.every(FULL_LOOK_SECONDS)

        def answered() -> Verdict | None:
            if (verdict := self._audits.verdict()) or full_look_due():
                waiter.waiting_servers()  # Its owner may have deleted it meanwhile.
                # The engine would say so too, but it may be busy, or stopped.
                if not verdict and (pause := read_marker(waiter.clients.watcher)):
                    return Verdict.paused(pause)
            return verdict

        waiter.clients.together(shortlist.prepare_proof, lambda: waiter.clock.sleep(_HEAD_START))
        verdict = waiter.poll(answered)
        assert verdict
        LOG.info("Audit %s for server %s: %s", self._audits.audit_id, server, verdict)
        return verdict


def _shares(cloud: Cloud) -> ProjectShares:
    """Return the largest projects' shares of each pool that orders by them.

    Watcher would see only their shares of the shortlist.
    """
    by_usage = {
        policy.pool
        for policy in cloud.policies.values()
        if any(each.key == "project_usage" for each in policy.terms.preference)
    }
    shares = {}
    for pool in by_usage:
        largest = sorted(shares_in(cloud, pool).items(), key=lambda pair: -pair[1])
        shares[pool or ""] = {
            str(project): float(share) for project, share in largest[:_MOST_SHARES]
        }
    return shares
