"""What all the requests of one scheduler's process share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.mirror.actions import FollowedRecords
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.pause import Pause
from watcher_preemptible.scheduler.preemption.nominations import Nominations
from watcher_preemptible.scheduler.preemption.watch import ServerState, Watch

# The applier verifies every plan on records that it reads itself.
_RECORDED_SECONDS = 5


@dataclass(frozen=True)
class WaitLimits:
    time_limit: int
    max_attempts: int
    max_waiting: int
    longest_wait: int
    """The time limit with as much notice on top as Nova's conductor would wait for."""
    victim_selection: str


class Recorded(NamedTuple):
    """What a decision needs from Watcher."""

    activity: Activity
    pause: Pause | None
    pools: Sequence[Pool]
    reservations: Sequence[Reservation]


@dataclass
class Scheduler:
    name: str
    limits: WaitLimits
    nominations: Nominations
    clients: Clients
    read_states: Callable[[Collection[str]], Mapping[str, ServerState]]
    clock: Clock
    reservations: Callable[[], Sequence[Reservation]] | None = None
    """Spares Watcher a call, where admission has only just read them."""

    def __post_init__(self) -> None:
        # Watcher's own come with the answer to a boot's audit. Until then, err towards waiting.
        self.settings = ReadSettings(host_grace_period=3600)
        self._cache, self._records = CloudCache(), FollowedRecords(self.clients, self.clock)
        self._recorded: Recorded | None = None
        self.watch = Watch(self.reader, self.read_states, self.clock, self.nominations.news)

    def reader(self) -> LiveReader:
        return LiveReader(self.clients, self._records, self.settings, self.clock, self._cache)

    def catch_up(self) -> None:
        """Do the reads of Watcher that grow with its age, so that no boot has to."""
        self.reader().activity()
        self._records.find_unsettled()

    def recorded(self, asked_at: float) -> Recorded:
        """Read Watcher, unless another request has lately done so, and after that moment."""
        known, now = self._recorded, self.clock.now()
        if known and known.activity.now > max(asked_at, now - _RECORDED_SECONDS):
            return known._replace(activity=replace(known.activity, now=now))
        reader = self.reader()
        (activity, reservations), (pause, pools) = self.clients.together(
            lambda: (reader.activity(), (self.reservations or reader.reservations)()),
            lambda: (reader.records.pause(), reader.pools()),
        )
        known = self._recorded = Recorded(activity, pause, pools, reservations)
        return known
