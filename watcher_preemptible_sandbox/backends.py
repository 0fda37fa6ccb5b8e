"""MariaDB and RabbitMQ for the full sandbox, private to it and on loopback."""

import functools
import json
import os
import shutil
import subprocess

from kombu.connection import Connection

from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.service import Service
from watcher_preemptible_sandbox.settings import LOOPBACK, Settings

# Debian's rabbitmq-server in /usr/sbin only switches to the system's account and broker.
_SEARCH_PATH = ("/usr/lib/rabbitmq/bin", os.environ.get("PATH", os.defpath), "/usr/sbin")
_PROGRAMS = ("mariadbd", "mariadb-install-db", "rabbitmq-server", "epmd")


def _find(program: str) -> str | None:
    return shutil.which(program, path=os.pathsep.join(_SEARCH_PATH))


def check_installed() -> None:
    if missing := [program for program in _PROGRAMS if not _find(program)]:
        raise SandboxError(
            f"The full sandbox needs {', '.join(missing)}; on Debian or Ubuntu, "
            "run: apt-get install mariadb-server rabbitmq-server"
        )


def table(settings: Settings) -> list[Service]:
    port = str(settings.ports["epmd"])
    return [
        _mariadb(settings, "mariadb"),
        _mariadb(settings, "mariadb-cell2"),
        Service(
            "epmd",
            [_find("epmd") or "epmd", "-d", "-d", "-address", LOOPBACK, "-port", port],
            # It says that it is running before it has bound its port.
            ready_text="entering the main select() loop",
        ),
        _rabbitmq(settings),
    ]


def has_listener(transport_url: str, queue: str) -> bool:
    url = transport_url.replace("rabbit:", "amqp:", 1)
    with Connection(url) as connection:  # type: ignore[no-untyped-call]
        try:
            return bool(connection.channel().queue_declare(queue, passive=True).consumer_count)
        except connection.channel_errors:
            return False


def _mariadb_options(settings: Settings, name: str) -> list[str]:
    return [
        "--no-defaults",
        f"--datadir={settings.data(name)}",
        # Race: a server that starts removes all temporary tables in this directory, even those
        # of another server. So each keeps them in its own data directory.
        "--tmpdir=.",
        *(["--user=root"] if os.geteuid() == 0 else []),
        "--innodb-log-file-size=16M",
        "--innodb-flush-log-at-trx-commit=2",
        "--innodb-file-per-table=0",
        "--skip-name-resolve",
    ]


def _mariadb(settings: Settings, name: str) -> Service:
    command = [
        _find("mariadbd") or "mariadbd",
        *_mariadb_options(settings, name),
        f"--bind-address={LOOPBACK}",
        f"--port={settings.ports[name]}",
        # Relative to the data directory, since a socket's path has a short limit.
        "--socket=mariadb.sock",
        f"--init-file={settings.config_file(name)}",
        "--max-connections=1000",
    ]
    prepare = functools.partial(_prepare_mariadb, name=name)
    return Service(name, command, ready_text="ready for connections", before_start=prepare)


def _prepare_mariadb(settings: Settings, name: str) -> None:
    account = f"sandbox@'{LOOPBACK}'"
    statements = [
        f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{settings.password}';",
        f"GRANT ALL ON *.* TO {account};",
        *(f"CREATE DATABASE IF NOT EXISTS {db} CHARACTER SET utf8;" for db in settings.databases),
    ]
    settings.config_file(name).write_text("\n".join(statements) + "\n")
    if (settings.data(name) / "mysql").exists():
        return
    install = [_find("mariadb-install-db") or "", *_mariadb_options(settings, name)]
    with settings.log_file(name).open("ab") as log:
        result = subprocess.run([*install, "--skip-test-db"], stdout=log, stderr=log)
    if result.returncode:
        shutil.rmtree(settings.data(name), ignore_errors=True)
        raise SandboxError(f"{name} failed to start; see {settings.log_file(name)}")


def _rabbitmq(settings: Settings) -> Service:
    home = settings.data("rabbitmq")
    environment = {
        "HOME": str(home),
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(settings.ports["epmd"]),
        # Every Erlang node that it starts stays on loopback, and none spins while idle.
        "ERL_FLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        "RABBITMQ_NODENAME": "sandbox@localhost",
        "RABBITMQ_DIST_PORT": str(settings.ports["erlang"]),
        "RABBITMQ_CONF_ENV_FILE": str(home / "rabbitmq-env.conf"),
        "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(home / "mnesia"),
        "RABBITMQ_LOG_BASE": str(home),
        "RABBITMQ_LOGS": "-",
    }
    return Service(
        "rabbitmq",
        [_find("rabbitmq-server") or "rabbitmq-server"],
        environment=environment,
        after=("epmd",),
        ready_text="Server startup complete",
        before_start=_prepare_rabbitmq,
    )


def _prepare_rabbitmq(settings: Settings) -> None:
    """Start from nothing each time: OpenStack's queues do not outlast the broker anyway."""
    home = settings.data("rabbitmq")
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    virtual_hosts = ("main", "cell2")
    everything = dict.fromkeys(("configure", "write", "read"), ".*")
    definitions = {
        "users": [{"name": "sandbox", "password": settings.password, "tags": ""}],
        "vhosts": [{"name": name} for name in virtual_hosts],
        "permissions": [{"user": "sandbox", "vhost": name, **everything} for name in virtual_hosts],
    }
    (home / "definitions.json").write_text(json.dumps(definitions))
    (home / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = {LOOPBACK}:{settings.ports['rabbitmq']}\n"
        f"distribution.listener.interface = {LOOPBACK}\n"
        f"load_definitions = {home / 'definitions.json'}\n"
    )
