"""A fleet's calls to Nova."""

import contextlib
import secrets
import time
from collections.abc import Iterable

from novaclient import exceptions as nova_exceptions

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import NOT_FOUND, Json, describe, reading
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.tenants.fleet.blueprint import Offer
from watcher_preemptible.tenants.fleet.member import Member, State, member_of, tags
from watcher_preemptible.tenants.fleet.stored_names import as_number, stored_as_number

# After these answers, nothing was done. After any other failure, something may have been.
_REFUSALS = (
    nova_exceptions.BadRequest,
    nova_exceptions.Forbidden,
    nova_exceptions.Conflict,
    nova_exceptions.OverLimit,
)


class Refused(PreemptibleError):
    """Nova said no."""


class FleetServers:
    """Sees only the servers that carry this fleet's tags, in the caller's project."""

    def __init__(self, clients: Clients, fleet: str) -> None:
        self._clients = clients
        self._fleet = fleet
        self._name_is_checked = False

    def check_name(self) -> None:
        """Refuse a fleet whose servers spell its name as a number: it would be built again."""
        if self._name_is_checked:
            return
        stored = as_number(self._fleet)
        found = self._tagged(stored) if stored != self._fleet else []
        if found and not self._tagged(self._fleet):
            raise stored_as_number(self._fleet, counted(len(found), "server"))
        self._name_is_checked = True

    def read(self, expected: Iterable[str] = ()) -> list[Member]:
        """Return the servers. Each expected one that the list lacks is looked for by itself."""
        self.check_name()
        bodies = {body["id"]: body for body in self._tagged(self._fleet)}
        for server_id in set(expected) - bodies.keys():
            if body := self._clients.nova.show(server_id):
                if "tags" not in body:
                    raise CloudUnreadable(f"the cell of server {server_id} is down")
                bodies[server_id] = body
        now = time.time()
        return [each for body in bodies.values() if (each := member_of(self._fleet, body, now))]

    def create(self, request: Json, offer: Offer, replaces: str | None) -> Member:
        """Ask for a server. Its tags are part of the request, so it is never without them."""
        name = f"{self._fleet}-{secrets.token_hex(4)}"
        server = {
            **request["server"],
            **({"availability_zone": offer.zone} if offer.zone else {}),
            "name": name,
            "flavorRef": offer.flavor_id,
            "tags": tags(self._fleet, offer.provider, replaces),
        }
        with reading("Nova"):
            try:
                _response, answer = self._clients.nova.at().client.post(
                    "/servers", body={**request, "server": server}
                )
            except _REFUSALS as error:
                raise Refused(describe(error)) from None
        server_id, now = answer["server"]["id"], time.time()
        return Member(
            server_id, name, offer.provider, State.BUILDING, now, offer.spot, replaces=replaces
        )

    def delete(self, server: Member) -> None:
        with reading("Nova"), contextlib.suppress(*NOT_FOUND):
            try:
                self._clients.nova.at().servers.delete(server.id)
            except _REFUSALS as error:
                raise Refused(f"cannot delete {server.name}: {describe(error)}") from None

    def _tagged(self, fleet: str) -> list[Json]:
        return self._clients.nova.listing("/servers/detail", "servers", tags=tags(fleet, "")[0])
