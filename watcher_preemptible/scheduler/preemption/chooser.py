"""Chooses a request's victims, in turn with the other requests that wait."""

from collections.abc import Collection

from oslo_log import log

from watcher_preemptible.clients.calls import SERVICE_ERRORS, describe
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.activity import MOST_FAILED_MOVES
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.scheduler.preemption import refusal
from watcher_preemptible.scheduler.preemption.choice import Choice
from watcher_preemptible.scheduler.preemption.dry_run import DryRun
from watcher_preemptible.scheduler.preemption.refusal import NoRoom
from watcher_preemptible.scheduler.preemption.snapshot import Snapshot
from watcher_preemptible.scheduler.preemption.waiter import Waiter

LOG = log.getLogger(__name__)

# The share of the time limit within which another move is tried after one has failed.
_MOVING_SHARE = 1 / 3
# How often to decide again while a server is arriving on a chosen host, or leaving it.
_LOOKS = 5


class Chooser:
    """Its public attributes hold what the request has learnt from its earlier plans."""

    def __init__(self, waiter: Waiter) -> None:
        self._waiter, self._limits = waiter, waiter.scheduler.limits
        #: How many more of its plans may take victims.
        self.plans_left = self._limits.max_attempts
        self.failed_moves = 0
        #: Its victims that are slow to leave. Their hosts are its last resort.
        self.slow: set[str] = set()
        #: The victims of a plan that it has let go of for a better one.
        self.let_go: set[str] = set()
        #: When its last plan ended. Watcher's records must have been read since.
        self.asked_at = 0.0
        #: Whole groups may be more victims than one plan can hold.
        self.regards_groups = True

    def read_ahead(self) -> None:
        """Read Watcher's records for the dry run, unless they would be old by its turn."""
        if not self._waiter.comes_second():
            self._waiter.scheduler.recorded(self.asked_at)

    def choose_in_turn(self) -> tuple[DryRun, Choice | None]:
        """Wait for the turn to decide, and return a dry run with its best choice, if any."""
        waiter, looks_left = self._waiter, _LOOKS
        while True:
            dry_run, choice = self._choose_undisturbed()
            # The hosts' capacities or traits may have changed since the mirror last read them.
            if not choice and waiter.request.mirror.refresh_capacities():
                continue
            if not (choice and choice.needs_fitting):
                return dry_run, choice
            # Nobody knows on which of a host's NUMA nodes another request will land.
            if busy := self._busy_hosts().intersection(choice.hosts):
                other = self._choose(dry_run, avoid=self._busy_hosts())
                if other and other.harm <= choice.harm:
                    return dry_run, other
                waiter.allow_for_notice(choice.awaited_until)
                waiter.announce(hosts={})
                waiter.wait_for(lambda: busy.isdisjoint(self._busy_hosts()))
            elif choice.is_in_flux and (looks_left := looks_left - 1):
                waiter.sleep(1)
            else:
                return dry_run, choice

    def is_outdated(self, choice: Choice) -> bool:
        """Return whether Nova now refuses a choice, or there is a way with less harm or delay."""
        own, victims = self._waiter.nomination, choice.decision.displaced_ids
        # The applier cannot tell whether these victims are still enough, and all needed.
        must_retry = bool(victims) and choice.plan.filters_need_all
        # New room is offered to the earliest. Of requests that are alike, the next looks later.
        alike = [each for each in self._waiter.earlier() if each.likeness == own.likeness]
        if not must_retry and any(each.could_do_better for each in alike):
            return False
        try:
            dry_run = self._dry_run(self._rivals())
            # Race: its own victims may have begun to leave since the watch last looked.
            if not dry_run.snapshot.all_stay(victims):
                return False
            if must_retry and not dry_run.still_holds(choice):
                return True
            return self._can_do_better(dry_run, choice)
        except SERVICE_ERRORS as error:
            LOG.warning("Cannot look for room on other hosts: %s", describe(error))
            return False

    def _can_do_better(self, dry_run: DryRun, choice: Choice) -> bool:
        """Return whether free room, moves or servers that are warned anyway would serve better."""
        snapshot, victims = dry_run.snapshot, choice.decision.displaced_ids
        avoid = snapshot.hosts_still_holding(self.slow)
        if choice.needs_fitting:
            avoid |= self._busy_hosts().difference(choice.hosts)
        if not victims:
            avoid.update(choice.hosts)
        if any(each.instance.flavor.terms.movable for each in choice.decision.victims):
            # Room that is too small for the request may have come, and be enough for a victim.
            moving = dry_run.choose(victims, avoid, moving=True)
            if moving and moving.decision.moves and moving.harm < choice.harm:
                return True
        if not (other := dry_run.choose(snapshot.warned().keys() - victims, avoid)):
            return False
        if other.harm != choice.harm:
            return other.harm < choice.harm
        if not victims:
            return other.is_ready
        ends_at = self._waiter.nomination.notice_ends_at or 0
        return bool(other.decision.victims) and snapshot.notice_ends_at(other.plan) < ends_at

    def _choose_undisturbed(self) -> tuple[DryRun, Choice | None]:
        """Make dry runs until one has counted every other request's plan."""
        waiter = self._waiter
        while True:
            # Where a member of a server group may go depends on where the one before it went.
            if self._waits_for_its_group():
                waiter.wait_for(lambda: not self._waits_for_its_group())
            waiter.take_turn()
            rivals = self._rivals()
            dry_run = self._dry_run(rivals)
            choice = self._choose(dry_run)
            # Race: word of another scheduler's request may have come only during the dry run.
            too_soon = self._waits_for_its_group() or waiter.comes_second()
            if not too_soon and all(plan in rivals for plan in self._rivals()):
                return dry_run, choice

    def _dry_run(self, rivals: list[BootPlan]) -> DryRun:
        waiter, limits = self._waiter, self._limits
        # Moves that fail must leave the time to preempt.
        is_early = waiter.clock.now() < waiter.nomination.since + _MOVING_SHARE * limits.time_limit
        asked = Parameters(
            initiator=Initiator.BOOT,
            request_servers=tuple(waiter.servers),
            request_count=len(waiter.servers),
            request_expires_at=waiter.latest_deadline - waiter.seconds_kept,
            victim_selection=limits.victim_selection,
            may_move=self.failed_moves < (MOST_FAILED_MOVES if is_early else 1),
        )
        snapshot = Snapshot(
            waiter.request, asked, waiter.scheduler, self.asked_at, rivals, self.regards_groups
        )
        if not snapshot.filters.constraints.can_be_checked:
            raise NoRoom(refusal.CANNOT_BE_CHECKED)
        return DryRun(snapshot)

    def _choose(self, dry_run: DryRun, avoid: Collection[str] = ()) -> Choice | None:
        """Return the best choice. On a tie, it takes servers that have been warned already."""
        snapshot = dry_run.snapshot
        # Without victims it may still learn that room is on its way.
        only = () if snapshot.pause or self.plans_left <= 0 else None
        slow_hosts = snapshot.hosts_still_holding(self.slow)
        closed = slow_hosts.union(avoid)
        best = dry_run.choose(only, closed)
        if not best and slow_hosts:  # With no other host, the slow victim is its best hope.
            self.slow = set()
            return self._choose(dry_run, avoid)
        warned = snapshot.warned().keys() - self.let_go
        if best and best.decision.victims and warned:
            handed_on = dry_run.choose(warned, closed)
            return handed_on if handed_on and handed_on.harm <= best.harm else best
        return best

    def _rivals(self) -> list[BootPlan]:
        return [each.plan for each in self._waiter.others() if each.plan]

    def _busy_hosts(self) -> set[str]:
        return {host for plan in self._rivals() for host in plan.hosts}

    def _waits_for_its_group(self) -> bool:
        group_id = self._waiter.request.group_id
        return bool(group_id) and any(each.group_id == group_id for each in self._waiter.earlier())
