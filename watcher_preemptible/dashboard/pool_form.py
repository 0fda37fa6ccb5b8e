"""The form for a new pool. It writes an audit file's entry, and treats that as the command does."""

import hashlib
import io
from typing import Any

from django.urls import reverse
from horizon import forms, messages
from ruamel.yaml import YAML

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.documents import Mistake
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.dashboard.reading import clients_of
from watcher_preemptible.dashboard.shared.page import page_styles
from watcher_preemptible.ops.audit_file.apply import apply
from watcher_preemptible.ops.audit_file.entries import load_entries, load_parameters
from watcher_preemptible.ops.audit_file.proposal import propose

#: The field that gives each key of the entry.
_FIELDS = {
    ("name",): "name",
    ("mode",): "mode",
    ("interval",): "interval",
    ("scope", "zones"): "zones",
    ("scope", "aggregates"): "aggregates",
    ("scope", "exclude", "hosts"): "excluded_hosts",
    ("scope", "exclude", "projects"): "excluded_projects",
    ("parameters",): "parameters",
    ("resume",): "resume",
}
_MODES = (("watch", "Watch: only propose plans"), ("act", "Act: preempt without asking"))


class _NamesField(forms.CharField):
    def __init__(self, label: str) -> None:
        super().__init__(label=label, required=False, help_text="Names, with commas between them.")

    def clean(self, value: Any) -> list[str]:
        return [name for each in super().clean(value).split(",") if (name := each.strip())]


class PoolForm(forms.SelfHandlingForm):
    name = forms.CharField(label="Name")
    mode = forms.ChoiceField(label="Mode", choices=_MODES)
    interval = forms.CharField(label="Time between cycles", initial="60s")
    zones = _NamesField("Availability zones")
    aggregates = _NamesField("Aggregates")
    excluded_hosts = _NamesField("Excluded hosts")
    excluded_projects = _NamesField("Excluded projects")
    parameters = forms.CharField(
        label="Parameters, in YAML",
        initial="cpu_free_percentage: 20\nnotice_seconds: 120\n",
        max_length=20_000,
        strip=False,
        widget=forms.Textarea(attrs={"rows": 5}),
    )
    resume = forms.BooleanField(label="Resume shelved servers when there is room", required=False)

    #: What the user is to read before the pool is created.
    preview: Json | None = None

    def clean_parameters(self) -> Any:
        try:
            return load_parameters(self.cleaned_data["parameters"])
        except PreemptibleError as error:
            raise forms.ValidationError(str(error).removeprefix("parameters: ")) from None

    def handle(self, request: Any, data: Json) -> bool:
        """Show the preview, or create the pool if this very preview has been shown."""
        clients, text = clients_of(request), _audit_file(data)
        try:
            changes, preview = propose(clients, load_entries("the pool", text), only_add=True)
            findings = preview.findings()
            # The cloud may have changed since the preview, and now have more to lose.
            warnings = [each.words for each in findings if each.needs_consent]
            digest = hashlib.sha256(repr((text, warnings)).encode()).hexdigest()
            if request.POST.get("previewed") != digest:
                self.preview = {"changes": changes, "findings": findings}
                self.preview |= {"file": text, "digest": digest}
                return False
            apply(clients.watcher, changes, preview.overlapping())
        except Mistake as mistake:
            self.add_error(_field_of(mistake), _problem_of(mistake))
            return False
        except PreemptibleError as error:
            self.add_error(None, str(error))
            return False
        messages.success(request, f"The pool {data['name']} is created.")
        return True


def _audit_file(data: Json) -> str:
    """Return an audit file whose one entry has the form's values."""
    entry: Json = {}
    for (*parents, key), field in _FIELDS.items():
        if data[field] or field == "parameters":
            within = entry
            for parent in parents:
                within = within.setdefault(parent, {})
            within[key] = data[field]
    text = io.StringIO()
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.dump({"audits": [entry]}, text)
    return text.getvalue()


def _field_of(mistake: Mistake) -> str | None:
    within_entry = mistake.keys[2:]  # After ``audits`` and the entry's index.
    return next((f for keys, f in _FIELDS.items() if within_entry[: len(keys)] == keys), None)


def _problem_of(mistake: Mistake) -> str:
    """Return it with the name of the parameter, if it is about one."""
    parameter = mistake.keys[3:] if _field_of(mistake) == "parameters" else ()
    return ": ".join(map(str, (*parameter, mistake.problem)))


class PoolView(forms.ModalFormView):
    form_class = PoolForm
    template_name = "admin/preemption/pool.html"
    page_title = "Create Pool"

    def get_success_url(self) -> str:
        return f"{reverse('horizon:admin:preemption:index')}?tab=preemption__pools"

    get_cancel_url = get_success_url

    def get_context_data(self, **kwargs: Any) -> Json:
        context: Json = super().get_context_data(styles=page_styles(), **kwargs)
        return {**context, "submit_url": self.request.path}
