"""Nova's fake hypervisor, with the layout's hosts, and the faults that a test has set."""

import io
import json
import math
import time
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, task_states
from nova.image import glance
from nova.virt import event, fake

from watcher_preemptible_sandbox import faults, layout
from watcher_preemptible_sandbox.settings import Settings


class FakeHypervisor(fake.FakeDriver):
    settings: Settings
    capabilities = {**fake.FakeDriver.capabilities, "supports_pcpus": True}
    vcpus = int(layout.INVENTORY["VCPU"]["total"])
    memory_mb = int(layout.INVENTORY["MEMORY_MB"]["total"])
    local_gb = int(layout.INVENTORY["DISK_GB"]["total"])

    def init_host(self, host: str) -> None:
        super().init_host(host)
        self._layout = layout.HOSTS[host]
        self._set_nodes([self._layout.node])
        # Real guests outlive their compute service.
        admin = nova_context.get_admin_context()
        for server in objects.InstanceList.get_by_host(admin, host, expected_attrs=[]):
            if server.power_state != power_state.NOSTATE:
                guest = fake.FakeInstance(server.name, server.power_state, server.uuid)
                self.instances[server.uuid] = guest

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {self._layout.uuid: self._layout.node}

    def get_host_uptime(self) -> str:
        return "00:00:00 up 1 day, 0 users, load average: 0.00, 0.00, 0.00"

    def get_host_ip_addr(self) -> str:
        return str(fake.CONF.my_ip)

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        resources = {**super().get_available_resource(nodename), "uuid": self._layout.uuid}
        if self._layout.pinned:
            cells = list(map(self._numa_node, range(layout.NUMA_NODES)))
            resources["numa_topology"] = objects.NUMATopology(cells=cells)._to_json()
        cards = map(_whole_gpu, self._layout.pci_addresses)
        return {**resources, "pci_passthrough_devices": json.dumps(list(cards))}

    def _numa_node(self, number: int) -> Any:
        size, memory = self.vcpus // layout.NUMA_NODES, self.memory_mb // layout.NUMA_NODES
        cpus, huge = range(number * size, (number + 1) * size), layout.HUGE_PAGES_MB_PER_NODE
        return objects.NUMACell(
            id=number,
            socket=number,
            cpuset=set(),
            pcpuset=set(cpus),
            siblings=[{cpu} for cpu in cpus],
            memory=memory,
            mempages=[
                objects.NUMAPagesTopology(size_kb=kb, total=mb * 1024 // kb, used=0, reserved=0)
                for kb, mb in ((4, memory - huge), (2048, huge))
            ],
            cpu_usage=0,
            memory_usage=0,
            pinned_cpus=set(),
        )

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        inventory = {name: _inventory(**fields) for name, fields in layout.INVENTORY.items()}
        if self._layout.pinned:
            inventory["PCPU"] = _inventory(inventory.pop("VCPU")["total"])
        for name, total in self._layout.custom_resources.items():
            inventory[name] = _inventory(total)
        provider_tree.update_inventory(nodename, inventory)
        for child in self._layout.gpu_providers:
            if not provider_tree.exists(child):
                provider_tree.new_child(child, nodename)
            provider_tree.update_inventory(child, {"VGPU": _inventory(2)})
            provider_tree.add_traits(child, "OWNER_NOVA")

    def spawn(self, context: Any, instance: Any, *arguments: Any, **keywords: Any) -> None:
        self._obey(instance, "spawn")
        super().spawn(context, instance, *arguments, **keywords)

    def destroy(self, context: Any, instance: Any, *arguments: Any, **keywords: Any) -> None:
        self._obey(instance, "destroy")
        self.instances.pop(instance.uuid, None)

    def snapshot(self, context: Any, instance: Any, image_id: str, update_task_state: Any) -> None:
        if instance.uuid not in self.instances:
            raise exception.InstanceNotRunning(instance_id=instance.uuid)
        update_task_state(task_state=task_states.IMAGE_PENDING_UPLOAD)
        update_task_state(
            task_state=task_states.IMAGE_UPLOADING, expected_state=task_states.IMAGE_PENDING_UPLOAD
        )
        self._obey(instance, "snapshot")
        formats = {"disk_format": "raw", "container_format": "bare"}
        glance.API().update(context, image_id, formats, io.BytesIO(bytes(1024)), purge_props=False)

    def power_off(self, instance: Any, timeout: int = 0, retry_interval: int = 0) -> None:
        self._obey(instance, "shutdown", at_most=timeout)
        super().power_off(instance, timeout, retry_interval)

    def trigger_crash_dump(self, instance: Any) -> None:
        """Have the guest switch itself off, and tell Nova as libvirt would."""
        self.instances[instance.uuid].state = power_state.SHUTDOWN
        self.emit_event(event.LifecycleEvent(instance.uuid, event.EVENT_LIFECYCLE_STOPPED))

    def pause(self, instance: Any) -> None:
        self.instances[instance.uuid].state = power_state.PAUSED

    def unpause(self, instance: Any) -> None:
        self.instances[instance.uuid].state = power_state.RUNNING

    def suspend(self, context: Any, instance: Any) -> None:
        self.instances[instance.uuid].state = power_state.SHUTDOWN

    def resume(self, context: Any, instance: Any, *arguments: Any, **keywords: Any) -> None:
        self.unpause(instance)

    def rescue(self, context: Any, instance: Any, *arguments: Any, **keywords: Any) -> None:
        self.unpause(instance)

    def migrate_disk_and_power_off(
        self, context: Any, instance: Any, *arguments: Any, **keywords: Any
    ) -> None:
        self._obey(instance, "migration")

    def check_can_live_migrate_destination(
        self, context: Any, instance: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        if faults.read(self.settings, self._host, instance.uuid).precheck_fails:
            raise exception.MigrationPreCheckError(reason="The sandbox was told to refuse")
        return super().check_can_live_migrate_destination(context, instance, *arguments, **keywords)

    def live_migration(self, context: Any, instance: Any, *arguments: Any, **keywords: Any) -> None:
        self._obey(instance, "migration")
        self.instances.pop(instance.uuid, None)
        super().live_migration(context, instance, *arguments, **keywords)

    def _obey(self, instance: Any, step: str, at_most: float = math.inf) -> None:
        """Wait and fail as told. The faults are reread, so that a test can end a hang."""
        began = time.monotonic()
        while True:
            current = faults.read(self.settings, self._host, instance.uuid)
            if time.monotonic() - began >= min(getattr(current, f"{step}_delay"), at_most):
                break
            time.sleep(0.1)
        if getattr(current, f"{step}_fails", False):
            raise exception.InternalError(f"The sandbox was told to fail this {step}")


def _whole_gpu(address: str) -> dict[str, Any]:
    return {
        "dev_id": f"pci_{address}",
        "address": address,
        "vendor_id": layout.WHOLE_GPU["vendor_id"],
        "product_id": layout.WHOLE_GPU["product_id"],
        "dev_type": "type-PCI",
        "label": "gpu",
        "numa_node": None,
    }


def _inventory(total: float, **fields: float) -> dict[str, float]:
    defaults = {"reserved": 0, "allocation_ratio": 1.0, "min_unit": 1, "step_size": 1}
    return {"total": total, "max_unit": total, **defaults, **fields}
