"""Sets our service's limits in Keystone for one test."""

import time
from importlib import metadata

import fixtures

# That of the filters, which import Nova, whose options cannot share a process with Watcher's.
FRESH_SECONDS = 5


class KeystoneLimits(fixtures.Fixture):
    def __init__(self, cloud):
        self._cloud, self._keystone = cloud, cloud.admin.keystone

    def _setUp(self):
        (service,) = self._keystone.get("/services", type="preemptible")["services"]
        self._ours = {"service_id": service["id"]}
        self.addCleanup(self._remove_all)
        # Keystone 28 shows other projects' limits only to an account with a role on the system.
        (reader,) = self._keystone.get("/roles", name="reader")["roles"]
        (nova,) = self._keystone.get("/users", name="nova")["users"]
        if int(metadata.version("keystone").split(".")[0]) < 30:
            self._keystone.put(f"/system/users/{nova['id']}/roles/{reader['id']}")

    def set(self, user, limits):
        """Limit only that user's project."""
        project = {"project_id": self._cloud.users[user].project_id}
        for name, limit in limits.items():
            named = {**self._ours, "resource_name": name}
            default, own = {**named, "default_limit": -1}, {**named, "resource_limit": limit}
            self._keystone.post("/registered_limits", {"registered_limits": [default]})
            self._keystone.post("/limits", {"limits": [{**own, **project}]})
        self.take_hold()

    def take_hold(self):
        """Outlast what the schedulers have read. They read again only for their next request."""
        time.sleep(FRESH_SECONDS)

    def _remove_all(self):
        self._cloud.databases.run("keystone", "DELETE FROM `limit`", "DELETE FROM registered_limit")
