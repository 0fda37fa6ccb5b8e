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
from collections.abc import Sequence
from pathlib import Path

from watcher_preemptible_sandbox import service
from watcher_preemptible_sandbox.launch import compat, shortcuts
from watcher_preemptible_sandbox.settings import Settings


def _divert_notifications(settings: Settings) -> None:
    """Give what the ``log`` notification driver writes a file of its own, as JSON lines."""
    logger = logging.getLogger("oslo.messaging.notification")
    logger.addHandler(logging.FileHandler(settings.log_file("notifications")))
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _say_where_the_plugin_is() -> None:
    """Several releases may be on the path. Ask the modules that were really loaded."""
    folders = {
        Path(file).parents[name.count(".") + (Path(file).stem == "__init__")]
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == "watcher_preemptible"
        and (file := getattr(module, "__file__", None))
    }
    for folder in sorted(folders):
        service.say(f"{service.PLUGIN_FROM} {folder}")


def _reload(*_: object) -> None:
    from oslo_config import cfg

    cfg.CONF.reload_config_files()
    service.say(service.RELOADED)


def main(directory: str, name: str, project: str, *parts: str) -> None:
    gc.disable()  # Nearly all that is made while starting stays.
    warnings.simplefilter("ignore")
    settings = Settings.load(Path(directory))
    # The services take their configuration files from the command line.
    sys.argv = [name, *service.config_arguments(settings, project, name)]
    compat.choose_concurrency(project)
    shortcuts.take(project)
    if project not in ("horizon", "network", "preemptible") and not settings.full:
        from watcher_preemptible_sandbox.launch import light

        light.adapt()
    importlib.import_module(f"{__package__}.{project}").start(settings, parts)
    _divert_notifications(settings)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    signal.signal(signal.SIGHUP, _reload)
    _say_where_the_plugin_is()
    service.say(service.READY)
    while True:
        time.sleep(3600)


def run(arguments: Sequence[str]) -> None:
    """Run ``main``, and end the process if that fails."""
    try:
        main(*arguments)
    except BaseException:
        traceback.print_exc()
        # The threads of the parts that did start would keep the process alive.
        os._exit(1)


if __name__ == "__main__":
    run(sys.argv[1:])
