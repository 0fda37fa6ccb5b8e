"""Nova's scheduler, which makes room where it would have given up."""

import functools
import gc
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import oslo_messaging as messaging
from nova import exception
from nova.scheduler import utils
from oslo_config import cfg
from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import CloudUnreadable, InvalidParameters
from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.model.request import Operation
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.records.schedulers import longest_wait
from watcher_preemptible.scheduler import connection, options, refusals
from watcher_preemptible.scheduler.admission.headroom import HeadroomAdmission
from watcher_preemptible.scheduler.admission.quota import QuotaAdmission
from watcher_preemptible.scheduler.census import keep_census_fresh
from watcher_preemptible.scheduler.connection import CONF, SECTION
from watcher_preemptible.scheduler.diagnosis import Diagnosis
from watcher_preemptible.scheduler.filters import PreemptibleHeadroomFilter, PreemptibleQuotaFilter
from watcher_preemptible.scheduler.groups import must_share_a_host, strict_group_id
from watcher_preemptible.scheduler.needs import needs_of, shortage
from watcher_preemptible.scheduler.nova_compat import hooks
from watcher_preemptible.scheduler.operation import MOVES, operation_of
from watcher_preemptible.scheduler.peers import Peers, keep_renewing
from watcher_preemptible.scheduler.publishing import keep_publishing
from watcher_preemptible.scheduler.query import drawn, fits, free_by_root
from watcher_preemptible.scheduler.spare_wait import wait_for_spare
from watcher_preemptible.scheduler.survey import Survey
from watcher_preemptible.scheduler.waiting.errors import NoRoom, Unanswered
from watcher_preemptible.scheduler.waiting.preemption import make_room
from watcher_preemptible.scheduler.waiting.request import PendingRequest, Selections, WaitLimits
from watcher_preemptible.scheduler.waiting.reservations import QueuePosition
from watcher_preemptible.scheduler.waiting.waiter import Waiter

LOG = log.getLogger(__name__)

_Schedule = Callable[[Sequence[str], QueuePosition | None], Selections | None]


class _Try(threading.local):
    """What Nova's own methods cannot pass down, or back up, during one try."""

    position: QueuePosition | None = None
    count = 1
    passed_over = False
    """Whether a host was left to a request that waits."""
    reason = ""
    summaries: Any = None


class PreemptibleSchedulerManager(hooks.HookedManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        hooks.check_scheduler_hooks()
        _check_options()
        super().__init__(*args, **kwargs)
        peers = Peers()
        self.additional_endpoints.append(peers)
        self._reservations = peers.reservations
        self._try = _Try()
        self._cache = CloudCache()
        self._diagnosis = Diagnosis(self.host_manager)
        self._quota, self._headroom = QuotaAdmission(), HeadroomAdmission()
        # These two filters do the same for a stock scheduler, and may still be enabled.
        self.host_manager.enabled_filters = [
            each
            for each in self.host_manager.enabled_filters
            if not isinstance(each, PreemptibleHeadroomFilter | PreemptibleQuotaFilter)
        ]
        self._removed_options = options.removed_but_written(SECTION)
        if self._removed_options:
            LOG.error("%s Pools set these now.", refusals.removed_options(self._removed_options))

    def post_start_hook(self) -> None:
        super().post_start_hook()
        # A census makes enough objects for a full collection, which would walk all Nova's modules.
        gc.freeze()
        keep_renewing(self._reservations)
        keep_publishing()
        keep_census_fresh(self.host_manager)

    @messaging.expected_exceptions(exception.NoValidHost)  # type: ignore[untyped-decorator]
    def select_destinations(
        self, context: Any, spec_obj: Any = None, instance_uuids: Any = None, **more: Any
    ) -> Any:
        if not (spec_obj and instance_uuids) or utils.request_is_rebuild(spec_obj):
            self._try.position = None
            more.update({"spec_obj": spec_obj} if spec_obj else {})
            return super().select_destinations(context, instance_uuids=instance_uuids, **more)

        # Before all else: no filter runs on a full cloud, and nobody may go for a refused server.
        self._quota.enforce(spec_obj, instance_uuids)
        schedule = functools.partial(self._schedule_once, context, spec_obj, more)
        if selections := schedule(instance_uuids, QueuePosition()):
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
            selections = self._second_chance(
                context, spec_obj, instance_uuids, operation, schedule, passed_over
            )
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
        passed_over: bool,
    ) -> Selections | None:
        spot, moving = is_preemptible(spec.flavor.extra_specs), operation in MOVES
        entitled = SECTION.enabled and not spot and operation is not Operation.MIGRATION
        preempts = entitled and not self._removed_options
        if passed_over and not preempts and (selections := schedule(servers, None)):
            return selections
        takes_spare = moving and SECTION.wait_for_spare
        if not (preempts or takes_spare):
            if entitled:
                raise NoRoom(refusals.removed_options(self._removed_options))
            return None

        clients = connection.new_clients()
        survey = functools.partial(Survey, self.host_manager, clients, context, spec)
        request = PendingRequest(
            servers,
            spec.project_id,
            dict(needs_of(context, spec, servers, operation)) if preempts else {},
            strict_group_id(spec),
            still_waits=lambda server: operation_of(server, spec) is operation,
            survey=lambda: survey().situation(servers),
            schedule=schedule,
            shortage=functools.partial(shortage, clients, context, spec),
        )
        try:
            with Waiter(
                request, _limits(), self._reservations, clients, REAL_CLOCK, self._cache
            ) as waiter:
                spare = functools.partial(
                    _or_no_room, lambda w: wait_for_spare(w, survey(), operation), waiter
                )
                try:
                    return _or_no_room(make_room, waiter) if preempts else spare()
                except NoRoom:
                    if preempts and takes_spare and (selections := spare()):
                        return selections
                    raise
        except Unanswered:
            # It may be that there is room for it and for those who were here first.
            if passed_over and (selections := schedule(servers, None)):
                return selections
            raise

    def _schedule_once(
        self,
        context: Any,
        spec: Any,
        more: dict[str, Any],
        servers: Sequence[str],
        position: QueuePosition | None,
    ) -> Selections | None:
        self._try.position, self._try.count, self._try.passed_over = position, len(servers), False
        try:
            # Scheduling changes a spec, so each try takes a copy.
            return list(
                super().select_destinations(
                    context, spec_obj=spec.obj_clone(), instance_uuids=servers, **more
                )
            )
        except messaging.ExpectedException as wrapper:
            self._try.reason = wrapper.exc_info[1].kwargs.get("reason", "")
            return None

    def has_waited(self) -> bool:
        return bool(self._try.position and self._try.position.own)

    def claimed(self, state: Any) -> None:
        """Nova would claim the same candidate for the next server, even on a GPU that is full."""
        if self.has_waited() and self._try.count > 1:
            summaries, candidates = self._try.summaries, state.allocation_candidates
            for inventory, amount in drawn(candidates[0], summaries):
                inventory["used"] += amount
            state.allocation_candidates = [each for each in candidates if fits(each, summaries)]

    def open_hosts(self, states: Iterable[Any], spec_obj: Any, summaries: Any) -> Iterable[Any]:
        self._try.summaries = summaries
        if is_preemptible(spec_obj.flavor.extra_specs):
            offered = list(states)
            closed = self._headroom.closed_hosts(spec_obj, {s.host for s in offered}, summaries)
            states = iter([state for state in offered if state.host not in closed])
        position, reservations = self._try.position, self._reservations.current()
        if not (position and reservations):
            return states
        free = free_by_root(summaries)
        each = utils.ResourceRequest.from_request_spec(spec_obj).merged_resources()
        asked = {name: amount * self._try.count for name, amount in each.items()}
        # A spot server has a reservation only while it waits for a spare.
        yields = is_preemptible(spec_obj.flavor.extra_specs) and not position.own
        # Nova would put the first of them on a host that has no room for the others.
        together = position.own and must_share_a_host(spec_obj)

        def is_open(state: Any) -> bool:
            host, left = state.host, free[state.uuid]
            if yields:
                return not any(
                    reservation.keeps_from_spot(host, left) for reservation in reservations
                )
            return not (
                host in position.closed_hosts
                or (together and any(left[name] < asked[name] for name in asked.keys() & left))
                or position.must_leave(host, left, asked, reservations)
            )

        offered = list(states)
        kept = list(filter(is_open, offered))
        self._try.passed_over = len(kept) < len(offered)
        return iter(kept)


def _or_no_room(wait: Callable[[Waiter], Selections | None], waiter: Waiter) -> Selections | None:
    """Fail as stock Nova does, whatever goes wrong, and keep the details from the user."""
    try:
        return wait(waiter)
    except NoRoom:
        raise
    except (exception.NoValidHost, exception.RequestFilterFailed):
        return None  # Nova's first answer has said so already.
    except (CloudUnreadable, *API_ERRORS) as error:
        LOG.warning("Cannot make room for %s: %s", waiter.request.servers[0], describe(error))
    except Exception:
        LOG.exception("Cannot make room for %s", waiter.request.servers[0])
    raise Unanswered("A service that is needed to make room failed.")


def _limits() -> WaitLimits:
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
