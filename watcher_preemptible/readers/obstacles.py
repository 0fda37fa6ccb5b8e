"""Protects the servers whose eviction would fail halfway, or that Nova would refuse."""

import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.cloud import SOFT_DELETED, Instance
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.model import SAME_ORDER_SECONDS

LOG = log.getLogger(__name__)

_LONGEST_NAME = 255 - len("-shelved")
_ACCELERATOR_PORTS = {"accelerator-direct", "accelerator-direct-physical"}


class Obstacle(str, enum.Enum):
    """The values are what ``Instance.protected`` then says."""

    NO_CINDER = "Cinder does not answer for its volumes"
    NO_GLANCE = "Glance does not answer for its snapshot"
    IMAGE_QUOTA = "the image quota has no room for its snapshot"
    NAME = "Glance would refuse its name for a snapshot"
    VTPM = "Nova never shelves a server with a vTPM"
    SHARE = "Nova never shelves a server with a share"
    ACCELERATOR = "Nova never shelves a server with an accelerator port"
    FROZEN = "its shelve never reached its host"


OUTAGES = (Obstacle.NO_CINDER, Obstacle.NO_GLANCE, Obstacle.IMAGE_QUOTA)


class Outages:
    """Asks each service at most once, and only when a server needs it.

    Neutron is not among them: Nova shows no server without it.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def of_volumes(self, server: Server) -> Obstacle | None:
        if not server.volumes:
            return None
        served = self._stranded is not None and self._stranded.isdisjoint(server.volumes)
        return None if served else Obstacle.NO_CINDER

    @cached_property
    def of_snapshots(self) -> Obstacle | None:
        try:
            return None if self._clients.glance.takes_a_snapshot() else Obstacle.IMAGE_QUOTA
        except CloudUnreadable as error:
            LOG.warning(
                "Servers that need a snapshot are not shelved or resumed for now: %s", error
            )
            return Obstacle.NO_GLANCE

    @cached_property
    def _stranded(self) -> set[str] | None:
        try:
            return self._clients.cinder.stranded_volumes()
        except CloudUnreadable as error:
            LOG.warning("Servers with volumes are not preempted or resumed for now: %s", error)
            return None


def screened(
    clients: Clients,
    instances: Iterable[Instance],
    servers: Mapping[str, Server],
    terms_on: Callable[[str | None], Terms],
    frozen: Collection[str] = (),
    victims: Collection[str] | None = None,
) -> list[Instance]:
    """Protect those with an obstacle. With ``victims``, the services are asked only for those."""
    outages = Outages(clients)

    def screen(instance: Instance) -> Instance:
        server = servers[instance.id]
        shelves = terms_on(instance.host).action_for(instance.flavor) == SHELVE
        if instance.id in frozen:
            # Without its task it counts as use. A delete would still go through.
            why = Obstacle.FROZEN.value if shelves else instance.protected
            return replace(instance, task_state=None, protected=why)
        if instance.protected or server.is_leaving:
            return instance
        # Of a server that is shelved already, or deleted, no snapshot is taken.
        shelves = shelves and server.status not in ("SHELVED", SOFT_DELETED)
        obstacle = _evident_obstacle(server) if shelves else None
        if not obstacle and (victims is None or instance.id in victims):
            obstacle = outages.of_volumes(server)
            if not obstacle and shelves and server.image_id:
                obstacle = outages.of_snapshots
        return replace(instance, protected=obstacle.value) if obstacle else instance

    return [screen(i) if i.flavor.preemptible or i.id in frozen else i for i in instances]


def hidden_obstacle(clients: Clients, server_id: str) -> Obstacle | None:
    """Return why Nova would refuse to shelve it, where no list tells. It takes three calls."""
    if "hw_tpm_version" in clients.nova.image_properties(server_id):
        return Obstacle.VTPM
    if clients.nova.has_share(server_id):
        return Obstacle.SHARE
    accelerated = _ACCELERATOR_PORTS & clients.neutron.vnic_types(server_id)
    return Obstacle.ACCELERATOR if accelerated else None


def frozen_among(clients: Clients, servers: Iterable[Server], activity: Activity) -> set[str]:
    """Return those that seem to be leaving, though their shelve never reached their host."""
    refused = activity.refused()
    return {s.id for s in servers if is_frozen(clients, s, activity.now, s.id in refused)}


def is_frozen(clients: Clients, server: Server, now: float, refused: bool = False) -> bool:
    """Whether a shelve was left in Nova's API. ``refused`` says that the API has given it up.

    The API sets the task, then creates the snapshot's image, and only then calls the host. It never
    takes the task back. The host leaves an event as soon as it begins.
    """
    if server.task_state != "shelving":
        return False
    at, _ours = clients.nova.last_order(server.id, "shelve")
    overdue = refused or now - at > SAME_ORDER_SECONDS
    return bool(at) and overdue and not clients.nova.events(server.id, "shelve")


def _evident_obstacle(server: Server) -> Obstacle | None:
    if "hw:tpm_version" in server.flavor.extra_specs:
        return Obstacle.VTPM
    # Glance stores no character of four bytes.
    unfit = len(server.name) > _LONGEST_NAME or max(server.name, default="") > "\uffff"
    return Obstacle.NAME if unfit and server.image_id else None
