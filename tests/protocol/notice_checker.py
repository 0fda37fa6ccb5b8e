"""The invariants of what tenants do about a notice. It shares no logic with the product."""

from collections import defaultdict

from tests.protocol.world import NOVA, OWNER, READY_KEY, US
from watcher_preemptible.common.times import to_seconds

_TIME_KEY = "lifecycle:preempt_at"
_REMOVALS = ("shelve", "delete", "soft_delete")
# The manual's promises: how soon a notice ends once all are ready, and for how long after a notice
# a guest's power-off is put down to it.
_LOOK_SECONDS = 6
_LATE_SECONDS = 60


class NoticeChecker:
    def __init__(self, watcher, scenario, excuses):
        self._watcher, self._world, self._excuses = watcher, watcher.world, excuses
        #: Whether nothing keeps the applier from seeing what tenants do.
        self._is_calm = not (scenario.disturbances or scenario.blind_applier) and not any(
            move[0] in ("outage", "cut", "silence", "unmap") for _at, move in scenario.moves
        )
        #: By guest: since when it has been under notice without a break, and when it last was.
        self._since, self._until = {}, {}
        #: By guest, each time at which it became ready or ceased to be.
        self._turns = defaultdict(list)
        #: The tenants' orders under a notice, and those of them that its guest could read of.
        self._under_notice, self._in_sight = set(), set()
        self._world.on_tenants_order = self._note_order

    def remember(self):
        now, warned = self._world.loop.time, self._being_warned()
        for guest in self._world.guests.values():
            if _TIME_KEY in guest.metadata or guest.id in warned:
                self._since.setdefault(guest.id, now)
                self._until[guest.id] = now
            elif self._since.pop(guest.id, None):
                self._until[guest.id] = now
            else:
                continue
            turns = self._turns[guest.id]
            if (is_ready := self._is_ready(guest)) != bool(turns and turns[-1][1]):
                turns.append((now, is_ready))

    def has_ended_it(self, guest, plan_id):
        """Whether a guest was ready when its plan's notice ended."""
        if not (notice := self._notice_of(plan_id)):
            return False
        ended = notice["updated_at_seconds"]
        # It is read before the notice ends.
        return self._was_ready(guest.id, ended - self._excuses.delays_of_appliers(), ended + 1)

    def kept_waiting(self, plan_id):
        """Whether a plan's notice went on although all its victims had long been ready."""
        if not (self._is_calm and (notice := self._notice_of(plan_id))):
            return False
        ended, began = notice["updated_at_seconds"], notice["created_at_seconds"]
        since = ended - _LOOK_SECONDS
        turns = [self._turns[each] for each in self._victims_of(self._watcher.plans[plan_id])]
        return began + self._world.timing.applier < since and all(
            own and own[-1][1] and own[-1][0] < since for own in turns
        )

    def was_under_notice(self, guest, order):
        # Nova's times cannot tell which came first within a second.
        rows = (row["input_parameters"] for row in self._watcher.actions.values())
        began = (r["warned_at"] for r in rows if "warned_at" in r and r["resource_id"] == guest.id)
        seconds = {int(to_seconds(each)) for each in began}
        return (guest.id, order) in self._under_notice or int(order[1]) in seconds

    def wrong_start(self, guest):
        _verb, at, author = [each for each in guest.orders if each[0] == "stop"][-1]
        is_for_notice = author == NOVA and at <= self._until.get(guest.id, 0) + _LATE_SECONDS
        return not (author == US or is_for_notice)

    def leftovers(self):
        """Yield what a cycle has yet to put right."""
        if not self._is_calm:
            return
        for guest in (*self._world.guests.values(), *self._world.remains.values()):
            tenants = [each for each in guest.orders if each[0] != "shelve_offload"]
            if not tenants or (guest.id, last := tenants[-1]) not in self._in_sight:
                continue
            if last[0] == "stop" and last[2] == NOVA and guest.status == "SHUTOFF":
                if not any(verb == "stop" for verb, *_ in tenants[:-1]):
                    yield f"a guest that powered off for a notice is left off: {guest.id}"
            elif last[0] in _REMOVALS and not self._crossed_a_withdrawal(guest, last):
                if guest.status == "SHELVED":
                    yield f"an owner's shelve under notice has freed nothing: {guest.id}"
                has_worked = guest.status.startswith(("SHELVED", "DELETED", "SOFT_DELETED"))
                if has_worked and not self._rows_of(guest):
                    yield f"an owner's {last[0]} under notice is not in the history: {guest.id}"

    def wrong_records(self):
        for guest in (*self._world.guests.values(), *self._world.remains.values()):
            rows = [each for each in self._rows_of(guest) if "by_owner" in each]
            times = [to_seconds(each["done_at"]) for each in rows]
            if len(set(times)) < len(times):
                yield f"an owner's order counts twice: {guest.id}"
            real = {
                o[1] for o in guest.orders if o[0] in _REMOVALS and self.was_under_notice(guest, o)
            }
            if not real.issuperset(times):
                yield f"an order under no notice counts as a preemption: {guest.id}"

    def _note_order(self, guest, order):
        self.remember()
        if guest.id in self._since or self._has_record(guest):
            self._under_notice.add((guest.id, order))
        if order[1] <= to_seconds(guest.metadata.get(_TIME_KEY, "1970-01-01")):
            self._in_sight.add((guest.id, order))

    def _has_record(self, guest):
        """Whether Watcher has a notice for it, which may reach it too late or never."""
        rows = (row["input_parameters"] for row in self._watcher.actions.values())
        return any(
            each.get("resource_id") == guest.id and "preempt_at" in each and "tidied" not in each
            for each in rows
        )

    def _crossed_a_withdrawal(self, guest, order):
        return ("preemptible.notice_withdrawn", guest.id, order[1]) in self._watcher.notifications

    def _rows_of(self, guest):
        rows = (row["input_parameters"] for row in self._watcher.actions.values())
        return [
            each
            for each in rows
            if each.get("resource_id") == guest.id and "done_at" in each and "cause" in each
        ]

    def _is_ready(self, guest):
        if (since := self._since.get(guest.id)) is None:
            return False
        stops = [(at, author) for verb, at, author in guest.orders if verb == "stop"]
        is_off = guest.status == "SHUTOFF" and not guest.task
        if is_off and stops[-1][0] >= int(since) and stops[-1][1] in (OWNER, NOVA):
            return True
        return guest.metadata.get(READY_KEY) == "true" and guest.said[-1][0] >= since

    def _was_ready(self, server_id, start, end):
        turns = self._turns[server_id]
        before = [is_ready for at, is_ready in turns if at < start]
        return any(before[-1:]) or any(is_ready for at, is_ready in turns if start <= at < end)

    def _being_warned(self):
        """Return the victims of running plans, whose metadata may not have taken their notice."""
        running = (plan for plan in self._watcher.plans.values() if plan["state"] == "ONGOING")
        rows = (row["input_parameters"] for plan in running for row in plan["actions"])
        return {
            each["resource_id"] for each in rows if "preempt_at" in each and "spared" not in each
        }

    def _notice_of(self, plan_id):
        rows = self._watcher.plans[plan_id]["actions"]
        return next((row for row in rows if row["action_type"] == "preempt_notice"), None)

    def _victims_of(self, plan):
        return [
            row["input_parameters"]["resource_id"] for row in plan["actions"] if row.record.action
        ]
