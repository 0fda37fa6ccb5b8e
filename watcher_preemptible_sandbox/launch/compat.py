"""All that differs between the releases of Nova and Watcher."""

import functools
import importlib
import importlib.util
import os
from importlib import metadata
from typing import Any


def _release(distribution: str) -> int:
    return int(metadata.version(distribution).split(".")[0])


@functools.cache
def nova_uses_threads() -> bool:
    return _release("nova") >= 34


@functools.cache
def choose_concurrency(project: str) -> None:
    """Pick threads or eventlet as the project's own commands do, before any other import."""
    if project == "nova":
        from nova import monkey_patch

        if nova_uses_threads():
            monkey_patch.patch(backend="threading")
        else:
            monkey_patch.patch()
    elif project == "cinder":
        os.environ["OS_CINDER_DISABLE_EVENTLET_PATCHING"] = "1"
        importlib.import_module("cinder.cmd.volume")
    elif project == "watcher":
        importlib.import_module("watcher.cmd")
        if importlib.util.find_spec("watcher.cmd.eventlet"):
            importlib.import_module("watcher.cmd.eventlet")


def register_service_options() -> None:
    """Newer Novas read options that only oslo.service's launcher, unused here, registers."""
    if importlib.util.find_spec("oslo_service.opts"):
        from oslo_config import cfg
        from oslo_service import opts

        opts.register_service_opts(cfg.CONF)


def compute_service_arguments() -> dict[str, str]:
    from nova.compute import rpcapi

    second_topic = getattr(rpcapi, "RPC_TOPIC_ALT", None)
    return {"topic_alt": second_topic} if second_topic else {}


def decision_engine() -> Any:
    if _release("python-watcher") >= 15:
        from watcher.decision_engine.service import DecisionEngineService

        return DecisionEngineService()
    from watcher.common.service import Service
    from watcher.decision_engine.manager import DecisionEngineManager

    return Service(DecisionEngineManager)


def applier() -> Any:
    if _release("python-watcher") >= 16:
        from watcher.applier.service import ApplierService

        return ApplierService()
    from watcher.applier.manager import ApplierManager
    from watcher.common.service import Service

    return Service(ApplierManager)
