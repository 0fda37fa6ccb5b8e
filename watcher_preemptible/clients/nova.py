"""Nova. Reads raise ``CloudUnreadable``, and orders novaclient's own errors."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, cast
from urllib.parse import parse_qs, urlencode, urlsplit

from keystoneauth1.exceptions import ConnectTimeout, Forbidden, NotAcceptable
from keystoneauth1.session import Session
from novaclient import client as nova_client
from novaclient import exceptions as nova_exceptions

from watcher_preemptible.clients.calls import NOT_FOUND, Json, reading, status_of
from watcher_preemptible.clients.neutron import NeutronApi
from watcher_preemptible.clients.nova_types import (
    Aggregate,
    ComputeService,
    InstanceAction,
    Migration,
    Server,
    ServerGroupListing,
    flavor_of,
)
from watcher_preemptible.clients.regions import RegionalAdapter
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.sharing import SharedReads
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.model.flavor import Flavor

# Down cells show from 2.69. From 2.88, listing hypervisors calls every compute host.
VERSION = "2.79"
# Lists servers an eighth faster, and is the first to show their flavors.
_LEAN_VERSION = "2.47"
_UNSHELVES_TO_HOST = "2.91"
SHOWS_PINNED_ZONE = "2.96"
_EXPLAINS_EVENTS = "2.84"
_SHOWS_SHARES = "2.97"
_SHOWS_IMAGE_PROPERTIES = "2.98"
# Instance actions that neither switch a guest on or off, nor change its flavor or host.
_LEAVE_THE_GUEST_AS_IT_IS = (
    *("lock", "unlock", "resetState", "createImage", "createBackup"),
    *("attach_interface", "detach_interface", "attach_volume", "detach_volume", "extend_volume"),
)
_RUN_ON_THE_SOURCE = (
    *("compute_shelve_instance", "compute_resize_instance"),
    *("compute_live_migration", "compute_revert_resize"),
)


class NovaApi:
    def __init__(
        self, session: Session, options: Json, endpoint: RegionalAdapter, neutron: NeutronApi
    ) -> None:
        self._session = session
        self._endpoint = endpoint
        self._neutron = neutron
        self._options = dict(options)
        self._options["endpoint_type"] = self._options.pop("interface")
        self._clients: dict[tuple[str, bool], Any] = {}
        self._lists = SharedReads()
        # Nova does not tell its max_limit, but it is at least this.
        self._page_size = 0

    def at(self, version: str = VERSION, once: bool = False) -> Any:
        """Return novaclient's client. Unless ``once``, it repeats a call that timed out."""
        self._endpoint.check_region()
        if (version, once) not in self._clients:
            options = {**self._options, "connect_retries": 0} if once else self._options
            client = nova_client.Client(version, session=self._session, **options)
            self._clients[version, once] = client
        return self._clients[version, once]

    def show(self, server_id: str) -> Json | None:
        """Return as much of a server as the caller may see, or ``None`` if it is gone."""
        with self._reading_servers(), contextlib.suppress(*NOT_FOUND):
            return cast(Json, self.at().client.get(f"/servers/{server_id}")[1]["server"])
        return None

    def server(self, server_id: str) -> Server | None:
        return Server.parse(body) if (body := self.show(server_id)) else None

    def servers(self, version: str = VERSION, **query: str) -> list[Server]:
        """Return the servers of all projects, those that are soft-deleted included."""

        def listed(**filters: str) -> list[Json]:
            return self.listing("/servers/detail", "servers", version, all_tenants=1, **filters)

        # Any filter hides a down cell, so the whole list gets its soft-deleted servers apart.
        bodies = [] if query else listed()
        bodies += listed(**(query or {"status": "SOFT_DELETED"}), soft_deleted="true")
        return list({body["id"]: Server.parse(body) for body in bodies}.values())

    def offloaded_ids(self) -> set[str]:
        listed = self.listing("/servers", "servers", all_tenants=1, status="SHELVED_OFFLOADED")
        return {each["id"] for each in listed}

    def image_properties(self, server_id: str) -> Json:
        """Return a server's own copy of the standard ones. One on a volume shows none."""
        with self._reading_servers():
            body = self._if_shown(f"/servers/{server_id}", _SHOWS_IMAGE_PROPERTIES)
        return dict((body.get("server", {}).get("image") or {}).get("properties", {}))

    def has_share(self, server_id: str) -> bool:
        """Nova 2025.2 tells only its owner. Its refusal of the shelve then harms no guest."""
        path = f"/servers/{server_id}/shares"
        return bool(self._if_shown(path, _SHOWS_SHARES, Forbidden).get("shares"))

    def changed_servers(self, since: float) -> dict[str, Server | None]:
        """Return by id those that have changed since then. A deleted one is ``None``."""
        query = {"all_tenants": 1, "changes-since": to_text(since)}
        return {
            body["id"]: None if body["status"] == "DELETED" else Server.parse(body)
            for body in self.listing("/servers/detail", "servers", VERSION, **query)
        }

    def server_bodies(self, version: str = SHOWS_PINNED_ZONE, **query: Any) -> list[Json]:
        """Return Nova's own answer for each server of all projects that a query matches."""
        return self.listing("/servers/detail", "servers", version, all_tenants=1, **query)

    def last_deleted_before(self, moment: float, count: int) -> list[Json]:
        """Return that many of the deleted servers that Nova still has, the latest first."""
        latest_first = {
            "changes-before": to_text(moment),
            "sort_key": "updated_at",
            "sort_dir": "desc",
        }
        return self._one_page(status="DELETED", limit=count, **latest_first)

    def flavor_names(self, now: float) -> dict[str, str]:
        """Return each server's, if it has run and is on a host. No list of servers is as cheap."""
        times = {"start": now - 1, "end": now + 86400}  # Nova's clock may be ahead.
        query = {key: to_text(int(moment)).removesuffix("Z") for key, moment in times.items()}
        names: dict[str, str] = {}
        with reading("Nova"):
            while True:
                path = f"/os-simple-tenant-usage?detailed=1&{urlencode(query)}"
                page = self.at().client.get(path)[1]
                for each in (s for own in page["tenant_usages"] for s in own["server_usages"]):
                    if each["state"] not in ("terminated", "shelved_offloaded"):
                        names[each["instance_id"]] = each["flavor"]
                if not (links := page.get("tenant_usages_links")):
                    return names
                (query["marker"],) = parse_qs(urlsplit(links[0]["href"]).query)["marker"]

    def server_ids_of(self, flavor: Flavor) -> set[str]:
        listed = self.listing("/servers", "servers", all_tenants=1, flavor=flavor.id)
        return {each["id"] for each in listed}

    def first_servers_of(self, flavor: Flavor, count: int, oldest_first: bool) -> list[Server]:
        """Return that many of a flavor's servers by their age, but at most one page."""
        order = {"sort_key": "created_at", "sort_dir": "asc" if oldest_first else "desc"}
        return list(map(Server.parse, self._one_page(flavor=flavor.id, limit=count, **order)))

    def servers_created_since(self, flavor: Flavor, moment: float) -> list[Server]:
        """Return those of a flavor, with the ones that are still being scheduled.

        ``changes-since`` would miss a server that has its room, but has not been updated yet.
        """
        query = {"flavor": flavor.id, "sort_key": "created_at", "sort_dir": "desc", "limit": 20}
        found: dict[str, Server] = {}
        while page := list(map(Server.parse, self._one_page(**query))):
            new = [each for each in page if each.created >= moment and each.id not in found]
            found.update((each.id, each) for each in new)
            if not new or page[-1].created < moment:
                break
            query.update(marker=page[-1].id, limit=100)
        return list(found.values())

    def migrated_ids(self) -> set[str]:
        """Return the servers that were ever resized or moved. Deleted ones are left out."""
        return {each["instance_uuid"] for each in self.listing("/os-migrations", "migrations")}

    def flavors(self) -> dict[str, Flavor]:
        """Return every flavor by name, private ones included."""
        listed = self.listing("/flavors/detail", "flavors", is_public="None")
        return {each["name"]: flavor_of(each) for each in listed}

    def projects_with_access(self, private: Flavor) -> set[str]:
        with reading("Nova"), contextlib.suppress(*NOT_FOUND):
            _response, body = self.at().client.get(f"/flavors/{private.id}/os-flavor-access")
            return {each["tenant_id"] for each in body["flavor_access"]}
        return set()

    def services(self, **query: str) -> dict[str, ComputeService]:
        """Return the compute services by host, provided that every cell answers."""
        listed = self.listing("/os-services", "services", binary="nova-compute", **query)
        return {each["host"]: ComputeService.parse(each) for each in listed}

    def aggregates(self) -> list[Aggregate]:
        return cast(list[Aggregate], self.listing("/os-aggregates", "aggregates"))

    def hypervisors(self) -> dict[str, Json]:
        """Return them by the ids of their providers."""
        return {each["id"]: each for each in self.listing("/os-hypervisors/detail", "hypervisors")}

    def hypervisor(self, provider_id: str) -> Json | None:
        """Return ``None`` for a provider that is no host's own, or if its host is not mapped."""
        with reading("Nova"), contextlib.suppress(*NOT_FOUND):
            return cast(
                Json, self.at().client.get(f"/os-hypervisors/{provider_id}")[1]["hypervisor"]
            )
        return None

    def last_action(self, server_id: str, kind: str) -> Json | None:
        return next((each for each in self._actions(server_id) if each["action"] == kind), None)

    def last_order(self, server_id: str, kind: str) -> tuple[float, bool]:
        """Return when a server last got such an order, and whether it was ours."""
        if not (action := self.last_action(server_id, kind)):
            return 0, False
        return to_seconds(action["start_time"]), self._is_ours(action)

    def had_last_word(self, server_id: str, kind: str) -> bool:
        """Return whether we gave such an order, and no other has changed the guest since."""
        for action in self._actions(server_id):
            if action["action"] == kind and self._is_ours(action):
                return True
            if action["action"] not in _LEAVE_THE_GUEST_AS_IT_IS and action["message"] != "Error":
                break
        return False

    def done_to(self, server_id: str) -> list[InstanceAction]:
        """Return the orders that have not failed, the newest first, also of a deleted server."""
        return [
            InstanceAction(
                kind=a["action"],
                project_id=a["project_id"],
                began=to_seconds(a["start_time"]),
                ended=to_seconds(a["updated_at"] or a["start_time"]),
            )
            for a in reversed(self.orders(server_id))
            if a["message"] != "Error"
        ]

    def orders(self, server_id: str) -> list[Json]:
        """Return a server's instance actions, the oldest first. An archived server has none."""
        try:
            return self._actions(server_id)[::-1]
        except CloudUnreadable as error:
            if status_of(error.__cause__) == 404:
                return []
            raise

    def host_that_got(self, server_id: str, request_id: str) -> str | None:
        """Return the host that a server was on when it got a shelve, a move or a revert."""
        steps = self._steps(server_id, request_id)
        return next((e.get("host") for e in steps if e["event"] in _RUN_ON_THE_SOURCE), None)

    def has_a_host_finished(self, server_id: str, request_id: str) -> bool:
        """Return whether an order was carried out. One that got lost on its way shows no error."""
        steps = self._steps(server_id, request_id)
        return any(e["event"].startswith("compute_") and e["result"] == "Success" for e in steps)

    def _steps(self, server_id: str, request_id: str, version: str = VERSION) -> list[Json]:
        path = f"/servers/{server_id}/os-instance-actions/{request_id}"
        return list(self._if_shown(path, version).get("instanceAction", {}).get("events", ()))

    def _actions(self, server_id: str) -> list[Json]:
        """Return a server's instance actions, the newest first."""
        return self.listing(f"/servers/{server_id}/os-instance-actions", "instanceActions")

    def _is_ours(self, action: Json) -> bool:
        with reading("Keystone"):
            return bool(action["user_id"] == self._session.get_user_id())

    def events(self, server_id: str, kind: str) -> dict[str, str | None]:
        """Return the steps that were begun for the last such order, each with its error."""
        if not (action := self.last_action(server_id, kind)):
            return {}
        return {
            each["event"]: plain(each.get("details") or "no cause", 100)
            if each["result"] == "Error"
            else None
            for each in self._steps(server_id, action["request_id"], _EXPLAINS_EVENTS)
        }

    def failures_of_build(self, server_id: str) -> list[str | None]:
        """Return the error of each step of its build. An archived server has none."""
        return list(self.events(server_id, "create").values()) if self.orders(server_id) else []

    def order(self, verb: str, server_id: str, **options: str) -> None:
        """Send it once. ``verb`` is a method of novaclient's, such as ``force_delete``."""
        servers = self.at(_UNSHELVES_TO_HOST if verb == "unshelve" else VERSION, once=True).servers
        getattr(servers, verb)(server_id, **options)

    def last_migration(self, server_id: str, kind: str = "live-migration") -> Migration | None:
        """Return its latest migration of that kind, ended or not."""
        query = {"instance_uuid": server_id, "migration_type": kind, "limit": 1}
        with reading("Nova"):
            _response, body = self.at().client.get(f"/os-migrations?{urlencode(query)}")
        return next((Migration(m["uuid"], m["id"], m["status"]) for m in body["migrations"]), None)

    def revertible_from(self, host: str) -> dict[str, bool]:
        """Return the servers that a revert would bring back, and whether each was resized."""
        return {
            each["instance_uuid"]: each["migration_type"] == "resize"
            for status in ("post-migrating", "finished", "reverting")  # In the order of events.
            for each in self.listing(
                "/os-migrations", "migrations", source_compute=host, status=status
            )
        }

    def server_groups(self) -> list[ServerGroupListing]:
        """Return those of all projects."""
        groups: list[ServerGroupListing] = []
        # Nova gives no link to the next page.
        while page := self.listing(
            "/os-server-groups", "server_groups", all_projects=True, offset=len(groups)
        ):
            groups += cast(list[ServerGroupListing], page)
        return groups

    def server_group_of(self, server_id: str) -> ServerGroupListing | None:
        for group_id in (self.show(server_id) or {}).get("server_groups") or ():
            group = self._if_shown(f"/os-server-groups/{group_id}", VERSION).get("server_group")
            return cast(ServerGroupListing | None, group)
        return None

    def abort_migration(self, server_id: str, number: int) -> None:
        self.at().server_migrations.live_migration_abort(server_id, number)

    def set_metadata(self, server_id: str, items: Mapping[str, str]) -> None:
        self.at().servers.set_meta(server_id, items)

    def delete_metadata(self, server_id: str, key: str) -> None:
        with contextlib.suppress(*NOT_FOUND):
            self.at().servers.delete_meta(server_id, [key])

    def listing(self, path: str, key: str, version: str = VERSION, **query: Any) -> list[Json]:
        """Return every page of one of Nova's lists. Other threads may get the same items."""
        # Audits that run side by side ask for the same lists, which can take Nova minutes.
        call = (path, key, version, urlencode(query))
        return list(self._lists.read(call, lambda: self._pages(path, key, version, query)))

    def _one_page(self, **query: Any) -> list[Json]:
        with self._reading_servers():
            path = f"/servers/detail?all_tenants=1&{urlencode(query)}"
            return list(self.at().client.get(path)[1]["servers"])

    def _if_shown(self, path: str, version: str, *hidden_by: type[Exception]) -> Json:
        """Return nothing if it is gone, or if Nova is older than that version."""
        with reading("Nova"), contextlib.suppress(*NOT_FOUND, NotAcceptable, *hidden_by):
            # Not through novaclient, which refuses versions after 2.96.
            headers = {"OpenStack-API-Version": f"compute {version}"}
            return cast(Json, self._endpoint.get(path, headers=headers, raise_exc=True).json())
        return {}

    @contextlib.contextmanager
    def _reading_servers(self) -> Iterator[None]:
        """Nova asks Neutron for the ports of each server that it shows, and fails with it."""
        try:
            with reading("Nova"):
                yield
        except CloudUnreadable as error:
            cause = error.__cause__
            if isinstance(cause, ConnectTimeout) or status_of(cause) in (500, 504):
                self._neutron.check()
            raise

    def _pages(self, path: str, key: str, version: str, query: Json) -> list[Json]:
        if key == "servers":
            with self._reading_servers():
                return self._server_pages(path, version, query)
        items: list[Json] = []
        with reading("Nova"):
            while True:
                _response, page = self.at(version).client.get(f"{path}?{urlencode(query)}")
                items += page[key]
                # Nova drops unmapped hosts from a page before it decides on the link to the next.
                linked = key == "hypervisors" or page.get("links", page.get(f"{key}_links"))
                if not (page[key] and linked):
                    return items
                last = page[key][-1]
                query["marker"] = last.get("uuid") or last.get("id") or last["request_id"]

    def _server_pages(self, path: str, version: str, query: Json) -> list[Json]:
        """A server that is mapped to no cell is listed, but as a marker it fails or leads back."""
        _response, page = self.at(version).client.get(f"{path}?{urlencode(query)}")
        servers = {server["id"]: server for server in page["servers"]}
        # Only the first page of all servers can show a down cell.
        nova = self.at(_LEAN_VERSION if version == VERSION else version)
        tried: set[str] = set()
        while not self._is_last(page, query):
            marker = next((s["id"] for s in page["servers"][::-1] if s["id"] not in tried), None)
            if marker is None:
                if page.get("servers_links"):
                    raise CloudUnreadable(
                        "cannot read Nova: its list of servers does not advance to the next page"
                    )
                break
            tried.add(marker)
            query["marker"] = marker
            try:
                _response, page = nova.client.get(f"{path}?{urlencode(query)}")
            except nova_exceptions.ClientException:
                if self.show(marker):
                    raise
            servers.update((server["id"], server) for server in page["servers"])
        return list(servers.values())

    def _is_last(self, page: Json, query: Json) -> bool:
        size, linked = len(page["servers"]), page.get("servers_links")
        if "host" in query or not size:
            return not (size and linked)
        self._page_size = size if linked else max(size, self._page_size)
        # A server that is being scheduled is stored twice. Nova drops its double from a full page,
        # which can halve that, and then leaves out the link.
        return not linked and 2 * size < self._page_size
