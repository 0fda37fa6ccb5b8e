"""Checks an audit file's entries against the cloud, and works out what they would change."""

from collections.abc import Sequence

from watcher_preemptible.clients import Clients
from watcher_preemptible.ops.audit_file.changes import Change, changes_for
from watcher_preemptible.ops.audit_file.entries import Entry
from watcher_preemptible.ops.audit_file.owned import Owned
from watcher_preemptible.ops.audit_file.preview import Preview
from watcher_preemptible.ops.audit_file.reservations import confirmed
from watcher_preemptible.ops.audit_file.scopes import Scopes


def propose(
    clients: Clients, entries: Sequence[Entry], only_add: bool = False
) -> tuple[list[Change], Preview]:
    """Change nothing yet. With ``only_add``, the entries must be new, and no other is retired."""
    entries, scopes = confirmed(entries, clients), Scopes(clients)
    scoped = [(entry, scopes.of(entry)) for entry in entries]
    owned = Owned.read(clients.watcher, [entry.name for entry in entries])
    for entry in entries if only_add else ():
        if owned.audits_named(entry.name):
            problem = (
                f"{entry.name} exists already; change it with 'openstack preemptible audit apply'"
            )
            raise entry.mistake(problem, "name")
    changes = [each for each in changes_for(scoped, owned) if each.entry or not only_add]
    preview = Preview(clients, changes)
    preview.check_notices()
    return changes, preview
