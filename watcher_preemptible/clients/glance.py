"""Glance. Calls raise keystoneauth's errors, unless they say otherwise."""

import json
from typing import TypedDict, cast

from watcher_preemptible.clients.auxiliary import AuxiliaryApi

# A snapshot's size is not known beforehand, and Glance lets the last one exceed the limit.
_SNAPSHOT_NEEDS = {"image_count_total": 1, "image_size_total": 0}


class Image(TypedDict, total=False):
    updated_at: str
    visibility: str
    os_shutdown_timeout: str


class GlanceApi(AuxiliaryApi):
    NAME, VERSION = "Glance", "v2"

    def takes_a_snapshot(self) -> bool:
        """Whether our own project's quota has room for one. Raises ``CloudUnreadable``."""
        if not (quotas := self._get("/info/usage").get("usage")):
            self._get("/images", limit=1)  # Without quotas, it answered without its database.
            return True
        return not any(
            0 <= quotas[name]["limit"] < quotas[name]["usage"] + amount
            for name, amount in _SNAPSHOT_NEEDS.items()
        )

    def image(self, image_id: str) -> Image:
        return cast(Image, self._call("GET", f"/images/{image_id}"))

    def hand_over_snapshots(self, server_id: str, project_id: str) -> None:
        """Give the snapshots that preemption took of a server to its project."""
        ours = self._endpoint and self._endpoint.get_project_id()
        query = {"instance_uuid": server_id, "owner": ours}
        for image in self._call("GET", "/images", params=query)["images"]:
            if image["name"].endswith("-shelved") and image["owner"] != project_id:
                self._call(
                    "PATCH",
                    f"/images/{image['id']}",
                    data=json.dumps([{"op": "replace", "path": "/owner", "value": project_id}]),
                    headers={"Content-Type": "application/openstack-images-v2.1-json-patch"},
                )
