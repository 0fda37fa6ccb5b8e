"""The API for tenants."""

import importlib
import os
from collections.abc import Sequence

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    os.environ["OS_PREEMPTIBLE_CONFIG_FILE"] = str(settings.config_file("preemptible"))
    wsgi = importlib.import_module("watcher_preemptible.tenants.service.wsgi")
    web.serve(settings, "preemptible", wsgi.application)
