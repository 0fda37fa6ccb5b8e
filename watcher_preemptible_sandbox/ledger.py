"""The ledger of the tenants' API."""

import time
import uuid
from typing import TYPE_CHECKING

from watcher_preemptible_sandbox.client import Client
from watcher_preemptible_sandbox.waiting import wait_for

if TYPE_CHECKING:  # It needs the extra, whose absence the command reports.
    from watcher_preemptible_sandbox.databases import Databases

_PAST = ("servers", "spans", "actions", "events", "boots", "orders", "pools", "owners", "gaps")


def catch_up(admin: Client) -> None:
    """Wait until it has read everything as it is now."""

    def has_read_everything() -> bool:
        sources = admin.preemptible.get("/admin/sources", catch_up=True)["sources"]
        return all(each["as_of"] and not each["error"] for each in sources)

    wait_for(has_read_everything, "the ledger to read the cloud")


def clear(databases: "Databases") -> None:
    """Leave it as if it had followed an empty cloud until now."""
    databases.run(
        "ledger",
        # First, as any writer. A new identity makes the service drop its copy of the present.
        "UPDATE head SET identity = :identity",
        # A round that is under way loses its turn, and writes nothing more.
        "UPDATE sources SET turn = NULL, held_until = 0",
        "UPDATE sources SET as_of = :now WHERE as_of IS NOT NULL",
        "DELETE FROM documents WHERE name LIKE 'allocations:%' OR name = 'hypervisors'",
        *(f"DELETE FROM {table}" for table in _PAST),
        identity=str(uuid.uuid4()),
        now=time.time(),
    )


def reread(databases: "Databases", server_id: str) -> None:
    """Have it read a server again, after an edit of Nova's database that no list reports."""
    databases.run(
        "ledger",
        "UPDATE head SET revision = revision + 1",
        # A round that is under way may have read the server before the edit.
        "UPDATE sources SET turn = NULL, held_until = 0 WHERE name = 'servers'",
        # It looks a server up when Nova no longer lists a change that it had reported.
        "UPDATE servers SET body = JSON_SET(body, '$.updated', :now), "
        "revision = (SELECT revision FROM head) WHERE id = :id",
        now=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        id=server_id,
    )
