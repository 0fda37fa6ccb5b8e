"""A Cinder driver that keeps each volume in a sparse file, which QEMU opens by its path."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from cinder.volume import driver

from watcher_preemptible_sandbox.settings import Settings

_GIB = 2**30


class FileVolumes(driver.VolumeDriver):
    VERSION = "1.0"
    settings: Settings

    def do_setup(self, context: Any) -> None:
        self.settings.data("volumes").mkdir(exist_ok=True)

    def get_volume_stats(self, refresh: bool = False) -> dict[str, Any]:
        return {
            "volume_backend_name": "files",
            "vendor_name": "sandbox",
            "driver_version": self.VERSION,
            "storage_protocol": "file",
            "total_capacity_gb": "infinite",
            "free_capacity_gb": "infinite",
            "reserved_percentage": 0,
        }

    def create_volume(self, volume: Any) -> None:
        self._file(volume).touch()
        os.truncate(self._file(volume), volume.size * _GIB)

    def clone_image(
        self, context: Any, volume: Any, location: Any, image: dict[str, Any], images: Any
    ) -> tuple[None, bool]:
        """Without this, Cinder would attach the volume to this machine to fill it."""
        with tempfile.NamedTemporaryFile(dir=self.settings.data("cinder")) as download:
            images.download(context, image["id"], download)
            download.flush()
            convert = ["qemu-img", "convert", "-f", image["disk_format"], "-O", "raw"]
            subprocess.run([*convert, download.name, self._file(volume)], check=True)
        self.create_volume(volume)
        return None, True

    def delete_volume(self, volume: Any) -> None:
        self._file(volume).unlink(missing_ok=True)

    def initialize_connection(self, volume: Any, connector: Any) -> dict[str, Any]:
        return {"driver_volume_type": "file", "data": {"path": str(self._file(volume))}}

    def _needless_for_a_file(self, *arguments: Any, **keywords: Any) -> None:
        pass

    check_for_setup_error = terminate_connection = _needless_for_a_file
    create_export = ensure_export = remove_export = _needless_for_a_file

    def _file(self, volume: Any) -> Path:
        return self.settings.data("volumes") / str(volume.id)
