"""Build the image of the real sandbox's guests from ``guest.s``, and read what they record."""

import math
import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from watcher_preemptible_sandbox.errors import SandboxError

_SOURCE = Path(__file__).with_suffix(".s")
_SECTOR = 512
_IMAGE_BYTES = 2**20
_TICKS_PER_SECOND = 18.2
_LONGEST_SHUTDOWN = 3600


class DiskRecord(NamedTuple):
    boots: int
    """How often a guest has booted with this disk."""
    clean: bool
    """Whether the guest's last stop was a shutdown of its own."""


def build_image(shutdown_seconds: float = 0) -> bytes:
    """A qcow2 image. With ``math.inf``, its guest ignores the power button."""
    if shutdown_seconds == math.inf:
        ticks = 0
    elif 0 <= shutdown_seconds <= _LONGEST_SHUTDOWN:
        ticks = 1 + round(shutdown_seconds * _TICKS_PER_SECOND)
    else:
        raise SandboxError(f"shutdown_seconds must be 0 to {_LONGEST_SHUTDOWN}, or math.inf")
    with tempfile.TemporaryDirectory() as folder:
        code, raw, image = (Path(folder, name) for name in ("code", "raw", "image"))
        _run("as", "--32", f"--defsym=SHUTDOWN_TICKS={ticks}", "-o", code, _SOURCE)
        _run("ld", "-melf_i386", "-Ttext=0x7c00", "-e0x7c00", "--oformat=binary", "-o", raw, code)
        os.truncate(raw, _IMAGE_BYTES)
        _run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, image)
        return image.read_bytes()


def records_in_console(console: str) -> list[DiskRecord]:
    """What the guest found on its disks at its latest boot; nothing until it is up."""
    boots = console.split("guest: up")
    latest = boots[-2] if len(boots) > 1 else ""
    found = re.findall(r"disk: boots=(\w{4}) clean=(\w{4})", latest)
    return [DiskRecord(int(count, 16), bool(int(clean, 16))) for count, clean in found]


def record_on_disk(raw_disk: Path) -> DiskRecord:
    with raw_disk.open("rb") as disk:
        disk.seek(_SECTOR)
        boots, clean = struct.unpack("<HH", disk.read(4))
    return DiskRecord(boots, bool(clean))


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SandboxError(f"The guest's image cannot be built: {result.stderr.strip()}")
