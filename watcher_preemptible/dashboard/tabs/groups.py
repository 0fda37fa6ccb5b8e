"""The server groups whose spot members go together, or are kept apart."""

from collections import defaultdict
from typing import Any

from django.utils.html import format_html_join

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.dashboard.reading import Reading
from watcher_preemptible.dashboard.shared.markup import link
from watcher_preemptible.dashboard.shared.page import Tab
from watcher_preemptible.dashboard.tables import GroupTable
from watcher_preemptible.dashboard.victims import project_link
from watcher_preemptible.model.flavor import TOGETHER
from watcher_preemptible.tenants.client import TenantApi
from watcher_preemptible.tenants.wording import group_name


class GroupsTab(Reading, Tab):
    name, slug = "Groups", "groups"
    filter_hint = "Group, project or member"

    def content(self) -> Any:
        servers = TenantApi(self.clients).listing("servers", all_projects=True)
        self.as_of, self.warning = servers.as_of, servers.warning
        groups = defaultdict(list)
        for each in sorted(servers.items, key=lambda server: server["name"]):
            if each["group"]:
                groups[each["group"]["id"], each["project_id"], each["terms"]["group"]].append(each)
        rows = sorted(map(self._row, groups.values()), key=lambda row: row["group"])
        return GroupTable(self.request, rows).render()

    def _row(self, members: list[Json]) -> Json:
        first = members[0]
        group_id, project_id = first["group"]["id"], first["project_id"]
        is_together = first["terms"]["group"] == TOGETHER
        links = ((link(each["name"], "admin:instances:detail", each["id"]),) for each in members)
        words = [group_name(first), group_id, project_id, self.names.project(project_id)]
        return {
            "group": f"{group_name(first)} ({group_id[:8]})",
            "project": project_link(project_id, self.names),
            "rule": "they go together" if is_together else "one goes at a time, if that is enough",
            "members": format_html_join(", ", "{}", links),
            "words": words + [each[key] for each in members for key in ("name", "id")],
        }
