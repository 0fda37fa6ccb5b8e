"""All that differs between the releases of Nova and Watcher."""

import importlib
import importlib.util
from typing import Any


def choose_concurrency(project: str) -> None:
    """Pick threads or eventlet as the project's own commands do, before any other import."""
    if project == "nova":
        from nova import monkey_patch

        monkey_patch.patch(backend="threading")
    elif project == "watcher":
        importlib.import_module("watcher.cmd")
        if importlib.util.find_spec("watcher.cmd.eventlet"):
            importlib.import_module("watcher.cmd.eventlet")


def compute_service_arguments() -> dict[str, str]:
    from nova.compute import rpcapi

    second_topic = getattr(rpcapi, "RPC_TOPIC_ALT", None)
    return {"topic_alt": second_topic} if second_topic else {}


def decision_engine() -> Any:
    from watcher.decision_engine import service

    return service.DecisionEngineService()


def applier() -> Any:
    from watcher.applier import service

    return service.ApplierService()
