"""Glance, with the file store."""

import sys
from collections.abc import Sequence

from glance.common import wsgi_app
from glance.db.sqlalchemy import models, models_metadef
from oslo_db.sqlalchemy import engines

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    engine = engines.create_engine(settings.database_url("glance"))
    models.BASE.metadata.create_all(engine)
    models_metadef.BASE_DICT.metadata.create_all(engine)
    engine.dispose()
    # Glance ignores the command line, but takes whole paths in its list of files.
    wsgi_app.CONFIG_FILES = sys.argv[2::2]
    web.serve(settings, "glance", wsgi_app.init_app())
