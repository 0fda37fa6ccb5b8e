"""A request that waits: its nomination, its turn, its deadline and its lease."""

import contextlib
import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, NOT_FOUND, describe
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.records.audits import BOOT_PREFIX
from watcher_preemptible.records.boot_plan import LEASE_SECONDS
from watcher_preemptible.records.runner import AuditRunner
from watcher_preemptible.records.schedulers import SHARE_KEPT
from watcher_preemptible.scheduler.preemption import refusal
from watcher_preemptible.scheduler.preemption.nominations import Nomination
from watcher_preemptible.scheduler.preemption.refusal import NoRoom
from watcher_preemptible.scheduler.preemption.request import PendingRequest
from watcher_preemptible.scheduler.preemption.scheduler import Scheduler

LOG = log.getLogger(__name__)

_Found = TypeVar("_Found")

_RENEW_SECONDS = LEASE_SECONDS / 2
_HEAD_START = 0.5


class Waiter:
    """A context manager. Its methods raise :class:`NoRoom` once there is no point in waiting."""

    def __init__(self, request: PendingRequest, scheduler: Scheduler) -> None:
        self.request, self.scheduler, self.clock = request, scheduler, scheduler.clock
        now = self.clock.now()
        self.nomination = Nomination(
            id=str(uuid.uuid4()),
            since=now,
            scheduler=scheduler.name,
            resources=request.resources,
            project_id=request.project_id,
            quota=request.quota,
            group_id=request.group_id,
        )
        #: Those of the request's servers that still waited at the last look.
        self.servers = list(request.servers)
        self.audits = AuditRunner(scheduler.clients, Initiator.BOOT)
        self.deadline = now + scheduler.limits.time_limit
        #: What has lately held it up, for its owner to read if the time runs out.
        self.trouble = ""
        self.lease_until = self._notice_until = 0.0
        self._renew_at = now + _RENEW_SECONDS

    def __enter__(self) -> "Waiter":
        if not self.scheduler.nominations.open(self.nomination, self.scheduler.limits.max_waiting):
            raise NoRoom(refusal.TOO_MANY_WAIT)
        return self

    def __exit__(self, error_type: object, *_error: object) -> None:
        def end_lease() -> None:
            if not error_type:  # It is served, so nobody is left to spare, and Nova goes first.
                self.clock.sleep(_HEAD_START)
            with contextlib.suppress(*API_ERRORS):  # It then lapses by itself.
                self.end_lease()

        self.announce(over=True)
        # Aside, so that a slow Watcher holds up neither a boot nor its failure.
        self.scheduler.clients.in_background(end_lease)

    def announce(self, **changes: Any) -> None:
        self.nomination = replace(self.nomination, version=self.nomination.version + 1, **changes)
        self.scheduler.nominations.announce(self.nomination)

    def others(self) -> list[Nomination]:
        current = self.scheduler.nominations.current()
        return [each for each in current if each.id != self.nomination.id]

    def earlier(self) -> list[Nomination]:
        return [each for each in self.others() if each.precedes(self.nomination)]

    def comes_second(self) -> bool:
        """Return whether an earlier request has the turn to decide, or waits for it."""
        return any(each.deciding for each in self.earlier())

    def take_turn(self) -> None:
        """Wait until no earlier request is deciding, or all would aim at the same victim.

        The turn ends with the next ``wait_for``.
        """
        if not self.nomination.deciding:
            self.announce(deciding=True)
        self._wait_for(lambda: not (self.comes_second() or self._another_claims()))
        self.check_servers()

    def let_others_claim(self) -> None:
        """Wait until no claim is under way that has left no room for this request."""
        self._wait_for(lambda: not self._another_claims())
        self.check_servers()

    def wait_for(self, look: Callable[[], _Found], seconds: float = math.inf) -> _Found:
        """Look whenever there is news, until something is found or the time is up."""
        if self.nomination.deciding:
            self.announce(deciding=False)
        return self._wait_for(look, seconds)

    def sleep(self, seconds: float) -> None:
        self.wait_for(lambda: False, seconds)

    def allow_for_notice(self, ends_at: float) -> None:
        """Do not count the time until then against the limit."""
        extra = ends_at - max(self.clock.now(), self._notice_until)
        self.deadline = min(self.deadline + max(0, extra), self.latest_deadline)
        self._notice_until = max(self._notice_until, ends_at)

    @property
    def latest_deadline(self) -> float:
        return self.nomination.since + self.scheduler.limits.longest_wait

    @property
    def seconds_kept(self) -> float:
        """The end of the wait is kept for the last victim to leave, and the server to be placed."""
        return SHARE_KEPT * self.scheduler.limits.time_limit

    def check_time(self, kept: float = 0) -> None:
        """Give up ``kept`` seconds before the deadline."""
        if self.clock.now() >= self.deadline - kept:
            waited = round(self.deadline - self.nomination.since)
            raise NoRoom(f"No room was made within {waited} seconds. {self.trouble}".strip())

    def check_servers(self) -> None:
        self.servers = list(filter(self.request.still_waits, self.servers))
        if not self.servers:
            raise NoRoom("The server no longer waits for room.")

    def record(self, parameters: Mapping[str, Any], **more: Any) -> None:
        """Post the audit that has Watcher run the nomination's plan, and begin its lease."""
        plan = self.nomination.plan
        assert plan
        self.check_servers()  # The applier takes a new lease as word that a server waits.
        # Before the call: if its answer is lost, there may be a lease to end all the same.
        self.lease_until = self.clock.now() + LEASE_SECONDS
        self._renew_at = self.clock.now() + _RENEW_SECONDS
        self.audits.create(
            f"{BOOT_PREFIX}{self.servers[0]}",
            {**parameters, "request_expires_at": to_text(self.deadline - self.seconds_kept)},
            auto_trigger=bool(plan.actions),
            plan=plan.stored(),
            lease_until=self.lease_until,
            # These three are for the ledger and the panel.
            seconds_kept=self.seconds_kept,
            waiting_since=self.nomination.since,
            last_heard=self.clock.now(),
            **more,
        )

    def end_lease(self) -> None:
        """Spare whomever the last plan has not yet taken. Raises keystoneauth's errors."""
        if self.clock.now() < self.lease_until:
            with contextlib.suppress(*NOT_FOUND):
                self._set_lease(0)
        self.lease_until = 0

    def _another_claims(self) -> bool:
        return any(each.claiming for each in self.others())

    def _wait_for(self, look: Callable[[], _Found], seconds: float = math.inf) -> _Found:
        news, end = self.scheduler.nominations.news, self.clock.now() + seconds
        while True:
            seen = news.count  # Before the look, so that news during it is not slept through.
            self.check_time()
            self.scheduler.nominations.renew()
            if self.clock.now() >= self._renew_at:
                self._renew()
            if (found := look()) or (left := end - self.clock.now()) <= 0:
                return found
            news.wait(seen, min(left, 0.25 + (self.clock.now() - self.nomination.since) / 20, 1))

    def _renew(self) -> None:
        """Tell Watcher that the request still waits."""
        self._renew_at = self.clock.now() + _RENEW_SECONDS
        if self.lease_until or not self.nomination.deciding:  # Else it will look in its turn.
            self.check_servers()
        # One that has lapsed stays so: its victims may have been told that they are spared.
        if (now := self.clock.now()) < self.lease_until:
            try:
                self._set_lease(now + LEASE_SECONDS)
            except API_ERRORS as error:
                LOG.warning(
                    "Cannot renew the lease that shows Watcher that %s still waits: %s",
                    self.servers[0],
                    describe(error),
                )
                self._renew_at = self.clock.now() + 1

    def _set_lease(self, until: float) -> None:
        audit = self.audits.set_lease(until, self.deadline - self.seconds_kept, self.clock.now())
        self.lease_until = until
        if settings := ReadSettings.parse(audit.get("status_message")):
            self.scheduler.settings = settings
