"""One cycle of an audit. No error ends a continuous one."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oslo_log import log

from watcher_preemptible.common.aside import computed_aside
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide, decide_if_idle
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.first_in_order import read_first_in_order
from watcher_preemptible.readers.obstacles import Obstacle
from watcher_preemptible.readers.shelved import plan_resumption
from watcher_preemptible.records import status
from watcher_preemptible.records.activity import applier_fault
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.boot_plan import PlannedAction
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import RESUME_TYPE
from watcher_preemptible.records.planned import actions_for
from watcher_preemptible.workflow.cleanup import clean_up_after_others
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.request import Spared, check_expiry, still_wanted

LOG = log.getLogger(__name__)


@dataclass(frozen=True)
class Proposal:
    summary: str
    message: str | None = None
    """For the audit's status."""
    actions: Sequence[PlannedAction] = ()
    indicators: Mapping[str, int] = field(default_factory=dict)


def run_cycle(
    context: Context,
    audit: AuditRecord,
    propose: Callable[[Context, AuditRecord], Proposal],
    resuming: bool = False,
) -> Proposal:
    """Clean up, decide, and put the status message on the audit."""
    try:
        # Watcher hands a continuous audit the parameters and the scope that it had when it began.
        audit = context.store.audit(audit.id) if audit.id else audit
        if audit.initiator is not Initiator.BOOT:  # A boot waits for this.
            with carrying_on("clean up after earlier plans"):
                clean_up_after_others(context)
        proposal = propose(context, audit)
        if proposal.actions and audit.continuous:
            # The plan stands: only running it shows whether the applier has recovered.
            recent = context.reader.activity().records
            if why := applier_fault(r for r in recent if r.inputs.audit_id == audit.id):
                proposal = replace(proposal, message=status.of_fault(why, resuming))
    except Exception as error:
        message = status.of_fault(explained(error), resuming)
        proposal = Proposal(message, message)
    if audit.id:
        # A one-shot audit had better fail, since no message and no plan mean that there is room.
        with carrying_on("save the audit's status", audit.continuous):
            context.store.set_audit_message(audit.id, proposal.message)
    return proposal


def propose_preemption(
    context: Context, audit: AuditRecord, read: Callable[[Parameters], Cloud] | None = None
) -> Proposal:
    """``read`` stands in for the context's reader, once instances are needed."""
    if audit.initiator is Initiator.BOOT:
        return _copy_boot_plan(context, audit)
    if pause := context.store.pause():
        return Proposal(status.of_pause(pause), status.of_pause(pause))
    parameters, scope = audit.preemption(), Scope.parse(audit.scope)
    try:
        check_expiry(context, parameters)
        part = None
        if parameters.by_summary:
            summary, places = context.reader.summary(scope)
            if idle := decide_if_idle(summary, parameters):
                return Proposal(idle.summary(), status.of_decision(idle))
            part = read_first_in_order(
                context.reader, scope, parameters, summary, len(places.nodes)
            )
        cloud = part or (read(parameters) if read else context.reader.read(scope, parameters))
        parameters = still_wanted(context, parameters)
    except Spared as over:
        return Proposal(f"Nothing to preempt: {over}.")
    decision = _naming_obstacles(computed_aside(lambda: decide(cloud, parameters)))
    actions = actions_for(decision, cloud, parameters)
    return Proposal(decision.summary(), status.of_decision(decision), actions, decision.indicators)


def _copy_boot_plan(context: Context, audit: AuditRecord) -> Proposal:
    """Return what a scheduler has decided. The applier will verify it."""
    if not (plan := audit.boot_plan):
        return Proposal("Nothing to preempt: an earlier release's scheduler made this audit.")
    # The answer tells the scheduler how Watcher reads the cloud, so that both read it alike.
    return Proposal(plan.summary, str(context.reader.settings), plan.actions, plan.indicators)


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
            resources=shelved.demand.resources,
            group_id=shelved.group_id,
            reason=f"has been shelved since {to_text(int(shelved.shelved_at))}, and now fits",
        )
        for shelved, hosts in resumption.resumed
    ]
    return Proposal(resumption.summary(), actions=[(RESUME_TYPE, each) for each in inputs])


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
