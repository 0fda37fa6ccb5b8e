"""One cycle of an audit. No error ends a continuous one."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from oslo_log import log

from watcher_preemptible.common.aside import computed_aside
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import Reason, longest_notice
from watcher_preemptible.engine.decide import decide, decide_if_idle
from watcher_preemptible.engine.decision import REQUEST, Decision, Move, Victim
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.obstacles import Obstacle
from watcher_preemptible.readers.shelved import plan_resumption
from watcher_preemptible.records.activity import applier_fault
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import ACTION_TYPES, MOVE_TYPE, NOTICE_TYPE, RESUME_TYPE
from watcher_preemptible.records.verdict import Kind, Verdict
from watcher_preemptible.workflow.cleanup import clean_up_after_others
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.request import Spared, check_expiry, still_wanted

LOG = log.getLogger(__name__)


@dataclass(frozen=True)
class Proposal:
    summary: str
    verdict: Verdict = field(default=Verdict(Kind.FITS))
    actions: Sequence[tuple[str, ActionInputs]] = ()
    """Each action's type and inputs."""
    indicators: Mapping[str, int] = field(default_factory=dict)


def run_cycle(
    context: Context,
    audit: AuditRecord,
    propose: Callable[[Context, AuditRecord], Proposal],
    resuming: bool = False,
) -> Proposal:
    """Clean up, decide, and put the verdict on the audit."""
    with carrying_on("clean up after earlier plans"):
        clean_up_after_others(context)
    try:
        # Watcher hands a continuous audit the parameters and the scope that it had when it began.
        proposal = propose(context, context.store.audit(audit.id) if audit.id else audit)
        if proposal.actions and audit.continuous:
            # The plan stands: only running it shows whether the applier has recovered.
            recent = context.reader.activity().records
            if why := applier_fault(r for r in recent if r.inputs.audit_id == audit.id):
                proposal = replace(proposal, verdict=Verdict.fault(why, resuming))
    except Exception as error:
        verdict = Verdict.fault(explained(error), resuming)
        proposal = Proposal(verdict.message, verdict)
    if audit.id:
        # A one-shot audit had better fail, since no message and no plan mean that there is room.
        with carrying_on("save the audit's status", audit.continuous):
            context.store.set_audit_message(audit.id, proposal.verdict.encode())
    return proposal


def propose_preemption(
    context: Context, audit: AuditRecord, read: Callable[[Parameters], Cloud] | None = None
) -> Proposal:
    """``read`` stands in for the context's reader, once instances are needed."""
    if pause := context.store.pause():
        verdict = Verdict.paused(pause)
        return Proposal(verdict.message, verdict)
    parameters, scope = audit.preemption(), Scope.parse(audit.scope)
    try:
        check_expiry(context, parameters)
        if parameters.by_summary and (
            idle := decide_if_idle(context.reader.summary(scope)[0], parameters)
        ):
            return Proposal(idle.summary(), Verdict.of(idle))
        cloud = read(parameters) if read else context.reader.read(scope, parameters)
        # A scheduler that sends a shortlist looks for itself whether its one server still waits.
        if not parameters.request_nodes or parameters.request_count > 1:
            parameters = still_wanted(context, parameters)
    except Spared as over:
        return Proposal(f"Nothing to preempt: {over}.")
    decision = _naming_obstacles(computed_aside(lambda: decide(cloud, parameters)))
    notice = longest_notice((each.instance for each in decision.victims), cloud, parameters)
    zones = {host.name: host.zone for host in cloud.hosts}
    actions = [(MOVE_TYPE, _move_inputs(move, parameters, zones)) for move in decision.moves]
    actions += [(NOTICE_TYPE, ActionInputs(notice_seconds=notice))] if notice else []
    for victim in decision.victims:
        inputs = _inputs(victim, parameters, zones[str(victim.instance.host)], notice)
        actions.append((ACTION_TYPES[victim.action], inputs))
    verdict = Verdict.of(decision)
    if actions and parameters.request_nodes and _has_victims_elsewhere(context, zones):
        verdict = verdict.with_victims_elsewhere()
    return Proposal(decision.summary(), verdict, actions, decision.indicators)


def propose_resumption(context: Context, audit: AuditRecord) -> Proposal:
    parameters = ResumptionParameters.parse(audit.parameters)
    resumption = plan_resumption(context.reader, Scope.parse(audit.scope), parameters)
    inputs = [
        ActionInputs(
            resource_id=shelved.id,
            resource_name=plain(shelved.name),
            project_id=shelved.project_id,
            host=hosts[0],
            flavor=shelved.flavor.name,
            resources={need.resource_class: need.amount for need in shelved.demand.needs},
            reason=f"has waited since {to_text(int(shelved.shelved_at))}, and fits",
        )
        for shelved, hosts in resumption.resumed
    ]
    return Proposal(resumption.summary(), actions=[(RESUME_TYPE, each) for each in inputs])


def linked(
    actions: Iterable[Mapping[str, Any]], audit_id: str, plan_id: str
) -> Iterator[dict[str, Any]]:
    """Give Watcher's actions their ids and their order.

    Moves run side by side, and come first, since a victim would go in vain if one of them failed.
    Preemptions follow the plan's notice. Resumptions run one at a time. Each action is told where
    it belongs, since Watcher shows it nothing but its input parameters.
    """
    parents: list[str] = []
    moves: list[str] = []
    for action in actions:
        ids = {"action_id": str(uuid.uuid4()), "plan_id": plan_id, "audit_id": audit_id}
        inputs = {**action["input_parameters"], **ids}
        after = [] if action["action_type"] == MOVE_TYPE else parents or [*moves]
        yield {**action, "uuid": ids["action_id"], "input_parameters": inputs, "parents": after}
        if action["action_type"] == MOVE_TYPE:
            moves.append(ids["action_id"])
        elif action["action_type"] in (NOTICE_TYPE, RESUME_TYPE):
            parents = [ids["action_id"]]


@contextlib.contextmanager
def carrying_on(task: str, allowed: bool = True) -> Iterator[None]:
    """Log any error and go on, if that is allowed. Watcher fails an audit for good on one."""
    try:
        yield
    except Exception:
        if not allowed:
            raise
        LOG.exception("Cannot %s", task)


def explained(error: Exception) -> str:
    """Return an error's words for an operator. Those of a bug go to the log."""
    if isinstance(error, PreemptibleError):
        return str(error)
    LOG.error("Unexpected error", exc_info=error)
    return f"unexpected {type(error).__name__}; see Watcher's log"


def _naming_obstacles(decision: Decision) -> Decision:
    """An operator can remove these, so a decision that falls short says more than "protected"."""
    protected = decision.passed_over.get(Reason.PROTECTED, ()) if decision.shortfalls else ()
    counts = Counter(instance.protected for instance in protected)
    named = [
        f"Cannot preempt {counted(counts[each.value], 'server')}: {each.value}."
        for each in Obstacle
        if counts[each.value]
    ]
    return replace(decision, shortfalls=[*decision.shortfalls, *named])


def _has_victims_elsewhere(context: Context, hosts: Collection[str]) -> bool:
    """The scheduler knows of other requests and of Nova's tasks, but not of an audit's notices."""
    return any(
        not (claim.inputs.request_servers or claim.done_at or claim.inputs.host in hosts)
        for claim in context.reader.activity().claims()
    )


def _move_inputs(
    move: Move, parameters: Parameters, zones: Mapping[str, str | None]
) -> ActionInputs:
    host = str(move.instance.host)
    inputs = _inputs(move, parameters, zones[host], None)
    # Only what it takes along: a reader finds the migration on the source by these amounts.
    resources = move.instance.allocations().get(host)
    return replace(inputs, destination=move.destination, resources=resources)


def _inputs(
    victim: Victim | Move, parameters: Parameters, zone: str | None, notice: int | None
) -> ActionInputs:
    instance, requested = victim.instance, victim.cause == REQUEST
    return ActionInputs(
        resource_id=instance.id,
        resource_name=plain(instance.name),
        project_id=instance.project_id,
        host=instance.host,
        zone=zone,
        flavor=instance.flavor.name,
        resources=instance.resources(),
        instance_created_at=instance.created,
        status=instance.status,
        cause=victim.cause,
        reason=victim.reason,
        request_flavor=parameters.request_flavor if requested else None,
        request_servers=(requested and list(parameters.request_servers)) or None,
        notice_seconds=notice,
    )
