"""Cinder. Calls raise ``CloudUnreadable``."""

from watcher_preemptible.clients.auxiliary import AuxiliaryApi

_SHOWS_CLUSTERS = {"OpenStack-API-Version": "volume 3.7"}


class CinderApi(AuxiliaryApi):
    NAME, VERSION = "Cinder", "v3"

    def stranded_volumes(self) -> set[str]:
        """Return the attached volumes that cannot be detached, since their backend is down."""
        found = self._get("/os-services", _SHOWS_CLUSTERS, binary="cinder-volume")
        services = found.get("services", ())
        clusters_up = {each["cluster"] for each in services if each["state"] == "up"} - {None}
        down = [
            s["host"] for s in services if s["state"] != "up" and s["cluster"] not in clusters_up
        ]
        return {volume for backend in down for volume in self._attached_on(backend)}

    def quota_left(self, project_id: str) -> dict[str, int]:
        """Return what is left of each quota that has a limit."""
        quotas = self._get(f"/os-quota-sets/{project_id}", usage="true").get("quota_set", {})
        return {
            name: each["limit"] - each["in_use"] - each["reserved"]
            for name, each in quotas.items()
            if isinstance(each, dict) and each["limit"] >= 0
        }

    def _attached_on(self, backend: str) -> list[str]:
        ids: list[str] = []
        while True:
            marker = ids[-1] if ids else None
            page = self._get(
                "/volumes", all_tenants=1, host=backend, status="in-use", marker=marker
            )
            ids += [each["id"] for each in page["volumes"]]
            if not (page["volumes"] and page.get("volumes_links")):
                return ids
