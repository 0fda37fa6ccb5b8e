"""The order in which Watcher runs a plan's actions."""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from watcher_preemptible.records.model import MOVE_TYPE, NOTICE_TYPE, RESUME_TYPE


def linked(
    actions: Iterable[Mapping[str, Any]], audit_id: str, plan_id: str, moves_per_host: int
) -> Iterator[dict[str, Any]]:
    """Give Watcher's actions their ids and their order.

    Moves come first, since a victim would go in vain if one of them failed. Preemptions follow the
    plan's notice. A victim that only goes along follows the needed members of its group: it then
    neither goes in vain, nor keeps them waiting for a worker. Resumptions run one at a time. Each
    action is told where it belongs, since Watcher shows it nothing but its input parameters.
    """
    parents: list[str] = []
    moves, needed_members = _MoveOrder(moves_per_host), defaultdict[str, list[str]](list)
    for action in actions:
        action_id = action["input_parameters"].get("action_id") or str(uuid.uuid4())
        ids = {"action_id": action_id, "plan_id": plan_id, "audit_id": audit_id}
        inputs = {**action["input_parameters"], **ids}
        if action["action_type"] == MOVE_TYPE:
            after = moves.add(action_id, inputs["host"], inputs.get("priority"))
        elif inputs.get("goes_along"):
            after = needed_members[inputs["group_id"]]
        else:
            after = parents or moves.latest()
            if group_id := inputs.get("group_id"):
                needed_members[group_id].append(action_id)
        yield {**action, "uuid": action_id, "input_parameters": inputs, "parents": after}
        if action["action_type"] in (NOTICE_TYPE, RESUME_TYPE):
            parents = [action_id]


class _MoveOrder:
    """Moves leave each host in the plan's order, and one priority level after another.

    If Nova refuses a server's destination, no less valuable one has then taken the other room.
    """

    def __init__(self, moves_per_host: int) -> None:
        self._latest = defaultdict[str, deque[str]](lambda: deque(maxlen=moves_per_host))
        self._level: int | None = None
        self._of_higher_levels: list[str] = []

    def add(self, action_id: str, host: str, level: int | None) -> list[str]:
        """Return the moves that this one has to wait for."""
        if level != self._level:
            self._level, self._of_higher_levels = level, self.latest()
            self._latest.clear()
        from_host = self._latest[host]
        after = [from_host[0]] if len(from_host) == from_host.maxlen else self._of_higher_levels
        from_host.append(action_id)
        return after

    def latest(self) -> list[str]:
        """Return those that end last: once they have ended, all have."""
        return [each for some in self._latest.values() for each in some]
