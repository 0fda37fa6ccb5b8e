"""Nova's APIs, conductor, scheduler and computes."""

import signal
import sys
import uuid
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from nova import config, context, objects
from oslo_config import cfg
from oslo_log import log

from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.launch import compat, shortcuts
from watcher_preemptible_sandbox.service import RECOUNTED, say
from watcher_preemptible_sandbox.settings import Settings

# Nova's modules are imported late: a process needs few of them, and some read options on import.


def start(settings: Settings, parts: Sequence[str]) -> None:
    """A part is ``api``, ``conductor``, ``scheduler=<manager class>`` or a host's name."""
    objects.register_all()
    config.parse_args(sys.argv)
    log.setup(cfg.CONF, "nova")
    compat.register_service_options()
    from nova import service

    computes = []
    for part in parts:
        kind, _, manager = part.partition("=")
        if kind == "api":
            _create_cells(settings)
            _serve_apis(settings)
        elif kind in settings.hosts:
            computes.append(_start_compute(settings, kind))
        else:
            service.Service.create(binary=f"nova-{kind}", manager=manager or None).start()
    signal.signal(signal.SIGUSR1, lambda *_: _recount(computes))


def _recount(computes: Sequence[Any]) -> None:
    """Have the hosts forget the servers that ``reset`` has taken out of the database."""
    admin = context.get_admin_context()
    for compute in computes:
        guests = compute.driver.instances
        if gone := set(guests) - set(objects.InstanceList.get_uuids_by_host(admin, compute.host)):
            for server_id in gone:
                del guests[server_id]
            compute.update_available_resource(admin)
    say(RECOUNTED)


def _create_cells(settings: Settings) -> None:
    from nova.db import migration
    from nova.db.api import api as api_database
    from nova.db.api import models as api_models
    from nova.db.main import api as cell_database
    from nova.db.main import models as cell_models

    admin = context.get_admin_context()
    api_models.BASE.metadata.create_all(api_database.get_engine())
    cells = {cell.name: cell for cell in objects.CellMappingList.get_all(admin)}
    for name in settings.cells:
        cell_id = objects.CellMapping.CELL0_UUID if name == "cell0" else str(uuid.uuid4())
        cell = cells.setdefault(name, objects.CellMapping(admin, name=name, uuid=cell_id))
        cell.database_connection = settings.database_url(name)
        cell.transport_url = "none:///" if name == "cell0" else settings.transport_url(name)
        if "id" in cell:
            cell.save()
        else:
            cell.create()
        with context.target_cell(admin, cell) as targeted:
            if settings.full:
                migration.db_sync(context=targeted)
            else:  # Much faster, but MariaDB refuses the models' indexes.
                cell_models.BASE.metadata.create_all(cell_database.get_engine(context=targeted))
    mapped = {mapping.host for mapping in objects.HostMappingList.get_all(admin)}
    for name in settings.hosts.keys() - mapped:
        cell = cells[settings.cell_of(settings.hosts[name])]
        objects.HostMapping(admin, host=name, cell_mapping=cell).create()


def _serve_apis(settings: Settings) -> None:
    from paste import deploy

    from watcher_preemptible_sandbox import configuration
    from watcher_preemptible_sandbox.launch import metadata, web

    shortcuts.keep_nova_validators()
    paste = f"config:{configuration.SHIPPED / 'nova' / 'api-paste.ini'}"
    web.serve(settings, "nova", deploy.loadapp(paste, name="osapi_compute"))
    guest_api = metadata.proxy(deploy.loadapp(paste, name="metadata"), settings.password)
    web.serve(settings, "metadata", guest_api)


def _start_compute(settings: Settings, host: str) -> Any:
    """Return its manager."""
    from nova import service

    # Nova loads drivers only from its own package.
    sys.modules["nova.virt.sandbox"] = (
        _qemu_driver(settings, host) if host in layout.QEMU_HOSTS else _fake_driver(settings)
    )
    arguments = compat.compute_service_arguments()
    compute = service.Service.create(host=host, binary="nova-compute", **arguments)
    compute.start()
    return compute.manager


def _fake_driver(settings: Settings) -> ModuleType:
    from nova.compute import manager

    from watcher_preemptible_sandbox.launch import hypervisor

    hypervisor.FakeHypervisor.settings = settings
    # Hosts share a state directory, so the driver, not a file there, knows each node's id.
    manager.ComputeManager._ensure_existing_node_identity = lambda *_: None
    return hypervisor


def _qemu_driver(settings: Settings, host: str) -> ModuleType:
    from watcher_preemptible_sandbox.launch import qemu

    for folder in (host, "instances"):
        settings.data(folder).mkdir(exist_ok=True)
    (settings.data(host) / "compute_id").write_text(layout.QEMU_HOSTS[host].uuid)
    return qemu
