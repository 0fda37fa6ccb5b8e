"""The policy as a boot meets it, for those who are not the scheduler."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.clients.calls import NOT_FOUND, reading
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import EVERYTHING, LiveReader
from watcher_preemptible.records.audit_client import AuditClient
from watcher_preemptible.records.schedulers import SchedulerOptions, as_for_a_boot, published


def read_as_for_a_boot(
    reader: LiveReader, given: Mapping[str, Any] | None = None
) -> tuple[Cloud, Parameters]:
    """Return the whole cloud with its pools' terms. ``given`` wins over those and nova.conf's."""
    parameters = as_for_a_boot(published(reader.clients.watcher), time.time(), given)
    return reader.read(EVERYTHING, parameters), parameters


@dataclass(frozen=True)
class BootPolicy:
    policy: Policy
    schedulers: Sequence[SchedulerOptions]
    """Those that still publish their options, the latest first."""
    fence: Scope | None
    """The scope of their ``audit_template``, if it can be read."""

    @classmethod
    def read(cls, reader: LiveReader) -> "BootPolicy":
        now, fence = time.time(), None
        schedulers = [each for each in published(reader.clients.watcher) if each.is_current(now)]
        policy = reader.policy(as_for_a_boot(schedulers, now))
        if schedulers and (name := schedulers[0].audit_template):
            with reading("Watcher"):
                try:
                    fence = Scope.parse(AuditClient(reader.clients).find_template(name)["scope"])
                    fence.hosts(*policy.places)
                except (PreemptibleError, *NOT_FOUND):
                    fence = None
        return cls(policy, schedulers, fence)

    @property
    def options(self) -> SchedulerOptions | None:
        return next(iter(self.schedulers), None)

    def fenced_hosts(self) -> set[str] | None:
        """Return the hosts to which ``audit_template`` limits boots. A broken one leaves none."""
        if not (self.options and self.options.audit_template):
            return None
        return self.fence.hosts(*self.policy.places) if self.fence else set()
