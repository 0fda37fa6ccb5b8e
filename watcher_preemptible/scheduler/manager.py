"""Nova's scheduler, which makes room where it would have given up."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import oslo_messaging as messaging
from nova import exception
from nova.scheduler import manager, utils
from oslo_config import cfg
from oslo_log import log

from watcher_preemptible.clients import API_ERRORS, describe
from watcher_preemptible.engine.errors import CloudUnreadable, InvalidParameters
from watcher_preemptible.engine.flavor import is_preemptible
from watcher_preemptible.scheduler import options, releases
from watcher_preemptible.scheduler.connection import CONF, SECTION
from watcher_preemptible.scheduler.errors import NoRoom, Unanswered
from watcher_preemptible.scheduler.holds import Standing
from watcher_preemptible.scheduler.operation import Operation, operation_of
from watcher_preemptible.scheduler.peers import Peers, keep_renewing
from watcher_preemptible.scheduler.preemption import make_room
from watcher_preemptible.scheduler.query import free_by_root
from watcher_preemptible.scheduler.spare_wait import wait_for_spare
from watcher_preemptible.scheduler.waiter import Request, Selections, Waiter

LOG = log.getLogger(__name__)

_MOVES = (Operation.MIGRATION, Operation.EVACUATION)


class _Try(threading.local):
    """What Nova's own methods cannot pass down, or back up, during one try."""

    standing: Standing | None = None
    count = 1
    passed_over = False
    reason = ""


class PreemptibleSchedulerManager(manager.SchedulerManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if warning := releases.warning():
            LOG.warning(warning)
        _check_options()
        super().__init__(*args, **kwargs)
        peers = Peers()
        self.additional_endpoints.append(peers)
        self._holds = peers.holds
        self._try = _Try()

    def post_start_hook(self) -> None:
        super().post_start_hook()
        keep_renewing(self._holds)

    @messaging.expected_exceptions(exception.NoValidHost)
    def select_destinations(
        self, context: Any, spec_obj: Any = None, instance_uuids: Any = None, **more: Any
    ) -> Any:
        if not (spec_obj and instance_uuids) or utils.request_is_rebuild(spec_obj):
            self._try.standing = None
            more.update({"spec_obj": spec_obj} if spec_obj else {})
            return super().select_destinations(context, instance_uuids=instance_uuids, **more)

        schedule = functools.partial(self._schedule_once, context, spec_obj, more)
        if selections := schedule(instance_uuids, Standing()):
            return selections
        reason, passed_over = self._try.reason, self._try.passed_over
        operations = (operation_of(server, spec_obj) for server in instance_uuids)
        if (operation := next(filter(None, operations), None)) is None:
            raise exception.NoValidHost(reason=reason)
        request = Request(context, spec_obj, instance_uuids, operation, schedule)
        try:
            selections = self._second_chance(request, passed_over)
        except NoRoom as why:
            LOG.info("No room for server %s: %s", instance_uuids[0], why)
            reason = f"{reason} {why}".strip()
        if not selections:
            raise exception.NoValidHost(reason=reason)
        return selections

    def _second_chance(self, request: Request, passed_over: bool) -> Selections | None:
        spot = is_preemptible(request.spec.flavor.extra_specs)
        moving = request.operation in _MOVES
        preempts = SECTION.enabled and not spot and request.operation is not Operation.MIGRATION
        if passed_over and not preempts:
            if spot and not moving:
                raise NoRoom("The room that is left is kept for on-demand servers.")
            if selections := request.schedule(request.servers, None):
                return selections
        takes_spare = moving and SECTION.wait_for_spare
        if not (preempts or takes_spare):
            return None
        try:
            return self._wait(request, preempts, takes_spare)
        except Unanswered:
            # It may be that there is room for it and for those who were here first.
            if passed_over and (selections := request.schedule(request.servers, None)):
                return selections
            raise

    def _wait(self, request: Request, preempts: bool, takes_spare: bool) -> Selections | None:
        with Waiter(request, self._holds, self.host_manager) as waiter:
            if not preempts:
                return _or_no_room(wait_for_spare, waiter)
            try:
                return _or_no_room(make_room, waiter)
            except NoRoom:
                if takes_spare and (selections := _or_no_room(wait_for_spare, waiter)):
                    return selections
                raise

    def _schedule_once(
        self,
        context: Any,
        spec: Any,
        more: dict[str, Any],
        servers: Sequence[str],
        standing: Standing | None,
    ) -> Selections | None:
        self._try.standing, self._try.count, self._try.passed_over = standing, len(servers), False
        try:
            return super().select_destinations(
                context, spec_obj=spec.obj_clone(), instance_uuids=servers, **more
            )
        except messaging.ExpectedException as wrapper:
            self._try.reason = wrapper.exc_info[1].kwargs.get("reason", "")
            return None

    def _get_all_host_states(self, context: Any, spec_obj: Any, summaries: Any) -> Iterable[Any]:
        states = super()._get_all_host_states(context, spec_obj, summaries)
        standing, holds = self._try.standing, self._holds.current()
        if not (standing and holds):
            return states
        free = free_by_root(summaries)
        each = utils.ResourceRequest.from_request_spec(spec_obj).merged_resources()
        asked = {name: amount * self._try.count for name, amount in each.items()}
        # A spot server has a hold only while it waits for a spare.
        yields = is_preemptible(spec_obj.flavor.extra_specs) and not standing.own

        def is_open(state: Any) -> bool:
            host, left = state.host, free[state.uuid]
            if yields:
                return not any(hold.keeps_from_spot(host, left) for hold in holds)
            return not (
                host in standing.closed_hosts or standing.must_leave(host, left, asked, holds)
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


def _check_options() -> None:
    try:
        dict(SECTION)  # Values are converted only when they are read.
        options.conduct(SECTION)
        if SECTION.time_limit >= CONF.long_rpc_timeout:
            raise InvalidParameters("time_limit: must be less than [DEFAULT] long_rpc_timeout")
    except (InvalidParameters, cfg.Error) as error:
        raise SystemExit(f"nova.conf: [{options.GROUP}] {error}") from None
