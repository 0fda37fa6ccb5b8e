"""Start, watch and signal the process of one service."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from watcher_preemptible_sandbox.preloading import preloader_for
from watcher_preemptible_sandbox.settings import LOOPBACK, Settings
from watcher_preemptible_sandbox.waiting import wait_for


def clean_environment() -> dict[str, str]:
    """Ours, without whatever would lead to another cloud, or slow every start down."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OS_", "RABBITMQ_")) and name != "PYTHONDONTWRITEBYTECODE"
    }
    return {**kept, "no_proxy": LOOPBACK, "NO_PROXY": LOOPBACK}


class Process:
    """A process group that outlives its starter, and is found again by a file."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.name = name
        self.log = settings.log_file(name)
        self._directory = settings.directory
        self._record = settings.directory / "run" / f"{name}.pid"

    @property
    def pid(self) -> int | None:
        """None when it has ended, even if another process now has its id."""
        try:
            pid, birth = self._record.read_text().split()
        except (FileNotFoundError, ValueError):
            return None
        state, actual_birth = _inspect(int(pid))
        return int(pid) if actual_birth == birth and state != "Z" else None

    @property
    def state(self) -> str:
        pid = self.pid
        if pid is None:
            return "stopped"
        return "stalled" if _inspect(pid)[0] == "T" else "running"

    def spawn(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=self._directory,
                env={**clean_environment(), **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._remember(child.pid)
        threading.Thread(target=child.wait, daemon=True).start()

    def fork(self, arguments: Sequence[str], environment: Mapping[str, str]) -> bool:
        """Have the preloader run the launcher with these arguments. Return whether it did."""
        preloader = preloader_for(clean_environment())
        if pid := preloader.fork(arguments, environment, self._directory, self.log):
            self._remember(pid)
        return bool(pid)

    def _remember(self, pid: int) -> None:
        self._record.write_text(f"{pid} {_inspect(pid)[1]}")

    def send(self, number: signal.Signals) -> None:
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, number)

    def kill(self) -> None:
        pid = self.pid
        if pid is not None:
            self.send(signal.SIGKILL)
            wait_for(lambda: not _group_has_threads(pid), f"{self.name} to end")
        self._record.unlink(missing_ok=True)

    def watch_log(self, *texts: str) -> Callable[[], bool]:
        """Return a test of whether any of the texts has been logged since this call."""
        self.log.touch()
        start = self.log.stat().st_size

        def logged() -> bool:
            with self.log.open("rb") as log:
                log.seek(start)
                since = log.read()
            return any(text.encode() in since for text in texts)

        return logged


def _status(path: Path) -> list[str]:
    """The fields of a stat file from the third on, or none if the process has gone."""
    try:
        return path.read_bytes().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def _inspect(pid: int) -> tuple[str, str]:
    """A process's state letter, and a mark of its birth that no other process shares."""
    fields = _status(Path(f"/proc/{pid}/stat"))
    if not fields:
        return "", ""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return fields[0], f"{boot}/{fields[19]}"


def _group_has_threads(group: int) -> bool:
    """Ports and locks are held until the last thread ends, which can be after the first."""
    processes = (
        _status(Path("/proc", pid, "stat")) for pid in os.listdir("/proc") if pid.isdigit()
    )
    return any(
        fields[0] != "Z" or int(fields[17]) > 1
        for fields in processes
        if fields and int(fields[2]) == group
    )
