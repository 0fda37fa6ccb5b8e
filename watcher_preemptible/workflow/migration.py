"""Follows one live migration in Nova, from its order to its end."""

import contextlib

from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.clients.nova_types import Migration
from watcher_preemptible.common.errors import CloudUnreadable

LOG = log.getLogger(__name__)


class MigrationWatch:
    """Make it before the order. Its looks outlast an outage: they then report no progress."""

    def __init__(self, clients: Clients, server_id: str) -> None:
        self._clients, self._nova, self._server_id = clients, clients.nova, server_id
        self._earlier = self._nova.last_migration(server_id)
        self._migration: Migration | None = None

    @property
    def is_queued(self) -> bool:
        """Whether, at the last look, it waited for other migrations off its host."""
        return bool(self._migration and self._migration.status == "queued")

    @property
    def has_begun(self) -> bool:
        return bool(self._migration and self._migration.has_begun)

    @property
    def is_done(self) -> bool:
        return bool(self._migration and self._migration.status == "completed")

    def has_ended(self) -> bool:
        """Look at it, and return whether it is over, for better or worse."""
        with contextlib.suppress(CloudUnreadable):
            # In this order: the API sets the task, and only then does the conductor make a record.
            server = self._nova.server(self._server_id)
            latest = self._nova.last_migration(self._server_id)
            if latest and not (self._earlier and latest.id == self._earlier.id):
                self._migration = latest
            at_rest = not (server and server.task_state == "migrating")
            return not server or (at_rest and (not self._migration or self._migration.has_ended))
        return False

    def abort(self) -> bool:
        """Ask Nova to take it back, if that can be done now. Return whether it is over."""
        if self.has_ended():
            return True
        if self._migration and self._migration.can_be_aborted:
            try:
                self._nova.abort_migration(self._server_id, self._migration.number)
            except API_ERRORS as error:  # It may have got past the point of no return.
                LOG.warning("Cannot abort the move of %s: %s", self._server_id, describe(error))
        return False

    def has_left_source(self) -> bool:
        assert self._migration
        with contextlib.suppress(CloudUnreadable):
            return not self._clients.placement.allocations_of(self._migration.id)
        return False

    def failure(self) -> tuple[bool, str]:
        """Return whether it failed only after the conductor had passed it on, and the cause.

        Raises ``CloudUnreadable``.
        """
        events = self._nova.events(self._server_id, "live-migration")
        ended = f"its migration is {self._migration.status}" if self._migration else "no cause"
        return "compute_live_migration" in events, next(filter(None, events.values()), ended)
