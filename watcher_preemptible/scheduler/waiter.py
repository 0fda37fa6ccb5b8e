"""A request that waits: its hold, its deadline, and its tries to be scheduled."""

import math
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from watcher_preemptible.scheduler import connection
from watcher_preemptible.scheduler.connection import CONF, SECTION
from watcher_preemptible.scheduler.errors import NoRoom, Unanswered
from watcher_preemptible.scheduler.groups import strict_group_id
from watcher_preemptible.scheduler.holds import Hold, Holds, Standing
from watcher_preemptible.scheduler.operation import Operation, operation_of
from watcher_preemptible.scheduler.survey import Survey

_Result = TypeVar("_Result")
Selections = list[Any]

_SHORTEST_PAUSE = 0.02
_PAUSE_PER_WAITER = 0.1
_LONGEST_PAUSE = 3.0


@dataclass(frozen=True)
class Request:
    context: Any
    spec: Any
    """As it came. Scheduling changes a spec, so each try takes a copy."""
    servers: Sequence[str]
    operation: Operation
    schedule: Callable[[Sequence[str], Standing | None], Selections | None]
    """Runs Nova's scheduling for those servers. With no standing, it ignores all holds."""


class Waiter:
    """A context manager. Its methods raise :class:`NoRoom` once there is no point in waiting."""

    def __init__(self, request: Request, holds: Holds, host_manager: Any) -> None:
        self.request = request
        self.clients = connection.new_clients()
        self.deadline = time.time() + SECTION.time_limit
        self._holds = holds
        self._host_manager = host_manager
        self._call_timeout = self.clients.session.timeout or math.inf
        spec, count = request.spec, len(request.servers)
        each = {"instances": 1, "cores": spec.flavor.vcpus, "ram": spec.flavor.memory_mb}
        quota = {name: count * amount for name, amount in each.items()}
        self.hold = Hold(
            str(uuid.uuid4()),
            time.time(),
            count,
            spec.project_id,
            quota if request.operation is Operation.BOOT else {},
            strict_group_id(spec),
        )

    def __enter__(self) -> "Waiter":
        limit = min(SECTION.max_waiting, CONF.executor_thread_pool_size // 2)
        if not self._holds.open(self.hold, limit):
            raise Unanswered("Too many requests are waiting for room already.")
        self.check_time()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.announce(over=True)

    def announce(self, **changes: Any) -> None:
        self.hold = self._holds.change(self.hold, **changes)

    def others(self) -> list[Hold]:
        return [hold for hold in self._holds.current() if hold.id != self.hold.id]

    def earlier(self) -> list[Hold]:
        return [hold for hold in self.others() if hold.precedes(self.hold)]

    def survey(self) -> Survey:
        return Survey(self._host_manager, self.clients, self.request.context, self.request.spec)

    def waiting_servers(self) -> list[str]:
        request = self.request
        servers = [s for s in request.servers if operation_of(s, request.spec) is request.operation]
        if not servers:
            raise NoRoom("The server no longer waits for room.")
        return servers

    def schedule(self, closed_hosts: Collection[str] = ()) -> Selections | None:
        servers = self.waiting_servers()
        if not (selections := self.request.schedule(servers, Standing(self.hold, closed_hosts))):
            return None
        # The conductor wants a host for each server, and ignores that of a deleted one.
        found = dict(zip(servers, selections, strict=True))
        return [found.get(server, selections[0]) for server in self.request.servers]

    def poll(
        self, look: Callable[[], _Result], seconds: float = math.inf, after: float = 0
    ) -> _Result:
        """Look until something is found, less often as time passes and as more requests wait."""
        time.sleep(after)
        start = time.time()
        while not (found := look()) and (elapsed := time.time() - start) < seconds:
            pause = _SHORTEST_PAUSE + _PAUSE_PER_WAITER * len(self.others()) + elapsed / 20
            time.sleep(max(0, min(pause, _LONGEST_PAUSE, self.deadline - time.time())))
            self.check_time()
        return found

    def check_time(self) -> None:
        """Give up at the deadline, and let no call outlast it."""
        if (left := self.deadline - time.time()) <= 0:
            raise Unanswered(f"No room was made within {SECTION.time_limit} seconds.")
        self.clients.session.timeout = min(left, self._call_timeout)
