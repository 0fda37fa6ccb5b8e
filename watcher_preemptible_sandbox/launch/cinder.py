"""Cinder's API, scheduler and volume service."""

import sys
from collections.abc import Sequence

from cinder import service
from cinder.cmd import volume
from cinder.db import migration
from cinder.wsgi import wsgi

from watcher_preemptible_sandbox.launch import volumes, web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    settings.data("cinder").mkdir(exist_ok=True)
    volume.CONF(sys.argv[1:], project="cinder")
    migration.db_sync()
    application = wsgi.initialize_application()
    volumes.FileVolumes.settings = settings
    (backend,) = volume.CONF.enabled_backends
    volume.CONF.register_opt(volume.host_opt, group=backend)
    service.Service.create(binary="cinder-scheduler").start()
    service.Service.create(
        host=f"{volume.CONF.host}@{backend}", service_name=backend, binary="cinder-volume"
    ).start()
    web.serve(settings, "cinder", application)
