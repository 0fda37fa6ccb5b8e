"""What every action checks before it takes a server off its host."""

from dataclasses import replace

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import DELETE
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.records.model import NOTICE_TYPE
from watcher_preemptible.workflow.request import Spared, check_allowed
from watcher_preemptible.workflow.step import Step
from watcher_preemptible.workflow.verify import GONE, Intent, verify_plan, whose_group_has_begun

BY_OWNER = "its owner has begun to shelve or delete it"


class Displace(Step):
    _intent: Intent
    _server: Server

    def _check_intent(self) -> None:
        context, plan_id = self.context, self.record.plan_id
        if not self.record.id:
            self._intent = Intent(Parameters(preemption_mode=self.record.action or DELETE), Scope())
            return
        # The plan was verified before its group's first member went. Half a group is of no use.
        if whose_group_has_begun(context, [self.record]):
            self._note(group_has_begun=True)
        just_read = None if self.record.inputs.group_has_begun else verify_plan(context, plan_id)
        self.record = context.store.action(self.record.id)
        if self.record.inputs.by_owner:
            raise Spared(BY_OWNER)
        if reason := self.record.inputs.spared:
            raise Spared(reason)
        if self.record.inputs.goes_along and not self.record.inputs.group_has_begun:
            raise Spared(
                "it was only to go along with another member of its group, which has stayed"
            )
        # Watcher runs an action even if the notice before it failed or was skipped.
        if self.record.inputs.notice_seconds and not any(
            each.type == NOTICE_TYPE and each.state == "SUCCEEDED"
            for each in context.store.actions_of(plan_id)
        ):
            raise Spared("the plan's notice action did not succeed")
        self._intent = just_read or Intent.of(context, self.record).still_wanted(
            context, self.record
        )
        # A cancel can race with the plan's start. The verification leaves such an action out.
        if not self.record.inputs.started_at:
            raise Spared("it was cancelled before its plan began")

    def _read_server(self) -> tuple[Server, Cloud]:
        """Read the server again, as a cloud of its own."""
        intent = self._intent
        if (server := self.context.clients.nova.server(self.server_id)) is None:
            self._note(missing=True)
            raise Spared(GONE)
        if not server.host:
            raise Spared("it is on no host")
        inputs = replace(
            self.record.inputs, project_id=server.project_id, flavor=server.flavor.name
        )
        self.record = replace(self.record, inputs=inputs)
        reader = self.context.reader
        return server, reader.read_server(server, intent.scope, intent.parameters, intent.cloud)

    def _commit(self) -> None:
        self._note(committed_at=self.context.clock.now())
        check_allowed(self.context, self.record)
