"""``CpuUsageFilter``."""

from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

from nova import exception
from nova.scheduler import filters, utils
from nova.scheduler.filters import utils as filter_utils
from oslo_log import log

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.cpu_time import RATIO_KEY, cpu_time, used_ratio
from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.scheduler import connection, refusals
from watcher_preemptible.scheduler.cpu_ledger import Account, CpuLedger
from watcher_preemptible.scheduler.nova_compat import hooks
from watcher_preemptible.scheduler.operation import MOVES, operation_of

LOG = log.getLogger(__name__)

_used_ratio = lru_cache(used_ratio)


class CpuUsageFilter(filters.BaseHostFilter):
    """Accepts a host only if it has more CPU time left than the request takes."""

    def __init__(self) -> None:
        hooks.check_hooks(hooks.DATABASE_HOOKS)

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        if not (wanted := wanted_cpu_time(spec)) or utils.request_is_rebuild(spec):
            return hosts
        hosts = list(hosts)
        try:
            accounts = self._accounts(hosts)
        except CloudUnreadable as error:
            LOG.warning("No host is accepted, since CPU time is unknown: %s", error)
            return []
        kept = [
            state
            for state in hosts
            if (account := accounts.get(state.uuid))
            and account.cores * _ratio(state) - account.used - getattr(state, "cpu_time_change", 0)
            > wanted
        ]
        # So that a stock scheduler gives our reason too. But an exception in the middle of a
        # multi-create would leave the claims of its first servers behind.
        if hosts and not kept and spec.num_instances == 1 and _is_new_spot(spec):
            raise exception.NoValidHost(reason=refusals.NO_ROOM)
        return kept

    def _accounts(self, states: list[Any]) -> dict[str, Account]:
        if not (states and hasattr(states[0], "real")):
            return self._ledger.read(states)
        # These are copies on which victims are tried, many times over for one real state.
        if unread := [each.real for each in states if not hasattr(each.real, "cpu_account")]:
            accounts = self._ledger.read(unread)
            for each in unread:
                each.cpu_account = accounts.get(each.uuid)
        return {each.uuid: each.real.cpu_account for each in states}

    @cached_property
    def _ledger(self) -> CpuLedger:
        return CpuLedger(connection.new_clients())


def wanted_cpu_time(spec: Any) -> Fraction:
    # Dedicated CPUs are not shared, so they take nothing from the cores that count.
    vcpus = utils.ResourceRequest.from_request_spec(spec).merged_resources().get("VCPU", 0)
    return cpu_time(vcpus, spec.flavor.extra_specs)


def _is_new_spot(spec: Any) -> bool:
    spot = is_preemptible(spec.flavor.extra_specs)
    return spot and operation_of(spec.instance_uuid, spec) not in MOVES


def _ratio(state: Any) -> Fraction:
    values = frozenset(filter_utils.aggregate_values_from_key(state, RATIO_KEY))
    ratio, bad = _used_ratio(values, connection.SECTION.cpu_used_ratio)
    if bad:
        LOG.warning("Host %s has an invalid %s, %r; using %s", state.host, RATIO_KEY, bad, ratio)
    return ratio
