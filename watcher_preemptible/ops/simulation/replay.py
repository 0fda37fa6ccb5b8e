"""Replays jobs under one setting. The engine makes every decision; its actions take no time."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import takewhile

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision, Victim
from watcher_preemptible.engine.forecast import Forecast
from watcher_preemptible.engine.moving.movers import MOVE_WAIT_SECONDS
from watcher_preemptible.engine.resumption import ResumptionParameters, decide_resumption
from watcher_preemptible.engine.targets.kept_room import NOBODY, is_ample
from watcher_preemptible.engine.verify import verify_each
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.occurrence import Occurrence, overlapping
from watcher_preemptible.model.request import AmountsByHost, Request
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.ops.simulation import views
from watcher_preemptible.ops.simulation.closed_hosts import ClosedHosts
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.reservations import Reservations
from watcher_preemptible.ops.simulation.result import ReplayResult
from watcher_preemptible.ops.simulation.servers import HOUR, Run, Servers
from watcher_preemptible.ops.simulation.setting import ALL, NONE, PACK, Setting, SimulatedAudit
from watcher_preemptible.ops.simulation.timeline import ARRIVING, AUDITING, ENDING, Timeline
from watcher_preemptible.ops.simulation.workload import Job, period_of
from watcher_preemptible.policy.in_force import terms_under
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.schedulers import longest_wait
from watcher_preemptible.scheduler.preemption.choice import hosts_of


@dataclass(eq=False)
class _Boot:
    """An on-demand job that waits for room."""

    run: Run
    parameters: Parameters
    request: Request
    deadline: float = 0
    nominated: Mapping[str, int] = field(default_factory=dict)
    """For how many of its servers its last dry run has found or made room, on each host."""
    reserved: AmountsByHost = field(default_factory=dict)
    """What that left to reservations, on each host."""


@dataclass(eq=False)
class _Plan:
    """Victims that are under notice."""

    victims: Sequence[Victim]
    due: float
    parameters: Parameters
    owner: _Boot | SimulatedAudit
    occurrence: Occurrence | None = None

    @property
    def ids(self) -> set[str]:
        return {each.instance.id for each in self.victims}


class Replay:
    def __init__(self, cloud: Cloud, jobs: Sequence[Job], setting: Setting) -> None:
        simulated = cache(views.as_simulated)
        self._jobs = [
            replace(job, flavor=simulated(job.flavor, setting.moves == ALL, job.count > 1))
            for job in jobs
        ]
        self._setting = setting
        flavors = {name: views.without_devices(each) for name, each in cloud.flavors.items()}
        cloud = replace(cloud, flavors=flavors)
        self._datacenter = Datacenter(cloud, setting.placement == PACK)
        self._policy = views.policy_of(setting, cloud, self._jobs)
        self._timeline = Timeline()
        self._result = ReplayResult()
        self._servers = Servers(self._datacenter, self._timeline, self._result)
        self._reservations = Reservations(
            self._policy, setting.begins, self._datacenter, self._timeline, self._on_change
        )
        self._closed = ClosedHosts(
            self._policy, self._datacenter, self._timeline, self._reservations
        )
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
        period = period_of(self._jobs)
        for start, end in self._timeline.run():
            for name in shares if start < period else ():
                used = datacenter.used[name] / datacenter.capacity[name]
                shares[name] += 100 * used * (min(end, period) - start) / period
        result.utilisation = shares
        result.lost_hours += sum(each.hours(each.remaining) for each in self._servers.shelved)
        result.reservations = self._reservations.result if self._setting.reservations else None
        return result

    def _arrive(self, name: str, job: Job) -> None:
        if job.flavor.preemptible:
            self._result.spot_arrived += job.count
        else:
            self._result.on_demand_arrived += job.count
        self._try_to_boot(Servers.new_run(name, job))

    def _try_to_boot(self, run: Run) -> None:
        setting, job = self._setting, run.job
        self._reservations.create(run)
        if self._start([run], self._closed_to_boot):
            self._reservations.count_start(run, at_once=self._timeline.now == job.arrival)
            return
        if job.flavor.preemptible or not setting.at_boot:
            self._refuse(run)
            return
        parameters = replace(
            setting.at_boot,
            request_flavor="",
            request_count=job.count,
            request_project=job.project or "",
            request_expires_at=self._timeline.now + longest_wait(setting.boot_time_limit),
        )
        request = Request(self._datacenter.demand_of(job.flavor), job.count)
        if of_others := self._closed.by_owners(job):
            request = replace(request, hosts=frozenset(self._datacenter.outside(of_others)))
        boot = _Boot(run, parameters, request)
        self._waiting.append(boot)
        self._ask_for_room(boot)

    def _refuse(self, run: Run) -> None:
        """Let it try again, while it has the patience."""
        self._reservations.delete(run)
        again = self._timeline.now + self._setting.retry_interval
        # The sum of many intervals may be a hair above their product.
        if again <= run.job.arrival + self._setting.retry_for + 0.001:
            self._timeline.at(again, ARRIVING, self._try_to_boot, run)
        elif run.job.flavor.preemptible:
            self._result.spot_refused += run.job.count
        else:
            self._result.on_demand_refused += run.job.count
            self._reservations.count_refusal(run)

    def _closed_to_boot(self, job: Job, boot: _Boot | None = None) -> set[str]:
        """``boot`` is given if it has waited for room."""
        closed = self._closed.as_kept(job) if self._setting.keeps_headroom else set()
        if boot and (closed or boot.reserved):
            # Its dry run has left the reserved room alone, and later ones count on where it lands.
            ready = self._closed.ready_among(boot.nominated, job, boot.reserved)
            return self._datacenter.outside(ready)
        if job.flavor.preemptible:
            return closed | self._promised()
        return closed | self._closed.by_owners(job)

    def _promised(self) -> set[str]:
        """Return the hosts where room is being made, which spot servers may not take."""
        return {host for boot in self._waiting for host in boot.request.planned_hosts}

    def _start(self, runs: Sequence[Run], closed_to: Callable[[Job], set[str]]) -> bool:
        if not (started := self._servers.start(runs, closed_to)):
            return False
        for run in runs:
            self._timeline.at(self._timeline.now + run.remaining, ENDING, self._end, run)
        self._wake()
        for instance in started:
            self._wake_at_its_ages(instance.flavor, instance.host)
        return True

    def _wake_at_its_ages(self, flavor: Flavor, host: str | None) -> None:
        for audit in self._setting.audits if flavor.preemptible else ():
            if terms := audit.preemption:
                self._wake_in(self._terms_on(host, terms).min_age_for(flavor))
                if terms.max_instance_age:
                    self._wake_in(flavor.terms.seconds("max_age", terms.max_instance_age) + 0.001)

    def _end(self, run: Run) -> None:
        if run.ends == self._timeline.now:
            self._servers.finish(run)
            self._reservations.delete(run)
            self._on_change()

    def _on_change(self) -> None:
        self._wake()
        self._boot_waiting()

    def _boot_waiting(self) -> None:
        for boot in list(self._waiting):
            if self._start([boot.run], partial(self._closed_to_boot, boot=boot)):
                self._waiting.remove(boot)
                self._reservations.count_start(boot.run, at_once=False)

    def _ask_for_room(self, boot: _Boot) -> None:
        self._wake_reservations()
        decision = self._dry_run(boot)
        if decision and decision.satisfied and decision.request:
            boot.request = replace(boot.request, planned_hosts=frozenset(decision.request.hosts))
            self._carry_out(decision, boot.parameters, boot)
            # The time limit begins when the notices that it may count on have run out.
            noticed = max((plan.due for plan in self._plans), default=self._timeline.now)
            latest = boot.parameters.request_expires_at or 0
            boot.deadline = min(noticed + self._setting.boot_time_limit, latest)
            self._timeline.at(boot.deadline, AUDITING, self._expire, boot)
        else:
            self._give_up(boot)

    def _expire(self, boot: _Boot) -> None:
        if self._timeline.now >= boot.deadline:
            self._give_up(boot)

    def _give_up(self, boot: _Boot) -> None:
        if boot in self._waiting:
            self._waiting.remove(boot)
            self._refuse(boot.run)
            self._wake_reservations()

    def _wake_in(self, seconds: float) -> None:
        self._timeline.at(self._timeline.now + seconds, ENDING, self._wake)

    def _wake(self) -> None:
        """Have the next cycles run. A cycle is left out if nothing has changed since the last."""
        for audit in self._setting.audits:
            if not audit.reservation_id:
                self._schedule_cycle(audit)
        self._wake_reservations()

    def _wake_reservations(self) -> None:
        """Those that are far from a start have no cycles. The others also heed who waits."""
        for audit in self._setting.audits:
            if audit.reservation_id and self._reservations.near(audit.reservation_id):
                self._schedule_cycle(audit)

    def _schedule_cycle(self, audit: SimulatedAudit) -> None:
        if audit not in self._cycles_due:
            self._cycles_due.add(audit)
            due = -(-self._timeline.now // audit.interval) * audit.interval
            self._timeline.at(due, AUDITING, self._cycle, audit)

    def _cycle(self, audit: SimulatedAudit) -> None:
        changed = bool(audit.preemption and self._preempt_for(audit, audit.preemption))
        changed |= bool(audit.resumption and self._resume_for(audit, audit.resumption))
        changed |= bool(audit.reservation_id and self._reserve_for(audit, audit.reservation_id))
        if changed:
            self._timeline.at(self._timeline.now + audit.interval, AUDITING, self._cycle, audit)
        else:
            self._cycles_due.remove(audit)

    def _preempt_for(self, audit: SimulatedAudit, parameters: Parameters) -> bool:
        always = parameters.max_instance_age or parameters.drain_hosts or parameters.has_request
        if not always and self._datacenter.keeps(parameters.percentages, audit.hosts):
            return False
        decision = decide(self._cloud_of_cycle(audit, parameters), self._with_moves(parameters))
        self._carry_out(decision, parameters, audit)
        self._wake_when_uncapped(decision)
        return bool(decision.victims or decision.moves)

    def _reserve_for(self, audit: SimulatedAudit, reservation_id: str) -> bool:
        for occurrence in self._reservations.near(reservation_id):
            if not (forecast := self._forecast(audit, occurrence)):
                continue
            if decision := forecast.due_now():
                self._carry_out(decision, forecast.parameters, audit, occurrence)
                return True
            self._wake_when_uncapped(forecast.decision)
            if forecast.decision.displaced_ids:
                self._timeline.at(forecast.plan_at, ENDING, self._wake)
        return False

    def _wake_when_uncapped(self, decision: Decision) -> None:
        if Reason.OVER_THE_CAP in decision.passed_over and (recent := self._last_hour()):
            self._timeline.at(recent[0] + HOUR, ENDING, self._wake)

    def _resume_for(self, audit: SimulatedAudit, parameters: ResumptionParameters) -> bool:
        servers, datacenter = self._servers, self._datacenter
        if not (servers.shelved and datacenter.keeps(parameters.percentages, audit.hosts)):
            return False
        cloud = datacenter.cloud(self._timeline.now)
        in_scope = views.in_scope(cloud, audit)
        shelved = [
            each
            for run in servers.shelved
            for each in servers.as_shelved(run)
            if views.covers(audit, each)
        ]
        admission = self._closed.admission()
        resumed = decide_resumption(in_scope, shelved, parameters, cloud, admission).resumed
        chosen = {each.id for each, _where in resumed}
        closed = self._promised() | datacenter.outside(audit.hosts)
        started = [
            self._start(runs, lambda job: closed | self._closed.as_kept(job))
            for runs in servers.shelved_sets()
            if all(each.id in chosen for run in runs for each in run.instances)
        ]
        return any(started)

    def _last_hour(self) -> list[float]:
        return self._preempted_at[bisect_right(self._preempted_at, self._timeline.now - HOUR) :]

    def _whole_cloud(self, owner: _Boot | SimulatedAudit, plan: _Plan | None) -> Cloud:
        """A boot sees the boots that came before it, and a plan the plans that started earlier.

        A reservation's plan sees all others, since a later one may make the rest of its room.
        """
        boots = takewhile(lambda each: each is not owner, self._waiting)
        plans = list(takewhile(lambda each: each is not plan, self._plans))
        if plan and plan.occurrence:
            plans = [each for each in self._plans if each is not plan]
        leaving = {id_: each.due for each in plans for id_ in each.ids}
        cloud = self._datacenter.cloud(self._timeline.now, leaving)
        victim_hosts = self._victim_hosts[len(self._victim_hosts) - len(self._last_hour()) :]
        victim_hosts += [each.host for each in cloud.instances if each.leaves_at is not None]
        cloud = views.under(self._policy, cloud, victim_hosts)
        return replace(cloud, waiting=[each.request for each in boots])

    def _dry_run(self, boot: _Boot, plan: _Plan | None = None) -> Decision | None:
        """Return nothing if the reservations leave it no host."""
        flavors, parameters = {"": views.without_devices(boot.run.job.flavor)}, boot.parameters
        cloud = replace(self._whole_cloud(boot, plan), flavors=flavors)
        if self._setting.reservations:
            # At the end of a notice, the victims of later boots do not count as leaving.
            others = self._waiting[: len(cloud.waiting)] if plan else self._waiting
            rivals = [(each.run.job, each.nominated) for each in others if each is not boot]
            reserved = self._closed.reserved_from(boot.run.job, cloud, rivals)
            cloud, boot.reserved = reserved.taken_from(cloud), reserved.taken
            if reserved.closed_hosts:
                if not (hosts := self._datacenter.outside(reserved.closed_hosts)):
                    return None
                parameters = replace(parameters, request_hosts=tuple(sorted(hosts)))
        if plan:
            decision = decide(cloud, self._after_notice(parameters), only=plan.ids, routes={})
        else:
            decision = decide(cloud, self._with_moves(parameters))
        if decision.satisfied:
            boot.nominated = hosts_of(decision, cloud)
        return decision

    def _cloud_of_cycle(
        self, audit: SimulatedAudit, parameters: Parameters, plan: _Plan | None = None
    ) -> Cloud:
        cloud = views.in_scope(self._whole_cloud(audit, plan), audit)
        if parameters.seeks_moves and (awaiting := self._reservations.awaiting(on_their_way=True)):
            cloud = views.kept_from_moves(cloud, awaiting, self._datacenter.usage)
        return cloud

    def _forecast(
        self, audit: SimulatedAudit, occurrence: Occurrence, plan: _Plan | None = None
    ) -> Forecast | None:
        """Return how an occurrence stands, unless it is plain that nobody has to go for it."""
        reservations, usage = self._reservations, self._datacenter.usage
        awaiting = reservations.beside(occurrence)
        if not (own := next((each for each in awaiting if each.id == occurrence.id), None)):
            return None
        requests = [each.request for each in overlapping(own.id, awaiting) or [own]]
        if not self._waiting and is_ample(requests, usage, NOBODY):
            return None
        victims = plan.ids if plan else ()
        cloud = views.of_reservation(self._whole_cloud(audit, plan), audit, own, awaiting, victims)
        parameters = self._with_moves(reservations.parameters(own))
        return Forecast(reservations.resolved[own.id.reservation_id], own, cloud, parameters)

    def _after_notice(self, parameters: Parameters) -> Parameters:
        """A notice that has been served no longer counts against the time limit."""
        return replace(self._with_moves(parameters), request_expires_at=None)

    def _with_moves(self, parameters: Parameters) -> Parameters:
        return replace(parameters, may_move=self._setting.moves != NONE)

    def _carry_out(
        self,
        decision: Decision,
        parameters: Parameters,
        owner: _Boot | SimulatedAudit,
        occurrence: Occurrence | None = None,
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
            plan = _Plan(decision.victims, due, parameters, owner, occurrence)
            self._plans.append(plan)
            self._timeline.at(due, ENDING, self._end_notice, plan)
        else:
            self._preempt_all(decision.victims)

    def _terms_on(self, host: str | None, parameters: Parameters) -> Terms:
        assert host and parameters.initiator
        return terms_under(self._policy.on(host), parameters, parameters.initiator)

    def _end_notice(self, plan: _Plan) -> None:
        owner = plan.owner
        self._preempt_all(self._verify(plan))
        self._plans.remove(plan)
        self._wake()
        if isinstance(owner, _Boot) and owner in self._waiting:
            self._ask_for_room(owner)

    def _verify(self, plan: _Plan) -> Sequence[Victim]:
        """Return those of its victims that the applier would not spare."""
        owner, parameters = plan.owner, plan.parameters
        if isinstance(owner, _Boot):
            decision = self._dry_run(owner, plan) if owner in self._waiting else None
            return decision.victims if decision else ()
        if not plan.occurrence:
            cloud = self._cloud_of_cycle(owner, parameters, plan)
        elif forecast := self._forecast(owner, plan.occurrence, plan):
            cloud, parameters = forecast.cloud, forecast.parameters
        else:
            return ()
        spared = verify_each(cloud, self._after_notice(parameters), plan.ids, routes={})
        return [each for each in plan.victims if each.instance.id not in spared]

    def _preempt_all(self, victims: Sequence[Victim]) -> None:
        self._servers.preempt(victims)
        self._preempted_at += [self._timeline.now] * len(victims)
        self._victim_hosts += [each.instance.host for each in victims]
        if victims:
            self._wake()
            for audit in self._setting.audits:
                if audit.resumption:
                    self._wake_in(audit.resumption.min_shelved_seconds)
        self._boot_waiting()
