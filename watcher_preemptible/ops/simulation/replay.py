"""Replays jobs under one setting. The engine makes every decision; its actions take no time."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision, Victim
from watcher_preemptible.engine.moving.movers import MOVE_WAIT_SECONDS
from watcher_preemptible.engine.resumption import ResumptionParameters, Shelved, decide_resumption
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.ops.simulation import views
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.result import ReplayResult
from watcher_preemptible.ops.simulation.setting import ALL, NONE, PACK, Setting, SimulatedAudit
from watcher_preemptible.ops.simulation.timeline import ARRIVING, AUDITING, ENDING, Timeline
from watcher_preemptible.ops.simulation.workload import Job
from watcher_preemptible.policy.in_force import terms_under
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.records.schedulers import longest_wait

_HOUR = 3600


@dataclass(eq=False)
class _Server:
    instance: Instance
    remaining: float
    """The seconds that it still has to run, as of its last start or stop."""
    ends: float | None = None


@dataclass(eq=False)
class _Boot:
    """An on-demand server that waits for room."""

    server: _Server
    parameters: Parameters
    request: Request
    deadline: float = 0


@dataclass(eq=False)
class _Plan:
    """Victims that are under notice."""

    ids: set[str]
    due: float
    parameters: Parameters
    owner: _Boot | SimulatedAudit


class Replay:
    def __init__(self, cloud: Cloud, jobs: Sequence[Job], setting: Setting) -> None:
        if setting.moves == ALL:
            movable = cache(views.made_movable)
            jobs = [replace(job, flavor=movable(job.flavor)) for job in jobs]
        self._jobs, self._setting = jobs, setting
        flavors = {name: views.without_devices(each) for name, each in cloud.flavors.items()}
        self._datacenter = Datacenter(replace(cloud, flavors=flavors), setting.placement == PACK)
        self._policy = Policy(setting.pools, views.places_of(cloud))
        self._timeline = Timeline()
        self._result = ReplayResult()
        self._servers: dict[str, _Server] = {}
        self._shelved: dict[str, Shelved] = {}
        self._waiting: list[_Boot] = []
        self._plans: list[_Plan] = []
        self._preempted_at: list[float] = []
        self._victim_hosts: list[str | None] = []
        self._cycles_due: set[SimulatedAudit] = set()

    def run(self, on_arrival: Callable[[], object] = lambda: None) -> ReplayResult:
        datacenter, result = self._datacenter, self._result
        for number, job in enumerate(self._jobs):
            self._timeline.at(job.arrival, ARRIVING, self._arrive, f"{number:09}", job)
            self._timeline.at(job.arrival, ARRIVING, on_arrival)
        demands = map(datacenter.demand_of, {job.flavor for job in self._jobs})
        asked = {need.resource_class for demand in demands for need in demand.needs}
        shares = {name: 0.0 for name in sorted(asked) if datacenter.capacity.get(name)}
        # The same period under every setting, although a resumed instance may run past it.
        period = max(job.arrival + job.duration for job in self._jobs)
        for start, end in self._timeline.run():
            for name in shares if start < period else ():
                used = datacenter.used[name] / datacenter.capacity[name]
                shares[name] += 100 * used * (min(end, period) - start) / period
        result.utilisation = shares
        result.lost_hours += sum(self._servers[id_].remaining for id_ in self._shelved) / _HOUR
        return result

    def _arrive(self, id_: str, job: Job) -> None:
        now, setting, flavor = self._timeline.now, self._setting, job.flavor
        instance = Instance(id_, id_, None, flavor, frozenset(), now, now, job.project)
        server = self._servers[id_] = _Server(instance, job.duration)
        self._result.spot_arrived += flavor.preemptible
        self._result.on_demand_arrived += not flavor.preemptible
        if flavor.preemptible:
            if not self._boot_spot(server):
                self._result.spot_refused += 1
        elif self._boot(server):
            pass
        elif setting.at_boot:
            expiry = now + longest_wait(setting.boot_time_limit)
            parameters = replace(setting.at_boot, request_flavor="", request_expires_at=expiry)
            boot = _Boot(server, parameters, Request(self._datacenter.demand_of(flavor)))
            self._waiting.append(boot)
            self._ask_for_room(boot)
        else:
            self._result.on_demand_refused += 1

    def _boot_spot(self, server: _Server) -> bool:
        kept = self._kept_from(server) if self._setting.keeps_headroom else set()
        return self._boot(server, self._promised() | kept)

    def _kept_from(self, server: _Server) -> set[str]:
        """Return the hosts of the pools whose percentages a spot server would eat into."""
        closed: set[str] = set()
        for audit in self._setting.audits:
            shares = audit.preemption.percentages if audit.preemption else {}
            if not self._datacenter.keeps(shares, audit.hosts, server.instance.flavor):
                closed.update(self._policy.places.nodes if audit.hosts is None else audit.hosts)
        return closed

    def _promised(self) -> set[str]:
        """Return the hosts where room is being made, which spot servers may not take."""
        return {host for boot in self._waiting for host in boot.request.planned_hosts}

    def _boot(self, server: _Server, avoid: Collection[str] = ()) -> bool:
        if not (host := self._datacenter.find_host(server.instance.flavor, avoid)):
            return False
        self._datacenter.start(server.instance, host)
        server.ends = self._timeline.now + server.remaining
        self._timeline.at(server.ends, ENDING, self._end, server)
        self._wake()
        flavor = server.instance.flavor
        for audit in self._setting.audits if flavor.preemptible else ():
            if terms := audit.preemption:
                self._wake_in(self._terms_on(host, terms).min_age_for(flavor))
                if terms.max_instance_age:
                    self._wake_in(flavor.terms.seconds("max_age", terms.max_instance_age) + 0.001)
        return True

    def _end(self, server: _Server) -> None:
        if server.ends == self._timeline.now:
            self._stop(server)
            self._boot_waiting()

    def _stop(self, server: _Server) -> None:
        self._datacenter.stop(server.instance.id)
        server.remaining, server.ends = (server.ends or 0) - self._timeline.now, None
        self._wake()

    def _boot_waiting(self) -> None:
        self._waiting = [boot for boot in self._waiting if not self._boot(boot.server)]

    def _ask_for_room(self, boot: _Boot) -> None:
        decision = self._decide(boot.parameters, boot)
        if decision.satisfied and decision.request:
            boot.request = replace(boot.request, planned_hosts=frozenset(decision.request.hosts))
            self._carry_out(decision, boot.parameters, boot)
            # The time limit begins when the notices that it may count on have run out.
            noticed = max((plan.due for plan in self._plans), default=self._timeline.now)
            latest = boot.parameters.request_expires_at or 0
            boot.deadline = min(noticed + self._setting.boot_time_limit, latest)
            self._timeline.at(boot.deadline, AUDITING, self._expire, boot)
        else:
            self._refuse(boot)

    def _expire(self, boot: _Boot) -> None:
        if self._timeline.now >= boot.deadline:
            self._refuse(boot)

    def _refuse(self, boot: _Boot) -> None:
        if boot in self._waiting:
            self._waiting.remove(boot)
            self._result.on_demand_refused += 1

    def _wake_in(self, seconds: float) -> None:
        self._timeline.at(self._timeline.now + seconds, ENDING, self._wake)

    def _wake(self) -> None:
        """Have the next cycles run. A cycle is left out if nothing has changed since the last."""
        now = self._timeline.now
        for audit in self._setting.audits:
            if audit not in self._cycles_due:
                self._cycles_due.add(audit)
                due = -(-now // audit.interval) * audit.interval
                self._timeline.at(due, AUDITING, self._cycle, audit)

    def _cycle(self, audit: SimulatedAudit) -> None:
        changed = bool(audit.preemption and self._preempt_for(audit, audit.preemption))
        changed |= bool(audit.resumption and self._resume_for(audit, audit.resumption))
        if changed:
            self._timeline.at(self._timeline.now + audit.interval, AUDITING, self._cycle, audit)
        else:
            self._cycles_due.remove(audit)

    def _preempt_for(self, audit: SimulatedAudit, parameters: Parameters) -> bool:
        always = parameters.max_instance_age or parameters.drain_hosts or parameters.has_request
        if not always and self._datacenter.keeps(parameters.percentages, audit.hosts):
            return False
        decision = self._decide(parameters, audit)
        self._carry_out(decision, parameters, audit)
        if Reason.OVER_THE_CAP in decision.passed_over and (recent := self._last_hour()):
            self._timeline.at(recent[0] + _HOUR, ENDING, self._wake)
        return bool(decision.victims or decision.moves)

    def _resume_for(self, audit: SimulatedAudit, parameters: ResumptionParameters) -> bool:
        if not (self._shelved and self._datacenter.keeps(parameters.percentages, audit.hosts)):
            return False
        cloud = self._datacenter.cloud(self._timeline.now)
        in_scope = views.in_scope(cloud, audit)
        shelved = [each for each in self._shelved.values() if views.covers(audit, each)]
        resumed = decide_resumption(in_scope, shelved, parameters, cloud, self._policy).resumed
        closed = self._promised() | self._datacenter.outside(audit.hosts)
        return sum(self._resume(self._servers[each.id], closed) for each, _where in resumed) > 0

    def _resume(self, server: _Server, avoid: set[str]) -> bool:
        server.instance = replace(server.instance, resumed=self._timeline.now)
        if booted := self._boot(server, avoid | self._kept_from(server)):
            since = self._shelved.pop(server.instance.id).shelved_at
            self._result.shelved_hours += (self._timeline.now - since) / _HOUR
            self._result.resumed += 1
        return booted

    def _last_hour(self) -> list[float]:
        return self._preempted_at[bisect_right(self._preempted_at, self._timeline.now - _HOUR) :]

    def _decide(
        self, parameters: Parameters, owner: _Boot | SimulatedAudit, plan: _Plan | None = None
    ) -> Decision:
        """A boot sees the boots that came before it, and a plan the plans that started earlier."""
        boots = takewhile(lambda each: each is not owner, self._waiting)
        plans = takewhile(lambda each: each is not plan, self._plans)
        leaving = {id_: each.due for each in plans for id_ in each.ids}
        cloud = self._datacenter.cloud(self._timeline.now, leaving)
        victim_hosts = self._victim_hosts[len(self._victim_hosts) - len(self._last_hour()) :]
        victim_hosts += [each.host for each in cloud.instances if each.leaves_at is not None]
        cloud = views.under(self._policy, cloud, victim_hosts)
        cloud = replace(cloud, waiting=[each.request for each in boots])
        if isinstance(owner, _Boot):
            cloud = replace(
                cloud, flavors={"": views.without_devices(owner.server.instance.flavor)}
            )
        else:
            cloud = views.in_scope(cloud, owner)
        parameters = replace(parameters, may_move=self._setting.moves != NONE)
        return decide(cloud, parameters, only=plan.ids if plan else None, routes={})

    def _carry_out(
        self, decision: Decision, parameters: Parameters, owner: _Boot | SimulatedAudit
    ) -> None:
        """Moves come first. Then all victims share one wait, the longest notice among them."""
        for move in decision.moves:
            self._datacenter.move(move.instance.id, move.destination, self._timeline.now)
            self._result.moved += 1
            self._wake()
            self._wake_in(MOVE_WAIT_SECONDS)
        going = [victim.instance for victim in decision.victims]
        notices = (self._terms_on(each.host, parameters).notice_for(each.flavor) for each in going)
        if notice := max(notices, default=0):
            due = self._timeline.now + notice
            self._plans.append(plan := _Plan({each.id for each in going}, due, parameters, owner))
            self._timeline.at(due, ENDING, self._end_notice, plan)
        else:
            self._preempt_all(decision.victims)

    def _terms_on(self, host: str | None, parameters: Parameters) -> Terms:
        assert host and parameters.initiator
        return terms_under(self._policy.on(host), parameters, parameters.initiator)

    def _end_notice(self, plan: _Plan) -> None:
        """Decide again among the victims, and spare those that are no longer needed."""
        owner = plan.owner
        if isinstance(owner, SimulatedAudit) or owner in self._waiting:
            # The notice has been served, so it no longer counts against the time limit.
            served = replace(plan.parameters, request_expires_at=None)
            self._preempt_all(self._decide(served, owner, plan).victims)
        self._plans.remove(plan)
        self._wake()
        if isinstance(owner, _Boot) and owner in self._waiting:
            self._ask_for_room(owner)

    def _preempt_all(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            self._preempt(victim)
        self._boot_waiting()

    def _preempt(self, victim: Victim) -> None:
        instance, now = victim.instance, self._timeline.now
        self._stop(server := self._servers[instance.id])
        self._preempted_at.append(now)
        self._victim_hosts.append(instance.host)
        self._result.preempted += 1
        if victim.action != SHELVE:
            self._result.lost_hours += server.remaining / _HOUR
            return
        demand = self._datacenter.demand_of(instance.flavor)
        self._shelved[instance.id] = Shelved(
            *(instance.id, instance.name, instance.flavor, demand, now),
            project_id=instance.project_id,
            former_host=instance.host,
        )
        for audit in self._setting.audits:
            if audit.resumption:
                self._wake_in(audit.resumption.min_shelved_seconds)
