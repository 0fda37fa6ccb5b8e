"""The names behind the ids in Watcher's records. An id stands in for a name that cannot be read."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from horizon import exceptions
from openstack_dashboard.api import keystone

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import bare_id
from watcher_preemptible.records.audits import GOAL, AuditRecord


class Requester(NamedTuple):
    """A server for which room was made."""

    name: str
    project_id: str | None


class Names:
    """Each is read once, when it is first needed."""

    def __init__(self, request: Any, clients: Clients) -> None:
        self._request, self._clients = request, clients
        self._requesters: dict[str, Requester] = {}
        self._nova_has_failed = False

    def project(self, project_id: str | None) -> str | None:
        return project_id and self._projects.get(bare_id(project_id), project_id)

    def standing_audit(self, audit_id: str | None) -> str | None:
        """Return the name of a pool or a reservation. A one-shot audit has none here."""
        return self._standing_audits.get(audit_id)

    def learn_requesters(self, boots: Iterable[Json]) -> None:
        """Take in the ledger's boots, which outlast their servers."""
        for boot in boots:
            if name := boot["server_name"]:
                self._requesters[boot["server_id"]] = Requester(name, boot["project_id"])

    def known_requester(self, server_id: str) -> Requester:
        return self._requesters.get(server_id, Requester(server_id, None))

    def requester(self, server_id: str) -> Requester:
        """Ask Nova about one that the ledger has not named."""
        if server_id not in self._requesters and not self._nova_has_failed:
            try:
                server = self._clients.nova.server(server_id)
                found = Requester(server.name, server.project_id) if server else None
                self._requesters[server_id] = found or Requester(server_id, None)
            except CloudUnreadable:
                self._nova_has_failed = True  # Each row would wait for it anew.
        return self.known_requester(server_id)

    @cached_property
    def _projects(self) -> dict[str, str]:
        try:
            return {bare_id(each.id): each.name for each in keystone.tenant_list(self._request)[0]}
        except Exception:
            exceptions.handle(self._request, "Unable to retrieve the names of projects.")
            return {}

    @cached_property
    def _standing_audits(self) -> dict[str | None, str]:
        try:
            rows = self._clients.watcher.standing_audits(goal=GOAL)
        except API_ERRORS:
            return {}
        return {row["uuid"]: AuditRecord.parse(row).short_name for row in rows}
