"""Replays jobs under one setting. The engine makes every decision; its actions take no time."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.cloud import Cloud, Instance
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision, Victim
from watcher_preemptible.engine.demand import Request
from watcher_preemptible.engine.flavor import SHELVE
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.resumption import Shelved, decide_resumption
from watcher_preemptible.simulation.clock import ARRIVING, AUDITING, ENDING, Clock
from watcher_preemptible.simulation.datacenter import Datacenter
from watcher_preemptible.simulation.outcome import Outcome
from watcher_preemptible.simulation.setting import Setting
from watcher_preemptible.simulation.workload import Job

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


@dataclass(eq=False)
class _Plan:
    """Victims that are under notice."""

    ids: set[str]
    due: float
    parameters: Parameters
    boot: _Boot | None


class Replay:
    def __init__(self, cloud: Cloud, jobs: Sequence[Job], setting: Setting) -> None:
        self._jobs, self._setting = jobs, setting
        self._datacenter = Datacenter(cloud)
        self._clock = Clock()
        self._outcome = Outcome()
        self._servers: dict[str, _Server] = {}
        self._shelved: dict[str, Shelved] = {}
        self._waiting: list[_Boot] = []
        self._plans: list[_Plan] = []
        self._preempted_at: list[float] = []
        self._cycle_due = False

    def run(self, on_arrival: Callable[[], object] = lambda: None) -> Outcome:
        datacenter, outcome = self._datacenter, self._outcome
        for number, job in enumerate(self._jobs):
            self._clock.at(job.arrival, ARRIVING, self._arrive, f"{number:09}", job)
            self._clock.at(job.arrival, ARRIVING, on_arrival)
        demands = map(datacenter.demand_of, {job.flavor for job in self._jobs})
        asked = {need.resource_class for demand in demands for need in demand.needs}
        shares = {name: 0.0 for name in sorted(asked) if datacenter.capacity.get(name)}
        # The same period under every setting, although a resumed instance may run past it.
        period = max(job.arrival + job.duration for job in self._jobs)
        for start, end in self._clock.run():
            for name in shares if start < period else ():
                used = datacenter.used[name] / datacenter.capacity[name]
                shares[name] += 100 * used * (min(end, period) - start) / period
        outcome.utilisation = shares
        outcome.lost_hours += sum(self._servers[id_].remaining for id_ in self._shelved) / _HOUR
        return outcome

    def _arrive(self, id_: str, job: Job) -> None:
        now, setting, flavor = self._clock.now, self._setting, job.flavor
        instance = Instance(id_, id_, None, flavor, frozenset(), now, now, job.project)
        server = self._servers[id_] = _Server(instance, job.duration)
        if flavor.preemptible:
            kept = setting.audit.percentages if setting.audit and setting.headroom_filter else {}
            if not (self._datacenter.keeps(kept, flavor) and self._boot(server, self._promised())):
                self._outcome.spot_refused += 1
        elif self._boot(server):
            pass
        elif setting.at_boot:
            expiry = now + setting.boot_time_limit
            parameters = replace(setting.at_boot, request_flavor="", request_expires_at=expiry)
            boot = _Boot(server, parameters, Request(self._datacenter.demand_of(flavor)))
            self._waiting.append(boot)
            self._ask_for_room(boot)
            self._clock.at(expiry, AUDITING, self._refuse, boot)
        else:
            self._outcome.on_demand_refused += 1

    def _promised(self) -> set[str]:
        """Return the hosts where room is being made, which spot instances may not take."""
        return {host for boot in self._waiting for host in boot.request.planned_hosts}

    def _boot(self, server: _Server, avoid: Collection[str] = ()) -> bool:
        if not (host := self._datacenter.find_host(server.instance.flavor, avoid)):
            return False
        self._datacenter.start(server.instance, host)
        server.ends = self._clock.now + server.remaining
        self._clock.at(server.ends, ENDING, self._end, server)
        self._wake()
        if (audit := self._setting.audit) and (flavor := server.instance.flavor).preemptible:
            self._wake_in(audit.min_age_for(flavor))
            if audit.max_instance_age:
                self._wake_in((flavor.terms.max_age or audit.max_instance_age) + 0.001)
        return True

    def _end(self, server: _Server) -> None:
        if server.ends == self._clock.now:
            self._stop(server)
            self._boot_waiting()

    def _stop(self, server: _Server) -> None:
        self._datacenter.stop(server.instance.id)
        server.remaining, server.ends = (server.ends or 0) - self._clock.now, None
        self._wake()

    def _boot_waiting(self) -> None:
        self._waiting = [boot for boot in self._waiting if not self._boot(boot.server)]

    def _ask_for_room(self, boot: _Boot) -> None:
        decision = self._decide(boot.parameters, boot)
        if decision.satisfied and decision.request:
            boot.request = replace(boot.request, planned_hosts=frozenset(decision.request.hosts))
            self._carry_out(decision.victims, boot.parameters, boot)
        else:
            self._refuse(boot)

    def _refuse(self, boot: _Boot) -> None:
        if boot in self._waiting:
            self._waiting.remove(boot)
            self._outcome.on_demand_refused += 1

    def _wake_in(self, seconds: float) -> None:
        self._clock.at(self._clock.now + seconds, ENDING, self._wake)

    def _wake(self) -> None:
        """Have the next cycle run. A cycle is left out if nothing has changed since the last."""
        if not self._cycle_due:
            self._cycle_due, interval = True, self._setting.interval
            self._clock.at(-(-self._clock.now // interval) * interval, AUDITING, self._cycle)

    def _cycle(self) -> None:
        audit, resumption = self._setting.audit, self._setting.resumption
        changed = False
        if audit and (
            audit.max_instance_age
            or audit.drain_hosts
            or audit.has_request
            or not self._datacenter.keeps(audit.percentages)
        ):
            decision = self._decide(audit)
            self._carry_out(decision.victims, audit)
            changed = bool(decision.victims)
            if Reason.OVER_THE_CAP in decision.passed_over and (recent := self._last_hour()):
                self._clock.at(recent[0] + _HOUR, ENDING, self._wake)
        if resumption and self._shelved and self._datacenter.keeps(resumption.percentages):
            cloud = self._datacenter.cloud(self._clock.now)
            for each, _host in decide_resumption(cloud, self._shelved.values(), resumption).resumed:
                changed |= self._resume(self._servers[each.id])
        self._cycle_due = changed
        if changed:
            self._clock.at(self._clock.now + self._setting.interval, AUDITING, self._cycle)

    def _resume(self, server: _Server) -> bool:
        server.instance = replace(server.instance, resumed=self._clock.now)
        if booted := self._boot(server, self._promised()):
            since = self._shelved.pop(server.instance.id).shelved_at
            self._outcome.shelved_hours += (self._clock.now - since) / _HOUR
            self._outcome.resumed += 1
        return booted

    def _last_hour(self) -> list[float]:
        return self._preempted_at[bisect_right(self._preempted_at, self._clock.now - _HOUR) :]

    def _decide(
        self, parameters: Parameters, boot: _Boot | None = None, plan: _Plan | None = None
    ) -> Decision:
        """A boot sees the boots that came before it, and a plan the plans that started earlier."""
        boots = takewhile(lambda each: each is not boot, self._waiting)
        plans = takewhile(lambda each: each is not plan, self._plans)
        leaving = {id_: each.due for each in plans for id_ in each.ids}
        cloud = self._datacenter.cloud(self._clock.now, leaving)
        cloud = replace(
            cloud,
            waiting=[each.request for each in boots],
            preemptions_last_hour=len(self._last_hour()) + len(leaving),
            flavors={"": boot.server.instance.flavor} if boot else cloud.flavors,
        )
        return decide(cloud, parameters, only=plan.ids if plan else None)

    def _carry_out(
        self, victims: Sequence[Victim], parameters: Parameters, boot: _Boot | None = None
    ) -> None:
        """All victims of a plan share one wait, as long as the longest notice among them."""
        going = [victim.instance for victim in victims]
        if notice := max((parameters.notice_for(each.flavor) for each in going), default=0):
            plan = _Plan({each.id for each in going}, self._clock.now + notice, parameters, boot)
            self._plans.append(plan)
            self._clock.at(plan.due, ENDING, self._end_notice, plan)
        else:
            self._preempt_all(victims)

    def _end_notice(self, plan: _Plan) -> None:
        """Decide again among the victims, and spare those that are no longer needed."""
        if plan.boot is None or plan.boot in self._waiting:
            # The notice has been served, so it no longer counts against the time limit.
            served = replace(plan.parameters, request_expires_at=None)
            self._preempt_all(self._decide(served, plan.boot, plan).victims)
        self._plans.remove(plan)
        self._wake()
        if plan.boot and plan.boot in self._waiting:
            self._ask_for_room(plan.boot)

    def _preempt_all(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            self._preempt(victim)
        self._boot_waiting()

    def _preempt(self, victim: Victim) -> None:
        instance, now = victim.instance, self._clock.now
        self._stop(server := self._servers[instance.id])
        self._preempted_at.append(now)
        self._outcome.preempted += 1
        if victim.action != SHELVE:
            self._outcome.lost_hours += server.remaining / _HOUR
            return
        demand = self._datacenter.demand_of(instance.flavor)
        self._shelved[instance.id] = Shelved(
            instance.id, instance.name, instance.flavor, demand, now
        )
        if resumption := self._setting.resumption:
            self._wake_in(resumption.min_shelved_seconds)
