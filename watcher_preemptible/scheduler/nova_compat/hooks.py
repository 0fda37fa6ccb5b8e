"""The private names that we rely on, their check at start-up, and the manager's hooks."""

import contextlib
import inspect
from collections.abc import Iterable, Mapping
from importlib import metadata
from operator import attrgetter
from typing import Any

import oslo_messaging as messaging
from nova import context as nova_context
from nova import rpc, service
from nova.db.api import api as top_api
from nova.db.api import models as top_models
from nova.db.main import api as cell_api
from nova.db.main import models
from nova.pci import stats as pci_stats
from nova.scheduler import host_manager, manager
from oslo_log import log

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.scheduler.nova_compat import host_states

LOG = log.getLogger(__name__)

TESTED = range(32, 35)

DATABASE_HOOKS: Mapping[Any, str] = {
    models: "Instance.host Instance.uuid Instance.deleted Instance.vm_state Instance.task_state "
    "InstanceExtra.instance_uuid InstanceExtra.flavor Migration.uuid Migration.instance_uuid",
    top_models: "BuildRequest.id RequestSpec.instance_uuid RequestSpec.spec "
    "Flavors.name FlavorExtraSpecs.flavor_id",
    cell_api: "pick_context_manager_reader",
    top_api: "context_manager.reader",
    nova_context: "scatter_gather_skip_cell0 scatter_gather_cells CELL_TIMEOUT",
}
_MIRROR_COLUMNS = (
    "Instance.project_id Instance.locked Instance.image_ref ComputeNode.uuid ComputeNode.vcpus "
    "ComputeNode.hypervisor_type Service.disabled Service.forced_down Service.last_seen_up "
    "Instance.updated_at PciDevice.instance_uuid BlockDeviceMapping.boot_index "
    "InstanceMetadata.key Instance.launched_at"
)


def check_hooks(hooks: Mapping[Any, str]) -> None:
    for owner, names in hooks.items():
        for name in names.split():
            try:
                attrgetter(name)(owner)
            except AttributeError:
                raise _lacks(name) from None


def check_scheduler_hooks() -> None:
    stock, state = manager.SchedulerManager, host_manager.HostState("", "", None)
    check_hooks({
        **DATABASE_HOOKS,
        rpc: "NOTIFICATION_TRANSPORT RequestContextSerializer JsonPayloadSerializer",
        stock: "_schedule _get_all_host_states _consume_selected_host",
        host_manager.HostManager: "_get_host_states",
        models: f"{DATABASE_HOOKS[models]} {_MIRROR_COLUMNS}",
        state: "allocation_candidates num_instances numa_topology pci_stats instances cell_uuid",
        pci_stats.PciDeviceStats: "pool_keys",
    })  # fmt: skip
    # An override that Nova no longer calls would fail in silence, and give reserved room away.
    called = "_get_all_host_states" in inspect.unwrap(stock._schedule).__code__.co_names
    if not called or len(inspect.signature(stock._get_all_host_states).parameters) != 4:
        raise _lacks("a call of _get_all_host_states(context, spec, summaries)")
    if int((version := metadata.version("nova")).split(".")[0]) not in TESTED:
        LOG.warning(
            "nova-scheduler-preemptible is untested on Nova %s; it is tested on releases %d to %d",
            *(version, TESTED[0], TESTED[-1]),
        )


class HookedManager(manager.SchedulerManager):
    """Lets a subclass keep hosts from a request, before any filter sees them."""

    def open_hosts(self, states: Iterable[Any], spec: Any, summaries: Any) -> Iterable[Any]:
        return states

    def has_waited(self) -> bool:
        """Whether this try is not the request's first, which is left as Nova has it."""
        return False

    def claimed(self, state: Any) -> None:
        """Hear that a server of the request has got that host's first allocation candidate."""

    def _consume_selected_host(self, state: Any, spec: Any, instance_uuid: Any = None) -> None:
        super()._consume_selected_host(state, spec, instance_uuid)
        self.claimed(state)

    def _get_all_host_states(self, context: Any, spec_obj: Any, summaries: Any) -> Iterable[Any]:
        states = None
        if summaries and self.has_waited():
            # Nova's own way passes over a cell that is down.
            with contextlib.suppress(CloudUnreadable):
                states = iter(
                    host_states.load(self.host_manager, context, spec_obj, list(summaries))
                )
        states = states or super()._get_all_host_states(context, spec_obj, summaries)
        return self.open_hosts(states, spec_obj, summaries)


def use_manager(path: str) -> None:
    check_hooks({service: "SERVICE_MANAGERS"})
    service.SERVICE_MANAGERS["nova-scheduler"] = path


def notify(context: Any, event_type: str, payload: Mapping[str, Any]) -> None:
    """Send on the usual topics. Nova's notifier for those is mute if its format is versioned."""
    notifier = messaging.Notifier(
        rpc.NOTIFICATION_TRANSPORT,
        publisher_id=f"scheduler.{service.CONF.host}",
        serializer=rpc.RequestContextSerializer(rpc.JsonPayloadSerializer()),
    )
    notifier.warn(context, event_type, payload)


def _lacks(hook: str) -> SystemExit:
    return SystemExit(
        f"Nova {metadata.version('nova')} lacks {hook}, which watcher-preemptible needs. "
        "Run stock nova-scheduler without its filters, or upgrade watcher-preemptible."
    )
