"""What a sandbox directory remembers, and the paths and addresses that follow from it."""

import dataclasses
import json
import random
import secrets
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
FILE_NAME = "sandbox.json"
PORT_NAMES = (
    *("keystone", "placement", "glance", "network", "nova", "metadata", "watcher", "horizon"),
    *("mariadb", "mariadb-cell2", "epmd", "rabbitmq", "erlang", "cinder", "preemptible"),
    "preemptible-2",
)
# Below the kernel's ephemeral range, so that no client takes the port of a restarting service.
_PORT_RANGE = range(15000, 32000)

#: Section, then option, then value.
Options = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Settings:
    directory: Path
    full: bool = False
    #: A full sandbox with Cinder, Neutron and libvirt.
    real: bool = False
    scheduler: str = "stock"
    #: Nova's page size. It is small, so that a client that reads only one page is found out.
    page_size: int = 10
    password: str = field(default_factory=lambda: secrets.token_hex(12))
    ports: dict[str, int] = field(default_factory=dict)
    #: Options that replace the sandbox's own, by project.
    overrides: dict[str, Options] = field(default_factory=dict)
    populated: bool = False

    @classmethod
    def load(cls, directory: Path) -> "Settings":
        path = directory / FILE_NAME
        try:
            values = {"real": False, **json.loads(path.read_bytes())}  # Older files lack it.
            settings = cls(directory=directory, **values)
        except (FileNotFoundError, NotADirectoryError):
            raise SandboxError(f"There is no sandbox in {directory}") from None
        except (ValueError, TypeError) as error:
            raise SandboxError(f"{path} is damaged: {error}") from None
        for name, default in vars(cls(directory)).items():
            if name != "directory" and type(values.get(name)) is not type(default):
                raise SandboxError(f"{path} is damaged: {name} is missing or of the wrong type")
        return settings

    def save(self) -> None:
        values = dataclasses.asdict(self)
        del values["directory"]
        replace_file(self.directory / FILE_NAME, json.dumps(values, indent=2))

    def with_free_ports(self) -> "Settings":
        """Keep each port that is still free, so that addresses outlast a stop."""
        unused = [port for port in _PORT_RANGE if port not in self.ports.values()]
        random.SystemRandom().shuffle(unused)
        spare = filter(_is_free, unused)
        kept = {name: port for name, port in self.ports.items() if _is_free(port)}
        return dataclasses.replace(
            self, ports={name: kept.get(name) or next(spare) for name in PORT_NAMES}
        )

    @property
    def clouds_yaml(self) -> Path:
        return self.directory / "clouds.yaml"

    def config_file(self, name: str) -> Path:
        return self.directory / "etc" / f"{name}.conf"

    def log_file(self, name: str) -> Path:
        return self.directory / "logs" / f"{name}.log"

    def data(self, name: str) -> Path:
        return self.directory / "data" / name

    def url(self, port_name: str) -> str:
        return f"http://{LOOPBACK}:{self.ports[port_name]}"

    @property
    def kind(self) -> str:
        return "real" if self.real else "full" if self.full else "light"

    @property
    def hosts(self) -> dict[str, layout.HostSpec]:
        return layout.REAL_HOSTS if self.real else layout.HOSTS

    @property
    def cells(self) -> tuple[str, ...]:
        """Nova's cells; each has a database of the same name."""
        return ("cell0", "cell1", "cell2") if self.full else ("cell0", "cell1")

    def cell_of(self, host: layout.HostSpec) -> str:
        # Servers move only within a cell, so none goes between a fake host and a libvirt one.
        second_zone = "zone-qemu" if self.real else "zone-b"
        return "cell2" if self.full and host.zone == second_zone else "cell1"

    @property
    def databases(self) -> tuple[str, ...]:
        real = ("cinder", "neutron") if self.real else ()
        usual = ("keystone", "placement", "glance", "watcher", "ledger", "nova_api")
        return (*usual, *self.cells, *real)

    def database_url(self, name: str) -> str:
        if not self.full:
            return f"sqlite:///{self.data(name)}.sqlite?timeout=60"
        port = self.ports["mariadb-cell2" if name == "cell2" else "mariadb"]
        # PyMySQL would load every root certificate for each connection.
        return f"mysql+pymysql://sandbox:{self.password}@{LOOPBACK}:{port}/{name}?ssl_disabled=1"

    def transport_url(self, cell: str = "cell1") -> str:
        if not self.full:
            return "fake:/"
        virtual_host = "cell2" if cell == "cell2" else "main"
        port = self.ports["rabbitmq"]
        return f"rabbit://sandbox:{self.password}@{LOOPBACK}:{port}/{virtual_host}"


def replace_file(path: Path, text: str) -> None:
    """Write a file that a running service may be reading."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
