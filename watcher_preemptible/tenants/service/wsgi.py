"""For a WSGI server: ``watcher_preemptible.tenants.service.wsgi:application``."""

import os

from oslo_config import cfg
from oslo_log import log

from watcher_preemptible.tenants.service.app import PROJECT, make_app

log.register_options(cfg.CONF)
# The command line is the web server's.
_FILE = os.environ.get("OS_PREEMPTIBLE_CONFIG_FILE", f"/etc/{PROJECT}/{PROJECT}.conf")
cfg.CONF([], project=PROJECT, default_config_files=[_FILE])
log.setup(cfg.CONF, PROJECT)
application = make_app(cfg.CONF)
