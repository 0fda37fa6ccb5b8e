"""Replays jobs under one setting. The engine makes every decision; its actions take no time."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision, Victim
from watcher_preemptible.engine.moving.movers import MOVE_WAIT_SECONDS
from watcher_preemptible.engine.resumption import ResumptionParameters, decide_resumption
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.ops.simulation import views
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.result import ReplayResult
from watcher_preemptible.ops.simulation.servers import HOUR, Run, Servers
from watcher_preemptible.ops.simulation.setting import ALL, NONE, PACK, Setting, SimulatedAudit
from watcher_preemptible.ops.simulation.timeline import ARRIVING, AUDITING, ENDING, Timeline
from watcher_preemptible.ops.simulation.workload import Job, period_of
from watcher_preemptible.policy.in_force import terms_under
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.records.schedulers import longest_wait


@dataclass(eq=False)
class _Boot:
    """An on-demand job that waits for room."""

    run: Run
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
        simulated = cache(views.as_simulated)
        self._jobs = [
            replace(job, flavor=simulated(job.flavor, setting.moves == ALL, job.count > 1))
            for job in jobs
        ]
        self._setting = setting
        flavors = {name: views.without_devices(each) for name, each in cloud.flavors.items()}
        self._datacenter = Datacenter(replace(cloud, flavors=flavors), setting.placement == PACK)
        self._policy = Policy(setting.pools, views.places_of(cloud))
        self._timeline = Timeline()
        self._result = ReplayResult()
        self._servers = Servers(self._datacenter, self._timeline, self._result)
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
        return result

    def _arrive(self, name: str, job: Job) -> None:
        if job.flavor.preemptible:
            self._result.spot_arrived += job.count
        else:
            self._result.on_demand_arrived += job.count
        self._try_to_boot(Servers.new_run(name, job))

    def _try_to_boot(self, run: Run) -> None:
        setting, job = self._setting, run.job
        if self._start([run]):
            return
        if job.flavor.preemptible or not setting.at_boot:
            self._refuse(run)
            return
        parameters = replace(
            setting.at_boot,
            request_flavor="",
            request_count=job.count,
            request_expires_at=self._timeline.now + longest_wait(setting.boot_time_limit),
        )
        boot = _Boot(run, parameters, Request(self._datacenter.demand_of(job.flavor), job.count))
        self._waiting.append(boot)
        self._ask_for_room(boot)

    def _refuse(self, run: Run) -> None:
        """Let it try again, while it has the patience."""
        again = self._timeline.now + self._setting.retry_interval
        # The sum of many intervals may be a hair above their product.
        if again <= run.job.arrival + self._setting.retry_for + 0.001:
            self._timeline.at(again, ARRIVING, self._try_to_boot, run)
        elif run.job.flavor.preemptible:
            self._result.spot_refused += run.job.count
        else:
            self._result.on_demand_refused += run.job.count

    def _closed_to_boot(self, flavor: Flavor) -> set[str]:
        if not flavor.preemptible:
            return set()
        return self._promised() | (
            self._kept_from(flavor) if self._setting.keeps_headroom else set()
        )

    def _kept_from(self, flavor: Flavor) -> set[str]:
        """Return the hosts of the pools whose percentages a spot server would eat into."""
        closed: set[str] = set()
        for audit in self._setting.audits:
            shares = audit.preemption.percentages if audit.preemption else {}
            if not self._datacenter.keeps(shares, audit.hosts, flavor):
                closed.update(self._policy.places.nodes if audit.hosts is None else audit.hosts)
        return closed

    def _promised(self) -> set[str]:
        """Return the hosts where room is being made, which spot servers may not take."""
        return {host for boot in self._waiting for host in boot.request.planned_hosts}

    def _start(
        self, runs: Sequence[Run], closed_to: Callable[[Flavor], set[str]] | None = None
    ) -> bool:
        if not (started := self._servers.start(runs, closed_to or self._closed_to_boot)):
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
            self._wake()
            self._boot_waiting()

    def _boot_waiting(self) -> None:
        self._waiting = [boot for boot in self._waiting if not self._start([boot.run])]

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
            self._give_up(boot)

    def _expire(self, boot: _Boot) -> None:
        if self._timeline.now >= boot.deadline:
            self._give_up(boot)

    def _give_up(self, boot: _Boot) -> None:
        if boot in self._waiting:
            self._waiting.remove(boot)
            self._refuse(boot.run)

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
            self._timeline.at(recent[0] + HOUR, ENDING, self._wake)
        return bool(decision.victims or decision.moves)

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
        resumed = decide_resumption(
            in_scope, shelved, parameters, cloud, Admission(headroom_of(self._policy))
        ).resumed
        chosen = {each.id for each, _where in resumed}
        closed = self._promised() | datacenter.outside(audit.hosts)
        started = [
            self._start(runs, lambda flavor: closed | self._kept_from(flavor))
            for runs in servers.shelved_sets()
            if all(each.id in chosen for run in runs for each in run.instances)
        ]
        return any(started)

    def _last_hour(self) -> list[float]:
        return self._preempted_at[bisect_right(self._preempted_at, self._timeline.now - HOUR) :]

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
            cloud = replace(cloud, flavors={"": views.without_devices(owner.run.job.flavor)})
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
        self._servers.preempt(victims)
        self._preempted_at += [self._timeline.now] * len(victims)
        self._victim_hosts += [each.instance.host for each in victims]
        if victims:
            self._wake()
            for audit in self._setting.audits:
                if audit.resumption:
                    self._wake_in(audit.resumption.min_shelved_seconds)
        self._boot_waiting()
