"""Nova's libvirt driver, with the layout's room, guests without a NIC, and volumes in files."""

from typing import Any

from nova import privsep
from nova.virt.libvirt import driver
from nova.virt.libvirt.volume import volume

from watcher_preemptible_sandbox import layout


class QemuHypervisor(driver.LibvirtDriver):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        privsep.sys_admin_pctxt.set_client_mode(False)  # No sudo: all its files are our own.
        driver.VOLUME_DRIVERS["file"] = f"{__name__}.{FileAttacher.__name__}"
        super().__init__(*arguments, **keywords)

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        names = {"vcpus": "VCPU", "memory_mb": "MEMORY_MB"}
        names |= dict.fromkeys(("local_gb", "disk_available_least"), "DISK_GB")
        room = {field: layout.INVENTORY[name]["total"] for field, name in names.items()}
        return {**super().get_available_resource(nodename), **room}

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        """Idle guests use little of their memory and disks, so any machine has this room."""
        super().update_provider_tree(provider_tree, nodename, allocations)
        provider_tree.update_inventory(nodename, layout.INVENTORY)

    def get_volume_connector(self, instance: Any) -> dict[str, str]:
        """Nova's own would look for the machine's storage adapters, as root."""
        return {"ip": self.get_host_ip_addr(), "host": driver.CONF.host}

    def _prepare_migration_flags(self) -> list[int]:
        """Both hosts have the same files, which libvirt can tell only on a network filesystem."""
        unsafe = driver.libvirt.VIR_MIGRATE_UNSAFE
        return [flags | unsafe for flags in super()._prepare_migration_flags()]

    # A server's ports exist in Neutron and Nova, and nothing is wired on this machine.

    def _get_guest_config(
        self, instance: Any, network_info: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        return super()._get_guest_config(instance, [], *arguments, **keywords)

    def _leave_unwired(self, *arguments: Any, **keywords: Any) -> None:
        pass

    plug_vifs = _unplug_vifs = attach_interface = detach_interface = _leave_unwired


class FileAttacher(volume.LibvirtBaseVolumeDriver):
    def __init__(self, host: Any) -> None:
        super().__init__(host, is_block_dev=False)

    def get_config(self, connection_info: dict[str, Any], disk_info: Any) -> Any:
        disk = super().get_config(connection_info, disk_info)
        disk.source_type = "file"
        disk.source_path = connection_info["data"]["path"]
        return disk
