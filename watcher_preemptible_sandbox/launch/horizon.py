"""Horizon, with watcher-dashboard and the Preemption panel."""

import importlib
import os
import sys
import types
from collections.abc import Sequence
from typing import Any

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import LOOPBACK, Settings

_PLUGINS = ("watcher_dashboard.local.enabled", "watcher_preemptible.dashboard.enabled")


def start(settings: Settings, parts: Sequence[str]) -> None:
    # An operator puts these files inside Horizon's package; a sandbox leaves the package alone.
    local_settings = sys.modules["local.local_settings"] = types.ModuleType("local_settings")
    vars(local_settings).update(_local_settings(settings))
    enabled = importlib.import_module("openstack_dashboard.local.enabled")
    for plugin in _PLUGINS:
        enabled.__path__.extend(importlib.import_module(plugin).__path__)
    os.environ["DJANGO_SETTINGS_MODULE"] = "openstack_dashboard.settings"

    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.wsgi import get_wsgi_application

    web.serve(settings, "horizon", StaticFilesHandler(get_wsgi_application()))


def _local_settings(settings: Settings) -> dict[str, Any]:
    sessions = settings.data("sessions")
    sessions.mkdir(exist_ok=True)
    return {
        "ALLOWED_HOSTS": [LOOPBACK, "localhost"],
        "SECRET_KEY": settings.password,
        "OPENSTACK_KEYSTONE_URL": f"{settings.url('keystone')}/v3",
        "STATIC_ROOT": str(settings.data("static")),
        "SESSION_ENGINE": "django.contrib.sessions.backends.file",
        "SESSION_FILE_PATH": str(sessions),
        "CACHES": {
            "default": {
                "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
                # One page has more files than the default 300, and would evict its style sheets.
                "OPTIONS": {"MAX_ENTRIES": 100_000},
            }
        },
        "LOGGING": {
            "version": 1,
            "disable_existing_loggers": False,
            "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
            "handlers": {"log": {"class": "logging.StreamHandler", "formatter": "line"}},
            "root": {"handlers": ["log"], "level": "WARNING"},
        },
    }
