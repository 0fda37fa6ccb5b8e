"""The lives of the simulated servers, and the work that they finish or lose."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.engine.decision import Victim
from watcher_preemptible.engine.resumption import Shelved
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.result import ReplayResult
from watcher_preemptible.ops.simulation.timeline import Timeline
from watcher_preemptible.ops.simulation.workload import Job

HOUR = 3600


@dataclass(eq=False)
class Run:
    """A job's servers, which start and stop as one."""

    job: Job
    instances: list[Instance]
    remaining: float
    """The seconds that it still has to run, as of its last start or stop."""
    ends: float | None = None
    shelved_at: float | None = None

    def hours(self, seconds: float) -> float:
        """Return that time in hours, summed over its servers."""
        return self.job.count * seconds / HOUR

    @property
    def work(self) -> float:
        """The vCPU hours that it has run, as of its last stop."""
        return self.job.flavor.vcpus * self.hours(self.job.duration - self.remaining)


class Servers:
    def __init__(self, datacenter: Datacenter, timeline: Timeline, result: ReplayResult) -> None:
        self._datacenter, self._timeline, self._result = datacenter, timeline, result
        self._running: dict[str, Run] = {}
        self.shelved: list[Run] = []

    @staticmethod
    def new_run(name: str, job: Job) -> Run:
        group = name if job.count > 1 else job.group and repr((job.project, job.group))
        # As in a real cloud, the engine knows a group only where the flavor has a rule for it.
        group_id = group if job.flavor.terms.group else None
        instances = [
            Instance(id_, id_, None, job.flavor, frozenset(), 0, 0, job.project, group_id=group_id)
            for id_ in (f"{name}.{number:05}" for number in range(job.count))
        ]
        return Run(job, instances, job.duration)

    def start(
        self, runs: Sequence[Run], closed_to: Callable[[Job], Collection[str]]
    ) -> list[Instance]:
        """Boot or resume all of their servers, or none. Return those that now have a host."""
        now, datacenter = self._timeline.now, self._datacenter
        placed: list[Instance] = []
        for run in runs:
            for each in run.instances:
                if not (host := datacenter.find_host(each.flavor, closed_to(run.job))):
                    for undone in placed:
                        datacenter.stop(undone.id)
                    return []
                if run.shelved_at is None:
                    each = replace(each, created=now, updated=now)
                else:
                    each = replace(each, resumed=now, updated=now)
                placed.append(datacenter.start(each, host))
        for run in runs:
            self._count_start(run)
            run.ends, run.shelved_at = now + run.remaining, None
            self._running.update((each.id, run) for each in run.instances)
        return placed

    def finish(self, run: Run) -> None:
        self._stop(run)
        if run.job.flavor.preemptible:
            self._result.finished_work += run.work

    def preempt(self, victims: Sequence[Victim]) -> None:
        """Stop the victims' runs. One that has lost a server for good is lost whole."""
        actions: dict[Run, set[str]] = defaultdict(set)
        for victim in victims:
            actions[self._running[victim.instance.id]].add(victim.action)
        self._result.preempted += len(victims)
        for run, taken in actions.items():
            self._stop(run)
            if taken == {SHELVE}:
                run.shelved_at = self._timeline.now
                self.shelved.append(run)
            else:
                self._result.lost_hours += run.hours(run.remaining)
                self._result.lost_work += run.work

    def shelved_sets(self) -> list[list[Run]]:
        """Return the shelved runs, with those of a group that goes together in one list."""
        sets: dict[object, list[Run]] = defaultdict(list)
        for run in self.shelved:
            sets[run.instances[0].goes_with or run].append(run)
        return list(sets.values())

    def as_shelved(self, run: Run) -> list[Shelved]:
        """Return its servers as a resumption audit sees them."""
        assert run.shelved_at is not None
        demand = self._datacenter.demand_of(run.job.flavor)
        return [
            Shelved(
                each.id,
                each.name,
                each.flavor,
                demand,
                run.shelved_at,
                project_id=each.project_id,
                former_host=each.host,
                group_id=each.goes_with,
            )
            for each in run.instances
        ]

    def _count_start(self, run: Run) -> None:
        now = self._timeline.now
        if run.shelved_at is None:
            self._result.waited_hours += run.hours(now - run.job.arrival)
        else:
            self.shelved.remove(run)
            self._result.shelved_hours += run.hours(now - run.shelved_at)
            self._result.resumed += run.job.count

    def _stop(self, run: Run) -> None:
        assert run.ends is not None
        run.remaining, run.ends = run.ends - self._timeline.now, None
        run.instances = [self._datacenter.stop(each.id) for each in run.instances]
        for each in run.instances:
            del self._running[each.id]
