"""A page of tabs. Each tab has its own address, and can keep itself up to date."""

import time
from collections.abc import Mapping
from typing import Any

from django.template import engines
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from horizon import tabs, views
from horizon.utils.http import is_ajax

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.dashboard.shared.markup import alert, moment, shared_template


class Tab(tabs.Tab):
    preload = False
    #: What its filter searches. Without that, it has none.
    filter_hint = ""
    #: The days that it can look back, the default first. It needs a filter for that.
    periods: Mapping[int, str] = {}
    refreshes = False
    #: The time of the facts that it shows, if they are older than the request.
    as_of: float | None = None
    #: Shown above its content, if that may be incomplete.
    warning: str | None = None

    def content(self) -> Any:
        """Return its markup. Raises :class:`PreemptibleError`."""
        raise NotImplementedError

    def failure(self, error: PreemptibleError) -> str:
        """Return what to say in place of its content."""
        return f"This cannot be shown: {error}"

    @property
    def days(self) -> int:
        asked = self.request.GET.get("days")
        return next((n for n in self.periods if str(n) == asked), next(iter(self.periods), 0))

    def render(self) -> Any:
        if not self.load:
            return ""
        began = time.time()
        try:
            content, as_of = self.content(), self.as_of or began
        except PreemptibleError as error:
            content, as_of = alert(self.failure(error)), None
        context = {
            "tab": self,
            "filter": self.request.GET.get("q", ""),
            "content": content,
            "as_of": as_of and {"seconds": f"{as_of:.0f}", "text": moment(as_of)},
        }
        return shared_template("tab.html").render(context)


# A page from the browser's cache would tell its countdowns a time that is long past.
@method_decorator(never_cache, name="dispatch")
class TabbedPage(views.HorizonTemplateView):
    """To a refresh it answers with its own part of the page, without Horizon's menus."""

    def get_context_data(self, **kwargs: Any) -> Json:
        context: Json = super().get_context_data(**kwargs)
        context["server_time"] = f"{time.time():.3f}"
        if is_ajax(self.request):
            context["frame"] = engines["django"].from_string("{% block main %}{% endblock %}")
        else:
            context["assets"] = page_styles() + shared_template("script.html").render()
        return context


def page_styles() -> Any:
    """They are inline, as the script is, so Horizon has no static files to collect."""
    return shared_template("styles.html").render()
