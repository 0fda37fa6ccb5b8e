"""Nova's scheduler, which makes room where it would have given up."""

import functools
import gc
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import oslo_messaging as messaging
from nova import exception, objects
from nova.scheduler import utils
from oslo_config import cfg
from oslo_log import log

from watcher_preemptible.clients.calls import SERVICE_ERRORS, describe
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.model.request import Operation
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.mirror.servers import REFRESH_SECONDS
from watcher_preemptible.records.schedulers import longest_wait
from watcher_preemptible.scheduler import connection, options, refusals
from watcher_preemptible.scheduler.addresses import Addresses
from watcher_preemptible.scheduler.admission.headroom import HeadroomAdmission
from watcher_preemptible.scheduler.admission.quota import QuotaAdmission
from watcher_preemptible.scheduler.connection import CONF, SECTION
from watcher_preemptible.scheduler.diagnosis import Diagnosis
from watcher_preemptible.scheduler.filters import (
    PreemptibleHeadroomFilter,
    PreemptibleOwnersFilter,
    PreemptibleQuotaFilter,
)
from watcher_preemptible.scheduler.groups import strict_group_id
from watcher_preemptible.scheduler.mirrors import Mirrors
from watcher_preemptible.scheduler.needs import needs_of, shortage
from watcher_preemptible.scheduler.nova_compat import database, hooks
from watcher_preemptible.scheduler.nova_filters import NovaFilters
from watcher_preemptible.scheduler.operation import MOVES, operation_of
from watcher_preemptible.scheduler.peers import Peers
from watcher_preemptible.scheduler.preemption.preempt import make_room
from watcher_preemptible.scheduler.preemption.refusal import SERVICE_FAILED, NoRoom
from watcher_preemptible.scheduler.preemption.request import IsOpen, PendingRequest, Selections
from watcher_preemptible.scheduler.preemption.scheduler import Scheduler, WaitLimits
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.publishing import keep_publishing
from watcher_preemptible.scheduler.query import drawn, fits, free_by_root
from watcher_preemptible.scheduler.spare_wait import ask_for_spare, wait_for_spare

LOG = log.getLogger(__name__)

_Schedule = Callable[[Sequence[str], IsOpen | None, str | None], Selections | None]


class _Try(threading.local):
    """What Nova's own methods cannot pass down, or back up, during one try."""

    servers: Sequence[str] = ()
    is_open: IsOpen | None = None
    """Which hosts a request that has waited may use."""
    passed_over = False
    """Whether a host was left to a request that waits."""
    reason = ""
    summaries: Any = None
    limits: dict[str, int]
    """How many more of its servers a host may take, for each that may not take all."""


class PreemptibleSchedulerManager(hooks.HookedManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        hooks.check_scheduler_hooks()
        _check_options()
        super().__init__(*args, **kwargs)
        peers = Peers()
        self.additional_endpoints.append(peers)
        self._nominations = peers.nominations
        self._try = _Try()
        self._mirrors = Mirrors(self.host_manager, lambda: self._scheduler.clients)
        self._diagnosis = Diagnosis(self.host_manager, self._mirrors)
        self._quota, self._headroom = QuotaAdmission(), HeadroomAdmission()
        # These do the same for a stock scheduler, and may still be enabled. The owners' stays a
        # filter, so that dry runs and the search for spare hosts heed it too.
        ours = PreemptibleHeadroomFilter | PreemptibleOwnersFilter | PreemptibleQuotaFilter
        others = [each for each in self.host_manager.enabled_filters if not isinstance(each, ours)]
        self.host_manager.enabled_filters = [PreemptibleOwnersFilter(), *others]
        self._removed_options = options.removed_but_written(SECTION)
        if self._removed_options:
            LOG.error(
                "%s Set them on a pool in the audit file instead.",
                refusals.removed_options(self._removed_options),
            )

    @functools.cached_property
    def _scheduler(self) -> Scheduler:
        """Made in each worker, since forked processes must not share connections."""
        clients, states = connection.shared_clients(), database.server_states
        return Scheduler(
            CONF.host,
            _wait_limits(),
            self._nominations,
            clients,
            states,
            REAL_CLOCK,
            self._headroom.policy.reservations,
        )

    def post_start_hook(self) -> None:
        super().post_start_hook()
        # A mirror makes enough objects for a full collection, which would walk all Nova's modules.
        gc.freeze()
        self._nominations.catch_up()
        keep_publishing()
        if SECTION.enabled:
            Fresh("mirror", self._catch_up, None, REFRESH_SECONDS).start()

    def _catch_up(self) -> None:
        """Read the changes now and then, so that they do not pile up for a boot."""
        self._mirrors.of().read(max_age=0)
        self._scheduler.catch_up()

    @messaging.expected_exceptions(exception.NoValidHost)  # type: ignore[untyped-decorator]
    def select_destinations(
        self, context: Any, spec_obj: Any = None, instance_uuids: Any = None, **more: Any
    ) -> Any:
        if not (spec_obj and instance_uuids) or utils.request_is_rebuild(spec_obj):
            self._try.servers, self._try.is_open = (), None
            more.update({"spec_obj": spec_obj} if spec_obj else {})
            return super().select_destinations(context, instance_uuids=instance_uuids, **more)

        self._nominations.catch_up()  # Nova takes requests before it calls post_start_hook.
        # Before all else: no filter runs on a full cloud, and nobody may go for a refused server.
        self._quota.enforce(spec_obj, instance_uuids)
        schedule = functools.partial(self._schedule_once, context, spec_obj, more)
        if selections := schedule(instance_uuids, None, None):
            return selections
        reason, passed_over = self._try.reason, self._try.passed_over
        operations = (operation_of(server, spec_obj) for server in instance_uuids)
        if (operation := next(filter(None, operations), None)) is None:
            raise exception.NoValidHost(reason=reason)
        if is_preemptible(spec_obj.flavor.extra_specs) and operation not in MOVES:
            if reason != refusals.SERVICE_FAILED:
                no_room = refusals.ROOM_IS_KEPT if passed_over else refusals.NO_ROOM
                reason = self._diagnosis.other_cause(context, spec_obj) or no_room
            LOG.info("No host for spot server %s: %s", instance_uuids[0], reason)
            raise exception.NoValidHost(reason=reason)
        try:
            selections = self._second_chance(context, spec_obj, instance_uuids, operation, schedule)
        except NoRoom as why:
            LOG.info("No room for server %s: %s", instance_uuids[0], why)
            reason = f"{reason} {why}".strip()
        if not selections:
            raise exception.NoValidHost(reason=reason)
        return selections

    def _second_chance(
        self,
        context: Any,
        spec: Any,
        servers: Sequence[str],
        operation: Operation,
        schedule: _Schedule,
    ) -> Selections | None:
        """Make room, or wait for a spare host, if the request may. Raises :class:`NoRoom`."""
        spot = is_preemptible(spec.flavor.extra_specs)
        entitled = SECTION.enabled and not spot and operation is not Operation.MIGRATION
        preempts = entitled and not self._removed_options
        takes_spare = operation in MOVES and SECTION.wait_for_spare
        if not (preempts or takes_spare):
            if entitled:
                raise NoRoom(refusals.removed_options(self._removed_options))
            return None

        clients = self._scheduler.clients
        addresses = Addresses(clients)
        filters = functools.partial(NovaFilters, self.host_manager, clients, context, spec, servers)
        request = PendingRequest(
            servers=servers,
            resources=_resources_of(spec),
            project_id=spec.project_id,
            quota=dict(needs_of(context, spec, servers, operation)) if preempts else {},
            group_id=strict_group_id(spec),
            mirror=self._mirrors.of(spec),
            still_waits=lambda server: operation_of(server, spec) is operation,
            filters=filters,
            schedule=schedule,
            shortage=functools.partial(shortage, clients, addresses, context, spec),
            connected_hosts=addresses.hosts,
        )
        with Waiter(request, self._scheduler) as waiter:

            @functools.cache  # The operator is told once.
            def spares() -> list[str]:
                return ask_for_spare(waiter, filters(), operation) if takes_spare else []

            def spare() -> Selections | None:
                return _or_no_room(lambda: wait_for_spare(waiter, spares()), servers[0])

            if not preempts:
                return spare()
            try:
                # While no room can be made, a spare may be the quicker way.
                return _or_no_room(lambda: make_room(waiter, on_outage=spares), servers[0])
            except NoRoom:
                if selections := spare():
                    return selections
                raise

    def _schedule_once(
        self,
        context: Any,
        spec: Any,
        more: dict[str, Any],
        servers: Sequence[str],
        is_open: IsOpen | None,
        only_host: str | None,
    ) -> Selections | None:
        """Run Nova's own scheduling, on the hosts that are open to the request."""
        self._try.servers, self._try.is_open, self._try.passed_over = servers, is_open, False
        spec = spec.obj_clone()  # Scheduling changes it.
        if only_host and not (spec.requested_destination or spec.force_hosts or spec.force_nodes):
            spec.requested_destination = objects.Destination(host=only_host, node=None)
        try:
            find = super().select_destinations
            return list(find(context, spec_obj=spec, instance_uuids=servers, **more))
        except messaging.ExpectedException as wrapper:
            self._try.reason = wrapper.exc_info[1].kwargs.get("reason", "")
            return None

    def has_waited(self) -> bool:
        return bool(self._try.is_open)

    def claimed(self, state: Any) -> None:
        """Keep the request's next servers from what this host no longer has for them."""
        if state.host in (limits := self._try.limits):
            limits[state.host] -= 1
            if not limits[state.host]:
                state.allocation_candidates = []
                return
        # Nova would claim the same candidate for the next server, even on a GPU that is full.
        if self.has_waited() and len(self._try.servers) > 1:
            summaries, candidates = self._try.summaries, state.allocation_candidates
            for inventory, amount in drawn(candidates[0], summaries):
                inventory["used"] += amount
            state.allocation_candidates = [each for each in candidates if fits(each, summaries)]

    def open_hosts(self, states: Iterable[Any], spec_obj: Any, summaries: Any) -> Iterable[Any]:
        self._try.summaries = summaries
        offered = list(states)
        self._try.limits = limits = self._limits(spec_obj, offered, summaries)
        states = iter([state for state in offered if limits.get(state.host) != 0])
        servers, is_open = self._try.servers, self._try.is_open
        if not (is_open or (servers and self._nominations.current())):
            return states
        if not is_open:
            is_spot = is_preemptible(spec_obj.flavor.extra_specs)
            is_new_spot = is_spot and operation_of(servers[0], spec_obj) not in MOVES
            is_open = self._nominations.open_to_newcomer(
                servers, _resources_of(spec_obj), is_new_spot
            )
        offered, free = list(states), free_by_root(summaries)
        kept = [state for state in offered if is_open(state.host, free[state.uuid])]
        self._try.passed_over = len(kept) < len(offered)
        return iter(kept)

    def _limits(self, spec: Any, offered: list[Any], summaries: Any) -> dict[str, int]:
        """Return how many of the request's servers a host may take, where room is kept."""
        if utils.request_is_rebuild(spec):
            return {}
        plans = [each.plan for each in self._nominations.current() if each.plan]
        for plan in plans:
            # Its dry run has left the reserved room alone, and knew of the victims to come.
            if self.has_waited() and self._try.servers[0] in plan.servers:
                return {host: count for host, count in plan.hosts.items() if host in plan.reserved}
        waiting = {server_id for plan in plans for server_id in plan.servers}
        return self._headroom.limits(spec, offered, summaries, waiting)


def _resources_of(spec: Any) -> dict[str, int]:
    return dict(utils.ResourceRequest.from_request_spec(spec).merged_resources())


def _or_no_room(wait: Callable[[], Selections | None], server_id: str) -> Selections | None:
    """Fail as stock Nova does, whatever goes wrong, and keep the details from the user."""
    try:
        return wait()
    except NoRoom:
        raise
    except (exception.NoValidHost, exception.RequestFilterFailed):
        return None  # Nova's first answer has said so already.
    except SERVICE_ERRORS as error:
        LOG.warning("Cannot make room for %s: %s", server_id, describe(error))
    except Exception:
        LOG.exception("Cannot make room for %s", server_id)
    raise NoRoom(SERVICE_FAILED)


def _wait_limits() -> WaitLimits:
    # A request that waits keeps one of the threads that serve all the others.
    max_waiting = min(SECTION.max_waiting, CONF.executor_thread_pool_size // 2)
    return WaitLimits(
        time_limit=SECTION.time_limit,
        max_attempts=SECTION.max_attempts,
        max_waiting=max_waiting,
        longest_wait=longest_wait(SECTION.time_limit, CONF.long_rpc_timeout),
        victim_selection=SECTION.victim_selection,
    )


def _check_options() -> None:
    try:
        dict(SECTION)  # Values are converted only when they are read.
        Parameters.parse_terms({"victim_selection": SECTION.victim_selection})
        if SECTION.time_limit >= CONF.long_rpc_timeout:
            raise InvalidParameters("time_limit: must be less than [DEFAULT] long_rpc_timeout")
    except (InvalidParameters, cfg.Error) as error:
        raise SystemExit(f"nova.conf: [{options.GROUP}] {error}") from None
