"""Bring a sandbox up and down, and kill, stall, restart or reconfigure its services."""

import contextlib
import dataclasses
import fcntl
import functools
import signal
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import tenacity

from watcher_preemptible_sandbox import (
    backends,
    configuration,
    fixtures,
    ledger,
    prerequisites,
    services,
)
from watcher_preemptible_sandbox.client import Client
from watcher_preemptible_sandbox.errors import PortTaken, SandboxError
from watcher_preemptible_sandbox.processes import Process
from watcher_preemptible_sandbox.service import LAUNCHER, RELOADED, Service
from watcher_preemptible_sandbox.settings import FILE_NAME, Options, Settings
from watcher_preemptible_sandbox.waiting import wait_for

_START_TIMEOUT = 600
_START_ATTEMPTS = 3
# What the services log when their port is taken. A probe of ours could come too late to tell.
_PORT_TAKEN = (
    "Address already in use",
    "eaddrinuse",
    "dist_port_already_used",
    "there is already a epmd running",
)
# A decision engine exits with this once for each one-shot audit in which it was killed.
_AUDIT_WAS_CUT_SHORT = "EagerlyLoadedAuditRequired"


class Sandbox:
    """The processes of the sandbox in a directory.

    Methods that take names take those of services, or of projects: ``nova`` stands for
    every process of Nova, whichever kind the sandbox is.
    """

    def __init__(self, directory: Path | str, report: Callable[[str], None] | None = None) -> None:
        self.directory = Path(directory).expanduser().resolve()
        self._report = report or (lambda line: None)

    @property
    def settings(self) -> Settings:
        return Settings.load(self.directory)

    @property
    def exists(self) -> bool:
        return (self.directory / FILE_NAME).exists()

    def up(
        self,
        full: bool | None = None,
        scheduler: str | None = None,
        page_size: int | None = None,
        optional: Iterable[str] = (),
        real: bool | None = None,
    ) -> None:
        """Start whatever is not running. A choice left at None stays as it was."""
        self._create(bool(full or real), bool(real))
        found = self.settings
        if full not in (None, found.full) or real not in (None, found.real):
            raise SandboxError(
                f"{self.directory} holds a {found.kind} sandbox; choose another directory"
            )
        with self._only_starter():
            names = self._resolve(optional) + self._required()
            bring_up = functools.partial(self._bring_up, names, scheduler, page_size)
            if any(process.pid for process in self._recorded()):
                bring_up()  # The running services know the ports, so those cannot change.
            else:
                self._on_free_ports(bring_up)

    def down(self) -> None:
        """End the processes. The data stays, and survives a kill as it would a crash."""
        if not self.exists:
            raise SandboxError(f"There is no sandbox in {self.directory}")
        for process in self._recorded():
            process.kill()

    def status(self) -> dict[str, str]:
        """Each service's state: running, stalled or stopped. Idle optional ones are left out."""
        return {
            name: self.process(name).state
            for name, service in services.table(self.settings).items()
            if not service.optional or self.process(name).pid
        }

    def process(self, name: str) -> Process:
        # Only paths are needed, so a damaged settings file cannot keep a process from ending.
        return Process(Settings(self.directory), name)

    def start(self, *names: str) -> None:
        """Start those that are not running, side by side, and wait until they are ready."""
        settings = self.settings
        table = services.table(settings)
        self.resume(*names)
        waiting = {name: table[name] for name in self._resolve(names)}
        waiting = {name: row for name, row in waiting.items() if not self.process(name).pid}
        new_broker = "rabbitmq" in waiting
        starting: dict[str, Callable[[], bool]] = {}
        lost_port = {name: self.process(name).watch_log(*_PORT_TAKEN) for name in waiting}
        may_retry: dict[str, Callable[[], bool]] = {}
        began = time.monotonic()
        while waiting or starting:
            for name, service in list(waiting.items()):
                if not any(other in waiting or other in starting for other in service.after):
                    may_retry[name] = self.process(name).watch_log(_AUDIT_WAS_CUT_SHORT)
                    starting[name] = self._spawn(waiting.pop(name))
            for name, is_ready in list(starting.items()):
                elapsed = time.monotonic() - began
                process = self.process(name)
                if is_ready():
                    if hook := table[name].when_ready:
                        hook(settings)
                    del starting[name]
                    self._report(f"{name} is ready ({elapsed:.0f} s)")
                elif not process.pid and may_retry[name]() and elapsed < _START_TIMEOUT:
                    del starting[name]
                    waiting[name] = table[name]
                elif not process.pid or elapsed > _START_TIMEOUT:
                    if lost_port[name]():
                        raise PortTaken(f"{name} found its port taken; see {process.log}")
                    raise SandboxError(f"{name} failed to start; see {process.log}")
            time.sleep(0.1)
        # A new broker has no queues, and drops the calls to a service that has not reconnected.
        for name, service in table.items() if new_broker else ():
            if service.queue and self.process(name).state == "running":
                listens = functools.partial(backends.has_listener, *service.queue)
                wait_for(listens, f"{name} to find the broker")

    def kill(self, *names: str) -> None:
        for name in self._resolve(names):
            self.process(name).kill()

    def restart(self, *names: str) -> None:
        self.kill(*names)
        self.start(*names)

    def stall(self, *names: str) -> None:
        """Freeze them: connections are accepted, and never answered."""
        for name in self._resolve(names):
            self.process(name).send(signal.SIGSTOP)

    def resume(self, *names: str) -> None:
        for name in self._resolve(names):
            self.process(name).send(signal.SIGCONT)

    def configure(self, project: str, options: Options) -> None:
        """Change options of a project, and reload or restart its processes to match."""
        overrides = self.settings.overrides
        changed = configuration.merged(overrides.get(project, {}), options)
        self._change(overrides={**overrides, project: changed})

    def use_scheduler(self, scheduler: str) -> None:
        self._change(scheduler=scheduler)

    def restore(
        self, overrides: dict[str, Options] | None = None, scheduler: str = "stock"
    ) -> None:
        """Have just the usual services running, with just these changes to their options."""
        required = self._required()
        self.kill(*(name for name in self.status() if name not in required))
        self.resume(*required)
        self._change(overrides=overrides or {}, scheduler=scheduler, also_start=required)

    def _bring_up(self, names: list[str], scheduler: str | None, page_size: int | None) -> None:
        self._change(scheduler=scheduler, page_size=page_size)
        self.start(*names)
        if not self.settings.populated:
            # A ledger that begins before there is any spot flavor knows that it has missed nothing.
            ledger.catch_up(Client(self.settings))
            self._report("Creating flavors, aggregates and an image")
            fixtures.arrange(Client(self.settings), self.settings)
            ledger.catch_up(Client(self.settings))
            self._change(populated=True)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(PortTaken),
        stop=tenacity.stop_after_attempt(_START_ATTEMPTS),
        reraise=True,
    )
    def _on_free_ports(self, bring_up: Callable[[], None]) -> None:
        """Nothing holds a port from its choice until its service binds it, so it can be lost."""
        self.settings.with_free_ports().save()
        try:
            bring_up()
        except BaseException as error:
            self.down()
            if isinstance(error, PortTaken):
                self._report(str(error))
            raise

    def _change(self, also_start: Iterable[str] = (), **changes: Any) -> None:
        """Save new settings, and bring them to the processes that are running."""
        old = self.settings
        new = dataclasses.replace(old, **{k: v for k, v in changes.items() if v is not None})
        if unknown := new.overrides.keys() - configuration.projects(new).keys():
            raise SandboxError(f"The sandbox has no project named {', '.join(sorted(unknown))}")
        table = services.table(new)
        new.save()
        configuration.write_all(new)
        options = configuration.differences(old, new)
        stale = []
        for name, before in services.table(old).items():
            process = self.process(name)
            own = {option for option in options if option[0] == before.project}
            own = {option for option in own if option[1] not in before.ignores}
            if not process.pid or not (own or before.command != table[name].command):
                continue
            if before.command != table[name].command or own - configuration.RELOADABLE:
                stale.append(name)
            elif before.reloads:
                reloaded = process.watch_log(RELOADED)
                process.send(signal.SIGHUP)
                wait_for(reloaded, f"{name} to reload")
        self.kill(*stale)
        self.start(*stale, *also_start)

    def _spawn(self, service: Service) -> Callable[[], bool]:
        settings = self.settings
        self._report(f"Starting {service.name}")
        configuration.write_options(settings.config_file(f"{service.name}.own"), service.options)
        if service.before_start:
            service.before_start(settings)
        process = self.process(service.name)
        is_ready = process.watch_log(service.ready_text)
        try:
            arguments = service.command[len(LAUNCHER) :]
            if not (service.can_be_forked and process.fork(arguments, service.environment)):
                process.spawn(service.command, service.environment)
        except OSError as error:
            raise SandboxError(f"{service.name} failed to start: {error}") from None
        return is_ready

    def _recorded(self) -> list[Process]:
        return [self.process(file.stem) for file in self.directory.glob("run/*.pid")]

    def _required(self) -> list[str]:
        return [name for name, row in services.table(self.settings).items() if not row.optional]

    def _resolve(self, names: Iterable[str]) -> list[str]:
        table = services.table(self.settings)
        found: list[str] = []
        for name in names:
            of_project = [n for n, row in table.items() if row.project == name and not row.optional]
            if name not in table and not of_project:
                raise SandboxError(f"No service is named {name}; there are: {', '.join(table)}")
            found += [name] if name in table else of_project
        return found

    def _create(self, full: bool, real: bool) -> None:
        if self.exists:
            return
        # These mean something in configuration files and database URLs.
        if special := set(str(self.directory)) & set("$%?#{}\n"):
            raise SandboxError(f"A sandbox's path cannot contain {min(special)!r}")
        if real and self.directory.is_relative_to("/run"):
            raise SandboxError("A real sandbox cannot be in /run, which its libvirt does not see")
        settings = Settings(self.directory, full=full, real=real).with_free_ports()
        prerequisites.check(settings.kind)
        self.directory.mkdir(parents=True, exist_ok=True)
        if any(self.directory.iterdir()):
            raise SandboxError(f"{self.directory} is not empty, and holds no sandbox")
        self.directory.chmod(0o700)  # It will hold passwords.
        for name in ("data", "etc", "logs", "run"):
            (self.directory / name).mkdir()
        for name in () if full else settings.databases:
            with contextlib.closing(sqlite3.connect(f"{settings.data(name)}.sqlite")) as database:
                database.execute("PRAGMA journal_mode = WAL")
        settings.save()

    @contextlib.contextmanager
    def _only_starter(self) -> Iterator[None]:
        with (self.directory / "run" / "up.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SandboxError(f"The sandbox in {self.directory} is starting already") from None
            yield
