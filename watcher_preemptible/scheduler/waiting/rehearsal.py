"""Has Nova try a request on its shortlist, as the hosts would be without the victims."""

from collections import Counter
from collections.abc import Collection

from watcher_preemptible.engine.targets.providers import providers_for
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import OWN_HOST, Cloud
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler.waiting.request import Serving, Situation
from watcher_preemptible.scheduler.waiting.set_search import Found, SetSearch
from watcher_preemptible.scheduler.waiting.waiter import Waiter

# How often to look again, a second apart, at a host on which a server is arriving or leaving.
_LOOKS = 5


class Rehearsal:
    """The best set that Nova accepts on some hosts, or ``None``, is in ``found``."""

    def __init__(
        self, waiter: Waiter, situation: Situation, scope: Scope, parameters: Parameters
    ) -> None:
        self._waiter, self._situation = waiter, situation
        records = ApiRecords(waiter.clients)
        reader = LiveReader(waiter.clients, records, clock=waiter.clock, cache=waiter.cache)
        for _ in range(_LOOKS):
            waiter.check_time()
            if self._look(reader.read(scope, parameters), parameters):
                break
            waiter.clock.sleep(1)

    @property
    def must_wait(self) -> bool:
        """Whether another request is bound for its hosts. Nobody knows where on them it lands."""
        return bool(self.found and not self._busy.isdisjoint(self.found.servers_by_host))

    def still_accepted(self) -> bool:
        """Ask Nova once more, as its hosts are now."""
        assert self.found
        planned, gone = self.found.servers_by_host, self._gone(self.found)
        trials = self._situation.trials({host: self._serving[host] for host in planned})
        accepted = sum(trial.accepts(gone, planned[host]) for host, trial in trials.items())
        return accepted >= self._count

    def _look(self, cloud: Cloud, parameters: Parameters) -> bool:
        """Search, and return whether Nova and Placement agreed on who is on the chosen hosts."""
        self._count, self._serving = parameters.request_count, _serving(cloud, parameters)
        # After the cloud, so that Nova counts every server that the cloud has on a host.
        trials = self._situation.trials(self._serving)
        being_left = {each.host for each in cloud.instances if each.leaves_at or each.task_state}
        self._busy = {
            host
            for other in self._waiter.others()
            for host in other.planned_hosts
            if host in being_left or other.precedes(self._waiter.reservation)
        }
        search = SetSearch(cloud, parameters, trials, self._busy)
        self._leaving, self.found = search.leaving, search.best()
        unsettled = _with_strangers(cloud).union(
            str(each.host)
            for each in self._leaving
            if each.host in trials and not trials[str(each.host)].has(each.id)
        )
        return unsettled.isdisjoint(self.found.servers_by_host if self.found else trials)

    def _gone(self, found: Found) -> Collection[str]:
        return {each.id for each in (*found.victims, *self._leaving)}


def _serving(cloud: Cloud, parameters: Parameters) -> dict[str, Serving]:
    request, usage = parameters.request(cloud.flavors), Usage(cloud, count_silent=True)
    assert request
    return {
        name: {
            need.group: [each.name for each in providers]
            for need, providers in zip(request.demand.needs, by_need, strict=True)
        }
        for name in usage.hosts.keys() & (request.hosts or ())
        if (by_need := providers_for(usage.hosts[name], usage, request.demand))
    }


def _with_strangers(cloud: Cloud) -> set[str]:
    """A claim is in Placement before its host has fitted the server, and after it has let it go."""
    held = Counter[tuple[str | None, str]]()
    for each in cloud.instances:
        held.update(
            {(each.host, name): n for owner, name, n in each.allocation if owner == OWN_HOST}
        )
    return {
        host.name
        for host in cloud.hosts
        if any(each.used > held[host.name, name] for name, each in host.inventories.items())
    }
