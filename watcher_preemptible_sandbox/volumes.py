"""Make and watch Cinder's volumes in the real sandbox."""

from collections.abc import Mapping
from typing import Any

from watcher_preemptible_sandbox import fixtures, guest, layout
from watcher_preemptible_sandbox.client import ApiError, Client, Record
from watcher_preemptible_sandbox.databases import Databases
from watcher_preemptible_sandbox.settings import Settings
from watcher_preemptible_sandbox.waiting import wait_for

_TABLES = (
    *("volumes", "volume_attachment", "volume_metadata", "volume_admin_metadata"),
    *("volume_glance_metadata", "messages", "quotas", "quota_usages", "reservations"),
)


def new_root(size: int = 1, image: str = fixtures.IMAGE_ID, **fields: Any) -> Record:
    """A block device mapping: boot from a volume that Nova makes of an image."""
    return mapping(image, source_type="image", volume_size=size, boot_index=0, **fields)


def new_blank(size: int = 1, **fields: Any) -> Record:
    """A block device mapping: attach an empty volume that Nova makes."""
    return {"source_type": "blank", "destination_type": "volume", "volume_size": size, **fields}


def mapping(source_id: str, **fields: Any) -> Record:
    """A block device mapping: attach a volume, or with ``boot_index=0``, boot from it."""
    return {"uuid": source_id, "source_type": "volume", "destination_type": "volume", **fields}


class Volumes:
    def __init__(self, settings: Settings, users: Mapping[str, Client]) -> None:
        self._settings = settings
        self._users = users
        self._cinder = users["admin"].cinder

    def create(self, size: int = 1, user: str = layout.TENANTS[0], **fields: Any) -> str:
        """Return its id once it is available. With ``imageRef``, it is bootable."""
        body = {"volume": {"size": size, **fields}}
        volume_id: str = self._users[user].cinder.post("/volumes", body)["volume"]["id"]
        self.wait_for_status(volume_id, "available")
        return volume_id

    def status(self, volume_id: str) -> str:
        try:
            return str(self._cinder.get(f"/volumes/{volume_id}")["volume"]["status"])
        except ApiError as error:
            if error.status == 404:
                return "deleted"
            raise

    def wait_for_status(self, volume_id: str, status: str) -> None:
        wait_for(lambda: self.status(volume_id) == status, f"volume {volume_id} to be {status}")

    def all(self) -> list[Record]:
        return list(self._cinder.pages("/volumes/detail", "volumes", all_tenants=1))

    def set_quota(self, user: str = layout.TENANTS[0], **limits: int) -> None:
        self._cinder.put(f"/os-quota-sets/{self._users[user].project_id}", {"quota_set": limits})

    def record(self, volume_id: str) -> guest.DiskRecord:
        """What guests have written on it."""
        return guest.record_on_disk(self._settings.data("volumes") / volume_id)

    def clear(self, databases: Databases) -> None:
        """Drop all volumes and quotas. Cinder's API refuses to, in most states."""
        databases.run("cinder", *(f"DELETE FROM {table}" for table in _TABLES))
        for file in self._settings.data("volumes").iterdir():
            file.unlink(missing_ok=True)
