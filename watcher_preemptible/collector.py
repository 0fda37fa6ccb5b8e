"""A compute model, built from a fresh read, whose instances carry their allocations."""

from typing import Any

from oslo_versionedobjects import fields
from watcher.decision_engine.model import element, model_root
from watcher.decision_engine.model.collector import base
from watcher.objects import base as objects_base

from watcher_preemptible.engine.cloud import Cloud, Host, Instance, Inventory
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.runtime import connection

NAME = "compute_allocations"

_NONE = Inventory(total=0, max_unit=0)
_STATES = {
    "SHUTOFF": "stopped",
    "BUILD": "building",
    "RESCUE": "rescued",
    "VERIFY_RESIZE": "resized",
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
    """Watcher's compute model. ``cloud`` is what it was built from; a node's uuid is its host."""

    def __init__(self, cloud: Cloud) -> None:
        super().__init__()
        self.cloud = cloud
        nodes = {host.name: _node(host) for host in cloud.hosts}
        for node in nodes.values():
            self.add_node(node)
        for instance in cloud.instances:
            modelled = _instance(instance)
            self.add_instance(modelled)
            # Given ids instead of objects, Watcher 15 waits for ever on its own lock.
            self.map_instance(modelled, nodes[str(instance.host)])


class AllocationCollector(base.BaseClusterDataModelCollector):
    """Builds the compute model anew on every call, from Nova and Placement.

    Load it as ``compute_allocations`` and call ``build``. It needs no notifications, and no
    place in ``collector_plugins``.
    """

    @property
    def notification_endpoints(self) -> list[Any]:
        return []

    def get_audit_scope_handler(self, audit_scope: Any) -> "_Scoping":
        return _Scoping(self, audit_scope)

    def build(
        self, audit_scope: Any = None, parameters: Parameters | None = None
    ) -> AllocationModel:
        """Return the model within an audit's scope. It is the caller's own."""
        return AllocationModel(connection.reader().read(Scope.parse(audit_scope), parameters))

    def execute(self) -> AllocationModel:
        return self.build()

    get_latest_cluster_data_model = execute


class _Scoping:
    """Scopes by reading again, for strategies that use a collector as they do Watcher's own."""

    def __init__(self, collector: AllocationCollector, audit_scope: Any) -> None:
        self._collector = collector
        self._scope = audit_scope

    def get_scoped_model(self, cluster_model: AllocationModel) -> AllocationModel:
        return self._collector.build(self._scope) if self._scope else cluster_model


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
