"""The names of projects, for a report."""

import contextlib
from collections.abc import Callable
from functools import cache
from urllib.parse import quote

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import NOT_FOUND, reading
from watcher_preemptible.common.text import bare_id

NameOf = Callable[[str | None], str | None]


def project_names(clients: Clients) -> NameOf:
    """Return a look-up by id. A project that was deleted has no name."""
    keystone = clients.adapter("identity", version="3")
    with reading("Keystone"):
        listed = keystone.get("/projects", raise_exc=True).json()
    names = {each["id"]: each["name"] for each in listed["projects"]}
    names |= {bare_id(key): name for key, name in names.items()}  # As owners are written.

    @cache
    def name_of(project_id: str | None) -> str | None:
        if project_id in names or not (project_id and listed.get("truncated")):
            return names.get(project_id)
        with reading("Keystone"), contextlib.suppress(*NOT_FOUND):  # It has a list_limit.
            answer = keystone.get(f"/projects/{quote(project_id, safe='')}", raise_exc=True)
            return str(answer.json()["project"]["name"])
        return None

    return name_of


def owners_name(ids: str, name_of: NameOf) -> str:
    """Name a host's owners, given their ids with commas. An id stands in for a missing name."""
    names = sorted(name_of(each) or each for each in ids.split(",") if each)
    return ", ".join(names) or "(nobody)"
