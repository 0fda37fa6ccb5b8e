"""Watcher's API, decision engine and applier."""

import sys
from collections.abc import Sequence

from oslo_db.sqlalchemy import enginefacade
from watcher.common import service

from watcher_preemptible_sandbox.launch import compat, web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    service.prepare_service(sys.argv)
    if "api" in parts:
        from watcher.api import app
        from watcher.db.sqlalchemy import models

        models.Base.metadata.create_all(enginefacade.writer.get_engine())
        web.serve(settings, "watcher", app.VersionSelectorApplication())
    if "decision-engine" in parts:
        from watcher.decision_engine import sync as strategies

        strategies.Syncer().sync()
        compat.decision_engine().start()
    if "applier" in parts:
        from watcher.applier import sync as actions

        applier = compat.applier()
        actions.Syncer().sync()
        applier.start()
