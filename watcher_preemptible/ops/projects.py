"""Finds the project that an operator has named."""

from functools import cached_property

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.text import bare_id


class Projects:
    """Keystone's list is read once, when it is first needed."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def id_of(self, name_or_id: str) -> str:
        """Return a project's id, or raise ``LookupError`` with what is wrong."""
        ids = [
            each["id"]
            for each in self._listed
            if name_or_id == each["name"] or bare_id(name_or_id) == bare_id(each["id"])
        ]
        if len(ids) > 1:
            raise LookupError(f"{len(ids)} projects are named {name_or_id}; give the id")
        if not ids:
            raise LookupError(f"no project has the name or id {name_or_id}")
        return str(ids[0])

    @cached_property
    def _listed(self) -> list[Json]:
        with reading("Keystone"):
            identity = self._clients.adapter("identity", version="3")
            return list(identity.get("/projects", raise_exc=True).json()["projects"])
