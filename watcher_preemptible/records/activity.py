"""What recent actions mean for the next decision."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from watcher_preemptible.model.cloud import Mobility
from watcher_preemptible.model.flavor import DELETE, SHELVE
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.inputs import Phase
from watcher_preemptible.records.model import RESUME_TYPE, ActionRecord, rest_of_groups

HOUR = 3600
DEFAULT_MOVE_TIMEOUT = 600
OVERDUE_SECONDS = 60
SHUNNED = _MISSING, _FAILED, _UNSETTLED = (
    "Nova could not find it in the last hour",
    "its preemption failed in the last hour",
    "Nova did not end its move in the last hour",
)
#: A server is left alone for a shorter time if Nova could not serve it, with one of these reasons.
POSTPONED_SECONDS = 300
POSTPONED = NO_TURN, NO_HOST_YET, NOT_WARNED, NOT_CONFIRMED, NOT_STOPPED = (
    "its move got no turn in Nova's queue",
    "Nova has refused many hosts for its move, and more are left to try",
    "Nova failed to put its notice on it",
    "Nova failed to confirm its resize",
    "Nova failed to shut it down",
)
#: A server is not tried again for an hour once Nova has begun to move it, and failed, this often.
MOST_FAILED_MOVES = 3
_BEGUN = (Phase.UNDER_NOTICE, Phase.STOPPED, Phase.COMMITTED)


@dataclass(frozen=True)
class Activity:
    records: list[ActionRecord]
    now: float
    delete_timeout: int
    shelve_timeout: int
    move_timeout: int = DEFAULT_MOVE_TIMEOUT

    def claims(self, plan_id: str | None = None) -> list[ActionRecord]:
        """Return the actions whose servers count as leaving, to a running plan or to a new one.

        A running plan yields to those that started before it, and to whatever cannot be
        taken back: another plan's notice or shutdown, an action that is under way, and an owner's
        order.
        """
        # The actions of an applier that died and never came back stay unfinished for ever.
        live = [
            record
            for record in self.records
            if record.displaces
            and record.unfinished
            and (record.inputs.started_at or record.state == "ONGOING")
            and self.now <= self._last_signs[record.plan_id] + self._timeout(record)
        ]
        if plan_id is None:
            return live
        own_start = max(
            (r.inputs.started_at or 0 for r in self.records if r.plan_id == plan_id), default=0
        )
        return [
            record
            for record in live
            if record.state == "ONGOING"
            or record.inputs.by_owner
            or (record.plan_id != plan_id and record.inputs.phase in _BEGUN)
            or (record.inputs.started_at, record.plan_id) < (own_start, plan_id)
        ]

    def claims_beside(
        self, rivals: Iterable[BootPlan], plan_id: str | None = None
    ) -> list[ActionRecord]:
        """Return the claims as a boot sees them, given the plans of the other boots that wait.

        Those plans count from the moment of their decision. Any other boot's plan has lost its
        lease, and only what it can no longer take back still counts. A boot cannot wait for the
        timeouts, so a plan that has stalled does not count at all.
        """
        stalled = self._stalled_plans() - {plan_id}
        claims = {
            record.id: record
            for record in self.claims(plan_id)
            if record.plan_id not in stalled and self.needs_no_lease(record)
        }
        stored = {record.id: record for record in self.records}
        for kind, inputs in (each for rival in rivals for each in rival.actions):
            planned = ActionRecord(inputs.action_id, kind, "PENDING", inputs, self.now, self.now)
            if (record := stored.get(planned.id, planned)).displaces and record.unfinished:
                claims[record.id] = record
        return list(claims.values())

    def needs_no_lease(self, record: ActionRecord) -> bool:
        """Return whether an action goes on even if no boot waits for it any more."""
        return (
            not record.inputs.leased or record.is_past_saving or record.id in self._rest_of_groups
        )

    @cached_property
    def _rest_of_groups(self) -> set[str]:
        return rest_of_groups(self.records)

    def moves_in_line(self) -> list[ActionRecord]:
        """Return the moves that run, or wait for their turn. A stalled plan keeps no place."""
        stalled = self._stalled_plans()
        return [r for r in self.claims() if r.inputs.queued_at and r.plan_id not in stalled]

    def standing_notices(self) -> dict[str, ActionRecord]:
        """Return, by server, the boots' actions whose notice another boot could take over."""
        return {key: record for key, record in self.notices().items() if record.inputs.leased}

    def notices(self) -> dict[str, ActionRecord]:
        """Return, by server, the latest action whose notice still holds."""
        handed_on = {record.inputs.notice_from for record in self.records}
        return {
            record.server_id: record
            for record in sorted(self._preemptions(), key=lambda r: r.inputs.started_at or 0)
            if record.has_notice(self.now) and record.id not in handed_on
        }

    def failed(self) -> dict[str, str | None]:
        """Return why each server's preemption failed in the last hour, unless by our own fault."""
        failures = (each for each in self._last_hour() if each.action and each.failed_on_server)
        return {record.server_id: record.inputs.message for record in failures}

    def failed_resumptions(self) -> dict[str, str | None]:
        """Return the same for resumptions, but for those that were offered only another cell.

        The rest of a group that is partly back is tried again sooner, since the others wait for it.
        """
        partly_back, soon = self.groups_resumed(), self.now - POSTPONED_SECONDS
        return {
            record.server_id: record.inputs.message
            for record in self._last_hour()
            if record.is_resumption and record.failed_on_server and not record.inputs.other_cell
            if record.updated >= soon or record.inputs.group_id not in partly_back
        }

    def groups_resumed(self) -> dict[str | None, float]:
        """Return when we last unshelved a member of each group, within the last hour."""
        members = (r for r in self._last_hour() if r.is_resumption and r.inputs.group_id)
        done = [(r.done_at, r.inputs.group_id) for r in members if r.done_at]
        return {group_id: moment for moment, group_id in sorted(done)}

    def tried_in_other_cell(self) -> set[str]:
        """Return the servers that Nova refused in the last hour for their hosts' cell alone."""
        return {record.server_id for record in self._last_hour() if record.inputs.other_cell}

    def shunned(self) -> dict[str, str]:
        """Return the servers that would only be chosen in vain again, each with the reason."""
        lately = self._last_hour()
        just_now = [each for each in lately if each.updated >= self.now - POSTPONED_SECONDS]
        return {
            **{r.server_id: r.inputs.postponed for r in just_now if r.inputs.postponed},
            **{r.server_id: r.inputs.unshelvable for r in lately if r.inputs.unshelvable},
            **{r.server_id: _MISSING for r in lately if r.inputs.missing},
            **{r.server_id: _UNSETTLED for r in lately if r.inputs.unsettled},
            **dict.fromkeys(self.failed(), _FAILED),
        }

    def refused(self) -> set[str]:
        """Return the servers whose preemption failed lately, with no order left on its way."""
        return self.failed().keys() - {r.server_id for r in self._preemptions() if r.done_at}

    def resumed(self) -> dict[str, float]:
        """Return when we last unshelved each server."""
        done = [
            (r.done_at, r.server_id) for r in self.records if r.type == RESUME_TYPE and r.done_at
        ]
        return {server_id: moment for moment, server_id in sorted(done)}

    def mobility(self) -> dict[str, Mobility]:
        """Return what the last hour's moves have shown of each server."""
        moves = defaultdict(list)
        for record in self._last_hour():
            if record.is_move:
                moves[record.server_id].append(record)

        def shown_by(records: list[ActionRecord]) -> Mobility:
            why = next(
                filter(None, (r.inputs.immovable for r in records if r.failed_on_server)), None
            )
            failures = sum(bool(each.inputs.copy_failed) for each in records)
            often = failures >= MOST_FAILED_MOVES
            return Mobility(
                moved_at=max((r.updated for r in records if r.state == "SUCCEEDED"), default=None),
                refused_by=frozenset(host for r in records for host in r.inputs.refused_by or ()),
                immovable=why or (f"{failures} moves have failed" if often else None),
            )

        return {server_id: shown_by(records) for server_id, records in moves.items()}

    def victim_hosts(self, claims: Iterable[ActionRecord] = ()) -> list[str | None]:
        """Return the host of each of the last hour's preemptions, and of those about to happen."""
        done = (r for r in self._preemptions() if (r.done_at or 0) >= self.now - HOUR)
        return list({r.id: r.inputs.host for r in (*done, *claims) if r.action}.values())

    @cached_property
    def _last_signs(self) -> dict[str, float]:
        """Return, by plan, when it last changed a record, or when its notice ends."""
        last_sign: dict[str, float] = {}
        for record in self.records:
            last_sign[record.plan_id] = max(record.last_sign, last_sign.get(record.plan_id, 0))
        return last_sign

    def _stalled_plans(self) -> set[str]:
        """Return the plans that have been silent for a while, though they wait for nothing.

        Watcher drops a plan if it cannot save an action's state, and never cancels it.
        """
        waiting = {record.plan_id for record in self.records if record.may_take_long}
        silent = {key for key, at in self._last_signs.items() if at < self.now - OVERDUE_SECONDS}
        return silent - waiting

    def _last_hour(self) -> list[ActionRecord]:
        return [record for record in self.records if record.updated >= self.now - HOUR]

    def _preemptions(self) -> list[ActionRecord]:
        return [record for record in self.records if record.action]

    def _timeout(self, record: ActionRecord) -> int:
        of_a_move = self.move_timeout + self.delete_timeout  # Its last wait is for an allocation.
        if record.is_move:
            return of_a_move
        own = self.delete_timeout if record.action == DELETE else self.shelve_timeout
        # A victim waits for its plan's moves. Another plan must not take it before they have ended.
        return max(own, of_a_move) if record.plan_id in self._moving_plans else own

    @cached_property
    def _moving_plans(self) -> set[str]:
        return {each.plan_id for each in self.records if each.is_move and each.state == "ONGOING"}


def owners_shelves(records: Iterable[ActionRecord]) -> dict[str, set[float]]:
    """Return, by server, when its owner gave each shelve that counts as a preemption."""
    found = defaultdict(set)
    for record in records:
        if record.inputs.by_owner == SHELVE and record.inputs.done_at:
            found[record.server_id].add(record.inputs.done_at)
    return found


def overdue_notices(records: Sequence[ActionRecord], now: float) -> list[ActionRecord]:
    """Return the actions whose notice ran out a while ago, with neither an order nor a reprieve."""
    return [
        record
        for record in records
        if record.action and (record.notice_ends_at or now) < now - OVERDUE_SECONDS
        if not (record.done_at or record.inputs.tidied or record.inputs.stopped_at)
        # Other victims of its plan may have been keeping the applier busy.
        if not any(r.plan_id == record.plan_id and _is_at_work(r, now) for r in records)
    ]


def _is_at_work(record: ActionRecord, now: float) -> bool:
    ordered = record.state == "ONGOING" and record.inputs.done_at
    return bool(ordered) or record.last_sign >= now - OVERDUE_SECONDS


def applier_fault(records: Iterable[ActionRecord]) -> str | None:
    """Return why the applier could not check the latest plan that it ran, if it could not."""
    ran = [r for r in records if r.inputs.fault or r.inputs.done_at or r.state == "SKIPPED"]
    latest = max(ran, key=lambda record: (record.updated, record.created), default=None)
    faults = (r.inputs.fault for r in ran if latest and r.plan_id == latest.plan_id)
    return next(filter(None, faults), None)
