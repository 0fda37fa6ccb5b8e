"""Neutron's API. It has no agents: ports are bound and given addresses, and carry nothing."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy.orm
from neutron import server
from neutron.server import api

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    web.serve(settings, "network", server.boot_server(_application, prog="neutron-api"))


def _application() -> Any:
    from neutron.db.migration.models import head
    from neutron.tests.unit.plugins.ml2.drivers import mechanism_logger
    from neutron_lib.db import api as database

    # Neutron loads drivers only by entry point, and none of its own binds without an agent.
    mechanism_logger.LoggerMechanismDriver.bind_port = _bind_anywhere
    head.get_metadata().create_all(database.CONTEXT_WRITER.get_engine())
    application = api.api_server()
    sqlalchemy.orm.configure_mappers()  # Else listing ports misses a relationship, and fails.
    return application


def _bind_anywhere(_driver: Any, binding: Any) -> None:
    binding.set_binding(binding.segments_to_bind[0]["id"], "other", {}, status="ACTIVE")
