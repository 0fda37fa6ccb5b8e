"""One row of the table of services."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from watcher_preemptible_sandbox.launch import compat
from watcher_preemptible_sandbox.settings import Options, Settings

READY = "sandbox: ready"
PLUGIN_FROM = "sandbox: the plugin was loaded from"
RELOADED = "sandbox: reloaded"
RECOUNTED = "sandbox: the hosts have counted their servers again"
LAUNCHER = (sys.executable, "-m", "watcher_preemptible_sandbox.launch")


@dataclass(frozen=True)
class Service:
    name: str
    command: Sequence[str]
    #: The project whose configuration file it reads, and options that only this process gets.
    project: str | None = None
    options: Options = field(default_factory=dict)
    #: Sections of that file which it never reads, so that their change needs no restart.
    ignores: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    #: Services that must be ready before it starts.
    after: tuple[str, ...] = ()
    #: The transport URL and the name of the queue from which it takes its calls.
    queue: tuple[str, str] | None = None
    #: It is ready once it has logged this.
    ready_text: str = READY
    before_start: Callable[[Settings], None] | None = None
    when_ready: Callable[[Settings], None] | None = None
    #: It starts only when asked for by name.
    optional: bool = False

    @property
    def reloads(self) -> bool:
        """Whether SIGHUP makes it read all its options again, as our launcher does."""
        return self.ready_text == READY

    @property
    def can_be_forked(self) -> bool:
        """Whether it may start from the preloader. Forks under eventlet would share its hub."""
        is_launched = tuple(self.command[: len(LAUNCHER)]) == LAUNCHER
        return is_launched and self.project == "nova" and compat.nova_uses_threads()


def say(line: str) -> None:
    """Log it in one write, or another thread's log line can land in its middle."""
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def config_arguments(settings: Settings, project: str, name: str) -> list[str]:
    files = settings.config_file(project), settings.config_file(f"{name}.own")
    return [argument for file in files for argument in ("--config-file", str(file))]


def launched(settings: Settings, name: str, project: str, *parts: str, **rest: Any) -> Service:
    """A service that runs these parts by ``launch/<project>.py``."""
    command = [*LAUNCHER, str(settings.directory), name, project, *parts]
    return Service(name, command, project, **rest)
