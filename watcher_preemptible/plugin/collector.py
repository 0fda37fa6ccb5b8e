"""A compute model, built from a fresh read, whose instances carry their allocations."""

from types import SimpleNamespace
from typing import Any

from oslo_versionedobjects import fields
from watcher.decision_engine.model import element, model_root
from watcher.decision_engine.model.collector import base
from watcher.objects import base as objects_base

from watcher_preemptible.model.cloud import Cloud, Host, Instance, Inventory
from watcher_preemptible.plugin import connection
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope

NAME = "compute_allocations"

_NONE = Inventory(total=0, max_unit=0)
_STATES = {
    "SHUTOFF": "stopped",
    "BUILD": "building",
    "RESCUE": "rescued",
    "VERIFY_RESIZE": "resized",
    "SOFT_DELETED": "soft-delete",
}
_OWN_STATES = ("PAUSED", "SUSPENDED", "SHELVED", "ERROR")


@objects_base.WatcherObjectRegistry.register_if(False)
class AllocatedInstance(element.Instance):
    """Watcher's instance, with ``allocations``: what it holds in Placement, by resource class."""

    fields = {
        "allocations": fields.DictOfIntegersField(),
        "project_id": fields.StringField(nullable=True),
    }


class AllocationModel(model_root.ModelRoot):
    """Watcher's compute model of ``cloud``, filled on first use. A node's uuid is its host."""

    def __init__(self, cloud: Cloud) -> None:
        super().__init__()
        self.cloud = cloud
        self._unfilled = True

    def __getattribute__(self, name: str) -> Any:
        state = super().__getattribute__("__dict__")
        if "_unfilled" in state and name not in ("cloud", "stale", "__class__"):
            cloud = state["cloud"]
            hosts = {each.name: each for each in cloud.hosts if each.in_scope}
            instances = [each for each in cloud.instances if each.host in hosts]
            elements = [*map(_node, hosts.values()), *map(_instance, instances)]
            del state["_unfilled"]
            # Not Watcher's methods: in Watcher 15 they would wait for a lock that we may hold.
            self.add_nodes_from((each.uuid, {"attr": each}) for each in elements)
            self.add_edges_from((each.id, each.host) for each in instances)
        return super().__getattribute__(name)


class AllocationCollector(base.BaseClusterDataModelCollector):
    """Builds the compute model anew on every call, from Nova and Placement.

    Load it as ``compute_allocations`` and call ``build``. It needs no notifications, and no
    place in ``collector_plugins``.
    """

    @property
    def notification_endpoints(self) -> list[Any]:
        return []

    def get_audit_scope_handler(self, audit_scope: Any) -> SimpleNamespace:
        """Scope by reading again, for strategies that use this as they do Watcher's collectors."""
        return SimpleNamespace(
            get_scoped_model=lambda model: self.build(audit_scope) if audit_scope else model
        )

    def build(
        self, audit_scope: Any = None, parameters: Parameters | None = None
    ) -> AllocationModel:
        """Return the model within an audit's scope. It is the caller's own."""
        return AllocationModel(connection.reader().read(Scope.parse(audit_scope), parameters))

    def execute(self) -> AllocationModel:
        return self.build()

    get_latest_cluster_data_model = execute


def _node(host: Host) -> element.ComputeNode:
    cpus, memory, disk = (
        host.inventories.get(name, _NONE) for name in ("VCPU", "MEMORY_MB", "DISK_GB")
    )
    return element.ComputeNode(
        uuid=host.name,
        hostname=host.name,
        status="enabled" if host.enabled else "disabled",
        state="up" if host.up else "down",
        disabled_reason=None,
        vcpus=cpus.total,
        vcpu_reserved=cpus.reserved,
        vcpu_ratio=cpus.allocation_ratio,
        memory=memory.total,
        memory_mb_reserved=memory.reserved,
        memory_ratio=memory.allocation_ratio,
        disk=disk.total,
        disk_gb_reserved=disk.reserved,
        disk_ratio=disk.allocation_ratio,
    )


def _instance(instance: Instance) -> AllocatedInstance:
    status = instance.status
    return AllocatedInstance(
        uuid=instance.id,
        name=instance.name,
        state=status.lower() if status in _OWN_STATES else _STATES.get(status, "active"),
        vcpus=instance.flavor.vcpus,
        memory=instance.flavor.ram,
        disk=instance.flavor.disk,
        metadata={},
        project_id=instance.project_id,
        locked=instance.locked,
        watcher_exclude=instance.protected is not None,
        allocations=instance.resources(),
    )
