"""Run parts of one project: ``python -m ...launch DIRECTORY SERVICE PROJECT [PART ...]``."""

import gc
import importlib
import logging
import os
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

from watcher_preemptible.sandbox import service
from watcher_preemptible.sandbox.launch import releases
from watcher_preemptible.sandbox.settings import Settings


def _divert_notifications(settings: Settings) -> None:
    """Give what the ``log`` notification driver writes a file of its own, as JSON lines."""
    logger = logging.getLogger("oslo.messaging.notification")
    logger.addHandler(logging.FileHandler(settings.log_file("notifications")))
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _reload(*_: object) -> None:
    from oslo_config import cfg

    cfg.CONF.reload_config_files()
    os.write(sys.stdout.fileno(), f"{service.RELOADED}\n".encode())


def main(directory: str, name: str, project: str, *parts: str) -> None:
    gc.disable()  # Nearly all that is made while starting stays.
    warnings.simplefilter("ignore")
    settings = Settings.load(Path(directory))
    # The services take their configuration files from the command line.
    sys.argv = [name, *service.config_arguments(settings, project, name)]
    releases.choose_concurrency(project)
    if project not in ("horizon", "network") and not settings.full:
        from watcher_preemptible.sandbox.launch import light

        light.adapt()
    importlib.import_module(f"{__package__}.{project}").start(settings, parts)
    _divert_notifications(settings)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    signal.signal(signal.SIGHUP, _reload)
    print(service.READY, flush=True)
    while True:
        time.sleep(3600)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
        # The threads of the parts that did start would keep the process alive.
        os._exit(1)
