"""Placement."""

import sys
from collections.abc import Sequence

from oslo_config import cfg
from oslo_log import log
from placement import conf, db_api, deploy
from placement.db.sqlalchemy import migration

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    conf.register_opts(cfg.CONF)
    cfg.CONF(sys.argv[1:], project="placement")
    log.setup(cfg.CONF, "placement")
    db_api.configure(cfg.CONF)
    migration.create_schema()
    web.serve(settings, "placement", deploy.loadapp(cfg.CONF))
