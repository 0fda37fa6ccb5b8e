"""The dialog in which a tenant says which of their servers they would rather lose."""

from typing import Any

from django.urls import reverse_lazy
from horizon import exceptions, forms, messages
from openstack_dashboard.api import nova

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.model.rank import RANK_KEY, rank_in

_PANEL = reverse_lazy("horizon:project:spot:index")


class RankForm(forms.SelfHandlingForm):
    rank = forms.CharField(label="Rank", max_length=20)

    def clean_rank(self) -> str:
        rank: str = self.cleaned_data["rank"]
        if rank_in({RANK_KEY: rank}) is None:
            raise forms.ValidationError("Give a number, such as 10 or -1.")
        return rank

    def handle(self, request: Any, data: Json) -> bool:
        try:
            nova.server_metadata_update(request, self.initial["id"], {RANK_KEY: data["rank"]})
        except Exception:
            exceptions.handle(request, "The rank was not set.", redirect=str(_PANEL))
        messages.success(request, f"The rank is now {data['rank']}. The list shows it shortly.")
        return True


class RankView(forms.ModalFormView):
    form_class = RankForm
    template_name = "project/spot/rank.html"
    page_title = submit_label = "Set Rank"
    success_url = _PANEL

    def get_initial(self) -> Json:
        try:
            server = nova.server_get(self.request, str(self.kwargs["server_id"]))
        except Exception:
            exceptions.handle(self.request, "The server cannot be read.", redirect=str(_PANEL))
        return {"id": server.id, "name": server.name, "rank": server.metadata.get(RANK_KEY, "0")}

    def get_context_data(self, **kwargs: Any) -> Json:
        return {**super().get_context_data(**kwargs), "submit_url": self.request.path}
