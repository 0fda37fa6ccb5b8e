"""Has the cloud confirm the flavor and the project of each reservation in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.audit_file.entries import Entry
from watcher_preemptible.ops.projects import Projects
from watcher_preemptible.policy.reservations import ReservationParameters, reserved_flavor


def confirmed(entries: Sequence[Entry], clients: Clients) -> list[Entry]:
    """Return the entries, with each reservation's project as its id."""
    if not any(entry.is_reservation for entry in entries):
        return list(entries)
    flavors, projects = clients.nova.flavors(), Projects(clients)
    return [_confirmed(e, flavors, projects) if e.is_reservation else e for e in entries]


def _confirmed(entry: Entry, flavors: Mapping[str, Flavor], projects: Projects) -> Entry:
    parameters = ReservationParameters.parse(entry.parameters)
    try:
        reserved_flavor(flavors, parameters.flavor)
    except InvalidParameters as error:
        raise entry.mistake(str(error), "parameters") from None
    if parameters.project is None:
        return entry
    try:
        project_id = projects.id_of(parameters.project)
    except LookupError as error:
        raise entry.mistake(str(error), "parameters", "project") from None
    return replace(entry, parameters={**entry.parameters, "project": project_id})
