"""Waits for the room that a plan is making, and tells how else the plan has ended."""

import enum
import math
from collections import Counter
from collections.abc import Callable

from watcher_preemptible.common.clock import Clock
from watcher_preemptible.model.request import AmountsByHost
from watcher_preemptible.records.model import NOTICE_TYPE, ActionRecord
from watcher_preemptible.scheduler.preemption.choice import Choice
from watcher_preemptible.scheduler.preemption.claim import claim
from watcher_preemptible.scheduler.preemption.nominations import Nomination
from watcher_preemptible.scheduler.preemption.request import Selections
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.preemption.watch import LOOK_SECONDS

# The share of the time limit for which a victim may be slow to go, before another host is tried.
SLOW_SHARE = 0.25
# A request that only waits for others' room decides again after this long.
_IDLE_SECONDS = 30
_LONGEST_RETRY_SECONDS = 5


class Outcome(enum.Enum):
    """Why a wait has ended without a host."""

    CALLED_OFF = "an operator has cancelled the plan or paused preemption"
    SPARED = "the applier has spared the victims, or could not preempt them"
    LOST = "Watcher's engine, applier or database has lost the plan"
    VICTIM_LEFT = "an owner has removed a victim, and the others may not be needed"
    SLOW = "the victims are slow to leave"
    OUTDATED = "the cloud has changed, and there may be a better choice of victims"
    ROOM_LOST = "the room was not freed, or Nova's scheduler refuses the host"


class Wait:
    """``is_outdated`` looks for a better way. ``patience`` is for a sign of life from Watcher."""

    def __init__(
        self,
        waiter: Waiter,
        choice: Choice,
        is_outdated: Callable[[], bool],
        patience: float,
        may_turn: bool,
    ) -> None:
        self._waiter, self._plan, self._is_outdated = waiter, choice.plan, is_outdated
        self._patience, self._may_turn = patience, may_turn
        self._clock, self._watch = waiter.clock, waiter.scheduler.watch
        self._settings = waiter.scheduler.settings
        #: The host that each is to leave, by id. One that only goes along holds nothing up.
        self._own = {i.resource_id: i.host for i in choice.plan.displaced if not i.goes_along}
        self._awaited = {each.id: each.host for each in choice.awaited}
        self._awaits_host = not choice.all_up
        self._look_due = self._clock.every(LOOK_SECONDS)
        self._actions_changed, self._room_changed = _Change(self._clock), _Change(self._clock)
        self._leaving_changed, self._tried_at = _Change(self._clock), -math.inf

    def run(self) -> Selections | Outcome:
        """Return the hosts that the request has claimed, or why it has none."""
        with self._watch.following({*self._own, *self._awaited}):
            outcome = self._waiter.wait_for(self._look)
        assert outcome
        return outcome

    @property
    def records(self) -> list[ActionRecord]:
        """Those of the plan's actions that Watcher has touched."""
        known = (self._watch.actions.get(inputs.action_id) for _kind, inputs in self._plan.actions)
        return list(filter(None, known))

    @property
    def staying(self) -> set[str]:
        """The plan's victims and moves that have yet to leave their hosts."""
        records = [each for each in self.records if each.displaces]
        done = {r.server_id for r in records if r.state == "SUCCEEDED" and _is_ordered(r)}
        # The applier spares a member of a group alone, if the room comes without it.
        if not all(each.inputs.spared for each in records):
            done |= {r.server_id for r in records if r.inputs.spared and r.inputs.group_id}
        own = self._own.items()
        return {key for key, host in own if key not in done and not self._has_left(key, host)}

    def _look(self) -> Selections | Outcome | None:
        """Act on what the watch has last seen. Return ``None`` to go on waiting."""
        records = self.records
        if self._has_lost_a_victim(records):
            return Outcome.VICTIM_LEFT
        self._follow_notice(records)
        if self.staying:
            return self._wait_for_victims(records) or self._reconsider()
        return self._wait_for_room(records) or (None if self._own else self._reconsider())

    def _has_lost_a_victim(self, records: list[ActionRecord]) -> bool:
        """Return whether some victims are leaving by their owners' orders, and the others not.

        A member of a group does not count, since the rest of that goes all the same.
        """
        in_groups = Counter(each.group_id for each in self._plan.displaced)
        alone = (v for v in self._plan.displaced if not v.group_id or in_groups[v.group_id] == 1)
        leaving = sum(self._is_leaving(each.resource_id) for each in alone)
        seen_at = self._clock.now() - self._leaving_changed.age(leaving)
        # Race: an order of ours shows in Nova before the watch has read it in Watcher.
        is_known = self._watch.actions_read_at > seen_at
        ordered = any(each.action and _is_ordered(each) for each in records)
        has_lost_some = leaving > 0 and not all(map(self._is_leaving, self._own))
        return has_lost_some and is_known and not ordered

    def _follow_notice(self, records: list[ActionRecord]) -> None:
        """Wait for as long as the victims were really given, and let the other waiters know."""
        waiter, ends_at = self._waiter, self._waiter.nomination.notice_ends_at
        if told := _end_of_notice(records):
            waiter.allow_for_notice(told)
        if ends_at and (self._has_begun(records) or not self.staying):
            waiter.announce(notice_ends_at=None)
        elif ends_at and told and told != ends_at:
            waiter.announce(notice_ends_at=told)

    def _wait_for_victims(self, records: list[ActionRecord]) -> Outcome | None:
        """Return why the victims are not going to leave in time, if that is so."""
        waiter, now = self._waiter, self._clock.now()
        silent_for = self._actions_changed.age([(r.state, r.inputs) for r in records])
        pending = [each for each in records if each.server_id in self.staying]
        if any(not r.unfinished and not self._is_leaving(r.server_id) for r in pending):
            if _applier_restarted(records):
                return Outcome.LOST
            return Outcome.CALLED_OFF if any(map(_was_called_off, records)) else Outcome.SPARED

        if all(map(self._is_leaving, self.staying)):
            late = now - SLOW_SHARE * waiter.scheduler.limits.time_limit
            ordered = [each.inputs.done_at or now for each in pending if not each.inputs.by_owner]
            is_slow = len(ordered) == len(self.staying) and max(ordered) <= late
            return Outcome.SLOW if is_slow and self._may_turn else None

        # A move or a shutdown shows no progress for minutes. If its applier dies, Watcher cancels.
        if any(each.may_take_long for each in pending):
            return None
        # Watcher would take over a minute to miss an applier, and never misses an engine.
        due = _end_of_notice(records)
        if min(silent_for, now - due) > self._patience or now >= waiter.lease_until:
            return Outcome.LOST
        return None

    def _wait_for_room(self, records: list[ActionRecord]) -> Selections | Outcome | None:
        """Try to claim after each change on the nominated hosts, and then ever more seldom."""
        now, ahead = self._clock.now(), self._ahead()
        coming = [key for key, host in self._awaited.items() if self._is_coming(key, host)]
        quiet_for = self._room_changed.age((coming, [each.id for each in ahead]))
        # Those ahead are about to claim, and a try beside theirs would mostly fail.
        its_turn = not ahead or quiet_for >= LOOK_SECONDS
        if its_turn and now - self._tried_at >= min(quiet_for / 2, _LONGEST_RETRY_SECONDS):
            # Naming the host spares Placement a search of the whole cloud. It also hides shared
            # storage, so only the first try does it.
            is_simple = self._tried_at == -math.inf and len(self._plan.hosts) == 1
            only_host = min(self._plan.hosts) if is_simple else None
            if selections := claim(self._waiter, only_host=only_host, reserved=self._reserved()):
                return selections
            self._tried_at = self._clock.now()
            has_hope = coming or ahead or self._awaits_host or any(r.unfinished for r in records)
            if not has_hope and quiet_for >= LOOK_SECONDS:
                return Outcome.ROOM_LOST
        return Outcome.OUTDATED if quiet_for >= _IDLE_SECONDS else None

    def _reserved(self) -> AmountsByHost:
        """Return the reserved room on the hosts that some awaited server has yet to leave.

        On its other hosts, all the room that it has counted on is there.
        """
        hosts = {host for key, host in self._awaited.items() if not self._has_left(key, host)}
        return {host: amounts for host, amounts in self._plan.reserved.items() if host in hosts}

    def _reconsider(self) -> Outcome | None:
        """Let go of the plan while that can still spare somebody, or be quicker."""
        waiter = self._waiter
        if self._own and not waiter.nomination.notice_ends_at:
            return None
        if len(waiter.servers) < len(self._plan.servers):
            return Outcome.OUTDATED
        # Without victims, the choice may rest on a guess of how long Watcher waits for a host.
        if not self._own and self._settings != waiter.scheduler.settings:
            return Outcome.OUTDATED
        if not (self._look_due() and self._is_outdated()):
            return None
        # Race: the better way may be the very room that its victims have left during that look.
        return None if self._has_begun(self.records) else Outcome.OUTDATED

    def _ahead(self) -> list[Nomination]:
        """Return the earlier requests that are about to claim room on the same hosts."""
        now, hosts = self._clock.now(), self._plan.hosts.keys()
        earlier = self._waiter.earlier()
        return [e for e in earlier if hosts & e.hosts.keys() and not e.is_under_notice(now)]

    def _has_begun(self, records: list[ActionRecord]) -> bool:
        ordered = any(each.displaces and _is_ordered(each) for each in records)
        return ordered or any(map(self._is_leaving, self._own))

    def _is_coming(self, server_id: str, host: str | None) -> bool:
        """Return whether an awaited server's room is still to come."""
        if self._has_left(server_id, host):
            return False
        plans = [each.plan for each in self._waiter.others() if each.plan]
        own = (r for r in self._watch.actions.values() if r.server_id == server_id)
        pending = [each.inputs for each in own if each.displaces and each.unfinished]
        return (
            self._is_leaving(server_id)
            or any(each.resource_id == server_id for plan in plans for each in plan.displaced)
            # One that goes along may well outlast the boot that its group has made room for.
            or any(not each.leased or each.goes_along for each in pending)
        )

    def _has_left(self, server_id: str, host: str | None) -> bool:
        state = self._watch.servers.get(server_id)
        return bool(state and state.host != host)

    def _is_leaving(self, server_id: str) -> bool:
        state = self._watch.servers.get(server_id)
        if state and (state.is_leaving or not state.host):
            return True
        # Between its owner's shelve and our offload, Nova shows no task.
        records = self._watch.actions.values()
        return any(r.inputs.by_owner and r.server_id == server_id and r.unfinished for r in records)


class _Change:
    """Tells how long a value has stayed the same."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._value, self._at = clock, object(), 0.0

    def age(self, value: object) -> float:
        if value != self._value:
            self._value, self._at = value, self._clock.now()
        return self._clock.now() - self._at


def _is_ordered(record: ActionRecord) -> bool:
    """Return whether the applier has given its order, or is about to. An owner's is not that."""
    return record.is_past_saving and not record.inputs.by_owner


def _end_of_notice(records: list[ActionRecord]) -> float:
    return max((each.notice_ends_at or 0 for each in records), default=0)


def _was_called_off(record: ActionRecord) -> bool:
    return bool(record.inputs.called_off) or record.state == "CANCELLED"


def _applier_restarted(records: list[ActionRecord]) -> bool:
    """Tell Watcher's own cancel, for an applier that it has lost, from an operator's.

    Watcher gives its reason from release 16. And an operator's cancel lets a running notice end.
    """
    was_told = any(each.inputs.preempt_at for each in records)
    return not any(each.inputs.called_off for each in records) and any(
        each.state == "CANCELLED" and (each.message or (was_told and each.type == NOTICE_TYPE))
        for each in records
    )
