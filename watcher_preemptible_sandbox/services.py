"""The table of services: which processes make up each kind of sandbox."""

import sysconfig
from pathlib import Path

from oslo_log import log

from watcher_preemptible_sandbox import backends, configuration, identity, layout, libvirtd
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.service import Service, config_arguments, launched
from watcher_preemptible_sandbox.settings import Options, Settings

SCRIPTS = Path(sysconfig.get_path("scripts"))
#: Each scheduler's console script, for the full sandbox, and manager class, for the light one.
SCHEDULERS = {
    "stock": ("nova-scheduler", "nova.scheduler.manager.SchedulerManager"),
    "preemptible": (
        "nova-scheduler-preemptible",
        "watcher_preemptible.scheduler.manager.PreemptibleSchedulerManager",
    ),
}


def table(settings: Settings) -> dict[str, Service]:
    if settings.scheduler not in SCHEDULERS:
        known = " or ".join(SCHEDULERS)
        raise SandboxError(f"The sandbox's scheduler must be {known}, not {settings.scheduler!r}")
    storage = ("mariadb",) if settings.full else ()
    rows = [
        launched(settings, "keystone", "keystone", after=storage, when_ready=identity.register),
        launched(settings, "placement", "placement", after=storage),
        launched(settings, "glance", "glance", after=storage),
        *(_real(settings) if settings.real else [launched(settings, "network", "network")]),
        # It reads the cloud at once. A token from before the catalog is written would keep it
        # from finding the services for an hour.
        launched(settings, "preemptible", "preemptible", after=(*storage, "keystone")),
        launched(settings, "horizon", "horizon", optional=True),
        *(_full(settings) if settings.full else _light(settings)),
    ]
    return {service.name: service for service in rows}


def _light(settings: Settings) -> list[Service]:
    """Without a broker, the parts of a project can only talk inside one process."""
    manager = SCHEDULERS[settings.scheduler][1]
    nova = ("api", "conductor", f"scheduler={manager}", *layout.HOSTS)
    watcher = ("api", "decision-engine", "applier")
    return [
        launched(settings, "nova", "nova", *nova, after=("keystone", "placement", "network")),
        launched(settings, "watcher", "watcher", *watcher, after=("keystone",)),
    ]


def _full(settings: Settings) -> list[Service]:
    def nova(name: str, part: str, cell: str) -> Service:
        url = settings.transport_url(cell)
        own: Options = {
            "DEFAULT": {"transport_url": url},
            "database": configuration.database(settings, cell),
        }
        needs, environment = nova_needs, {}
        if part in layout.QEMU_HOSTS:
            own = configuration.merged(own, configuration.qemu_host(settings, part))
            environment["PATH"] = libvirtd.SEARCH_PATH
            # It starts its guests again, which takes their images, volumes and ports.
            needs += (libvirtd.service_name(part), "glance", "cinder")
        is_compute = part in settings.hosts
        return launched(
            settings,
            name,
            "nova",
            part,
            options=own,
            ignores=("preemptible", "quota") if is_compute else ("preemptible",),
            environment=environment,
            after=needs,
            queue=(url, f"compute.{part}" if is_compute else f"{part}.controller"),
        )

    def watcher(name: str, part: str, host: str = "controller", optional: bool = False) -> Service:
        own = {"DEFAULT": {"host": host}}
        needs = ("watcher-api", "rabbitmq", "keystone")
        queue = settings.transport_url(), f"watcher.{part.removesuffix('-engine')}.control.{host}"
        return launched(
            settings,
            name,
            "watcher",
            part,
            options=own,
            after=needs,
            queue=queue,
            optional=optional,
        )

    cells = ("mariadb", "mariadb-cell2")
    # Each API creates its project's tables, so the other parts wait for it.
    network = "neutron" if settings.real else "network"
    nova_needs: tuple[str, ...] = ("nova-api", "rabbitmq", "keystone", "placement", network)
    return [
        *backends.table(settings),
        launched(settings, "nova-api", "nova", "api", ignores=("preemptible",), after=cells),
        nova("nova-conductor", "conductor", "cell1"),
        nova("nova-conductor-cell2", "conductor", "cell2"),
        _scheduler(settings, "nova-scheduler", "controller", nova_needs),
        _scheduler(settings, "nova-scheduler-2", "controller-2", nova_needs),
        *(nova(name, name, settings.cell_of(host)) for name, host in settings.hosts.items()),
        launched(settings, "preemptible-2", "preemptible", "preemptible-2", optional=True),
        launched(settings, "watcher-api", "watcher", "api", after=("mariadb",)),
        watcher("watcher-decision-engine", "decision-engine"),
        watcher("watcher-decision-engine-2", "decision-engine", "controller-2", optional=True),
        watcher("watcher-applier", "applier"),
        watcher("watcher-applier-2", "applier", "controller-2", optional=True),
    ]


def _real(settings: Settings) -> list[Service]:
    needs = ("mariadb", "rabbitmq")
    queue = settings.transport_url(), "cinder-volume.controller@files"
    return [
        launched(settings, "neutron", "neutron", after=needs),
        launched(settings, "cinder", "cinder", after=needs, queue=queue),
        *(libvirtd.service(settings, host) for host in layout.QEMU_HOSTS.values()),
    ]


def _scheduler(settings: Settings, name: str, host: str, after: tuple[str, ...]) -> Service:
    """Run the real console script. Only a debug line tells that it has begun to listen."""
    script = SCRIPTS / SCHEDULERS[settings.scheduler][0]
    levels = ",".join([*log.get_default_log_levels(), "nova.service=DEBUG"])
    return Service(
        name,
        [str(script), *config_arguments(settings, "nova", name)],
        project="nova",
        options={"DEFAULT": {"host": host, "default_log_levels": levels}},
        after=after,
        queue=(settings.transport_url(), f"scheduler.{host}"),
        ready_text="Join ServiceGroup membership",
    )
