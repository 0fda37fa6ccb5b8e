"""Finds what an argument names."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.model.flavor import Flavor

if TYPE_CHECKING:
    from watcher_preemptible.clients import Clients


def server_named(clients: "Clients", name_or_id: str, **query: Any) -> dict[str, Any]:
    if re.fullmatch(r"[0-9a-f-]{36}", name_or_id) and (server := clients.nova.show(name_or_id)):
        return server
    # Nova takes the name as a pattern, and databases differ in how they escape.
    pattern = re.sub(r"[^A-Za-z0-9-]", ".*", name_or_id)
    alike = clients.nova.listing("/servers/detail", "servers", name=pattern, **query)
    named = [server for server in alike if server["name"] == name_or_id]
    if len(named) > 1:
        raise InvalidParameters(f"several servers are named {plain(name_or_id, 80)}; give an id")
    if not named:
        raise InvalidParameters(f"no server has the name or id {plain(name_or_id, 80)}")
    return named[0]


def flavor_named(flavors: Mapping[str, Flavor], name_or_id: str) -> Flavor:
    from watcher_preemptible.policy.parameters import find_flavor

    return find_flavor(flavors, name_or_id, "--flavor")


def project_named(clients: "Clients", name_or_id: str) -> str:
    """Return the id of a project."""
    from watcher_preemptible.clients.calls import reading

    if re.fullmatch(r"[0-9a-f]{32}", name_or_id):  # The project may be gone by now.
        return name_or_id
    keystone = clients.adapter("identity", version="3")
    with reading(f"Keystone, to find the project {plain(name_or_id, 80)}"):
        answer = keystone.get("/projects", params={"name": name_or_id}, raise_exc=True)
        projects = answer.json()["projects"]
    if len(projects) != 1:
        count = "more than one project" if projects else "no project"
        raise InvalidParameters(f"{count} is named {plain(name_or_id, 80)}; give its id")
    return str(projects[0]["id"])
