"""The API for tenants, with its ledger."""

import importlib
import os
from collections.abc import Sequence

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    """A second process has the name of its port as its one part."""
    os.environ["OS_PREEMPTIBLE_CONFIG_FILE"] = str(settings.config_file("preemptible"))
    wsgi = importlib.import_module("watcher_preemptible.tenants.service.wsgi")
    web.serve(settings, parts[0] if parts else "preemptible", wsgi.application)
