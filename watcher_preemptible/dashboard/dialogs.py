"""The panel's actions. Each asks first."""

from collections import Counter
from typing import Any

from django import shortcuts
from horizon import forms, messages, views

from watcher_preemptible.clients.calls import API_ERRORS, Json, describe
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.dashboard.plans import PlanView, awaiting_approval, running, start_approved
from watcher_preemptible.dashboard.reading import Reading
from watcher_preemptible.dashboard.shared.markup import moment
from watcher_preemptible.dashboard.shared.page import page_styles
from watcher_preemptible.dashboard.victims import ProposedVictims, StartedVictims, Victim
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.pause import PAUSED, longest_reason
from watcher_preemptible.records.runner import cancel_plan
from watcher_preemptible.tenants.ledger_client import reader_for_reports
from watcher_preemptible.workflow.pause import PauseChanged, pause, unpause
from watcher_preemptible.workflow.stoppage import Stoppage, stop_plan


class _Dialog(Reading, forms.ModalFormMixin, views.HorizonTemplateView):
    template_name = "admin/preemption/dialog.html"
    body: str
    button: str
    failure: str

    def details(self, **kwargs: Any) -> Json:
        return {}

    def act(self, **kwargs: Any) -> str:
        """Return what to tell the user."""
        raise NotImplementedError

    def get_context_data(self, **kwargs: Any) -> Json:
        body = f"admin/preemption/_{self.body}.html"
        context = super().get_context_data(
            submit_url=self.request.get_full_path(), body=body, styles=page_styles()
        )
        try:
            return {**context, "button": self.button, **self.details(**kwargs)}
        except PreemptibleError as error:
            return {**context, "error": str(error)}

    def post(self, request: Any, **kwargs: Any) -> Any:
        try:
            messages.success(request, self.act(**kwargs))
        except PreemptibleError as error:
            messages.error(request, f"{self.failure}: {error}")
        except API_ERRORS as error:
            messages.error(request, f"Watcher did not confirm that: {describe(error)}")
        return shortcuts.redirect("horizon:admin:preemption:index")


class StartDialog(_Dialog):
    page_title = "Start this plan?"
    body, button, failure = "start", "Preempt These Servers", "The plan was not started"

    def details(self, **kwargs: Any) -> Json:
        self._refuse_if_paused()
        plan, unchecked = awaiting_approval(self.clients, kwargs["plan_id"]), None
        try:
            spared = plan.spared_now(self._reader_for(plan))
        except PreemptibleError as error:
            spared, unchecked = {}, str(error)
        going = [each for each in plan.unfinished if each.server_id not in spared]
        freed = sum(
            (Counter(each.inputs.resources or {}) for each in going if each.action), Counter[str]()
        )
        return {
            "victims": ProposedVictims(
                self.request, Victim.among(plan.unfinished, self.names, spared)
            ),
            "counts": Counter(each.displaces for each in going),
            "spared": len(spared),
            "freed": ", ".join(f"{amount} {name}" for name, amount in sorted(freed.items())),
            "unchecked": unchecked,
        }

    def act(self, **kwargs: Any) -> str:
        self._refuse_if_paused()
        start_approved(self.clients, kwargs["plan_id"])
        return "The plan has started."

    def _reader_for(self, plan: PlanView) -> LiveReader:
        """The ledger's is quicker, but leaves out a group's members outside the scope."""
        if any(each.inputs.group_id for each in plan.actions):
            return self.reader
        return reader_for_reports(self.clients, say=lambda _line: None)

    def _refuse_if_paused(self) -> None:
        if self.reader.records.pause():
            raise PreemptibleError(PAUSED)


class DeclineDialog(_Dialog):
    page_title = "Decline this plan?"
    body, button, failure = "decline", "Decline", "The plan was not declined"

    def details(self, **kwargs: Any) -> Json:
        plan = awaiting_approval(self.clients, kwargs["plan_id"])
        victims = Victim.among(plan.unfinished, self.names)
        return {"plan": plan, "victims": ProposedVictims(self.request, victims)}

    def act(self, **kwargs: Any) -> str:
        plan = awaiting_approval(self.clients, kwargs["plan_id"])
        cancel_plan(self.clients.watcher, plan.row["uuid"], even_running=True)
        return "The plan is declined."


class StopDialog(_Dialog):
    page_title = "Stop this plan?"
    body, button, failure = "stop", "Stop Plan", "The stop was not confirmed"

    def details(self, **kwargs: Any) -> Json:
        plan = running(self.clients, kwargs["plan_id"])
        victims = Victim.among(plan.actions, self.names)
        return {"plan": plan, "victims": StartedVictims(self.request, victims)}

    def act(self, **kwargs: Any) -> str:
        plan = running(self.clients, kwargs["plan_id"])
        return (
            f"The plan is stopped. {_saved(stop_plan(self.reader, REAL_CLOCK, plan.row['uuid']))}"
        )


class PauseDialog(_Dialog):
    page_title = "Pause all preemption?"
    body, button, failure = "pause", "Pause", "Check the pause"

    def details(self, **kwargs: Any) -> Json:
        return {"longest": longest_reason(self.request.user.username)}

    def act(self, **kwargs: Any) -> str:
        reason = self.request.POST.get("reason", "")
        stoppage = pause(self.reader, REAL_CLOCK, self.request.user.username, reason)
        if stoppage.is_new:
            return f"Preemption is paused. {_saved(stoppage)}"
        first = stoppage.pause.reasons[0].by
        return (
            f"{first} had paused preemption already. Your reason now stands too. {_saved(stoppage)}"
        )


class UnpauseDialog(_Dialog):
    page_title = "End the pause?"
    body, button, failure = "unpause", "Unpause", "The pause was not ended"

    @property
    def _version_seen(self) -> str:
        """That of the pause on the page from which the user came."""
        return str(self.request.GET.get("pause", ""))

    def details(self, **kwargs: Any) -> Json:
        if not (standing := self.reader.records.pause()):
            raise PreemptibleError("preemption is not paused")
        if standing.version != self._version_seen:
            raise PauseChanged(standing)
        return {"reasons": [(each, moment(each.since)) for each in standing.reasons]}

    def act(self, **kwargs: Any) -> str:
        ended = unpause(self.clients, self._version_seen)
        return "The pause has ended." if ended else "Preemption was not paused."


def _saved(stoppage: Stoppage) -> str:
    lost = ", ".join(r.inputs.resource_name or r.server_id for r in stoppage.past_saving)
    return f"Spared {counted(len(stoppage.spared), 'victim')}. Past saving: {lost or 'none'}."
