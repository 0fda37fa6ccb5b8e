"""What all the requests of one scheduler's process share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.mirror.actions import FollowedRecords
from watcher_preemptible.scheduler.preemption.nominations import Nominations
from watcher_preemptible.scheduler.preemption.watch import ServerState, Watch


@dataclass(frozen=True)
class WaitLimits:
    time_limit: int
    max_attempts: int
    max_waiting: int
    longest_wait: int
    """The time limit with as much notice on top as Nova's conductor would wait for."""
    victim_selection: str


@dataclass
class Scheduler:
    name: str
    limits: WaitLimits
    nominations: Nominations
    clients: Clients
    read_states: Callable[[Collection[str]], Mapping[str, ServerState]]
    clock: Clock

    def __post_init__(self) -> None:
        # Watcher's own come with the answer to a boot's audit. Until then, err towards waiting.
        self.settings = ReadSettings(host_grace_period=3600)
        self._cache, self._records = CloudCache(), FollowedRecords(self.clients, self.clock)
        self.watch = Watch(self.reader, self.read_states, self.clock, self.nominations.news)

    def reader(self) -> LiveReader:
        return LiveReader(self.clients, self._records, self.settings, self.clock, self._cache)
