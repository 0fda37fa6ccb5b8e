"""CloudKitty's real API, behind the sandbox's Keystone, as a fixture. Run, it is that process."""

import importlib.util
import socket
import subprocess
import sys
from pathlib import Path

import fixtures

from watcher_preemptible_sandbox import configuration
from watcher_preemptible_sandbox.client import Api
from watcher_preemptible_sandbox.processes import clean_environment
from watcher_preemptible_sandbox.settings import LOOPBACK
from watcher_preemptible_sandbox.waiting import wait_for

INSTALLED = importlib.util.find_spec("cloudkitty") is not None


class CloudKitty(fixtures.Fixture):
    def __init__(self, cloud):
        self._cloud = cloud

    def _setUp(self):
        settings, admin = self._cloud.settings, self._cloud.admin
        directory = Path(self.useFixture(fixtures.TempDir()).path)
        options = {
            "DEFAULT": {"transport_url": "fake:/", "use_stderr": True},
            "database": {"connection": f"sqlite:///{directory}/db", "sqlite_synchronous": False},
            "keystone_authtoken": {
                **configuration.service_account(settings, "watcher"),
                "www_authenticate_uri": settings.url("keystone"),
            },
            "oslo_concurrency": {"lock_path": directory},
            "storage": {"backend": "sqlalchemy", "version": 1},
        }
        configuration.write_options(directory / "conf", options)
        self._log = directory / "log"
        with socket.create_server((LOOPBACK, 0)) as listener, self._log.open("w") as log:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            self.process = subprocess.Popen(
                [sys.executable, __file__, directory / "conf", str(listener.fileno())],
                env=clean_environment(),
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            )
        self.addCleanup(self.stop)
        self._api = Api(admin.session, f"{url}/v1/rating/module_config/hashmap")
        self._ids = {}

        service = admin.keystone.post("/services", {"service": {"type": "rating"}})["service"]
        self.addCleanup(admin.keystone.delete, f"/services/{service['id']}")
        endpoint = {"service_id": service["id"], "region_id": configuration.REGION, "url": url}
        admin.keystone.post("/endpoints", {"endpoint": {**endpoint, "interface": "public"}})

    def wait_until_up(self):
        wait_for(lambda: self.process.poll() is not None or "Ready" in self._log.read_text())
        if self.process.poll() is not None:
            raise AssertionError(self._log.read_text())

    def stop(self):
        self.process.kill()
        self.process.wait()

    def map(self, service, cost, field=None, kind="flat", **more):
        """Add a mapping, and its service and field if they are new."""
        parent = {"service_id": self._id("service", name=service)}
        if field:
            parent = {"field_id": self._id("field", name=field, **parent)}
        self._api.post("/mappings", {"type": kind, "cost": str(cost), **parent, **more})

    def group(self, name):
        return self._id("group", name=name)

    def _id(self, kind, **body):
        key = (kind, *body.values())
        if key not in self._ids:
            self._ids[key] = self._api.post(f"/{kind}s", body)[f"{kind}_id"]
        return self._ids[key]


def serve(config_file, descriptor):
    import waitress
    from cloudkitty import db, service
    from cloudkitty.api import app, middleware
    from cloudkitty.db.sqlalchemy import models
    from cloudkitty.rating.hash.db.sqlalchemy import models as hashmap_models

    service.prepare_service(["cloudkitty"], [config_file])
    with db.session_for_write() as session:  # The hashmap's migrations fail on SQLite.
        for each in (models, hashmap_models):
            each.Base.metadata.create_all(session.connection())
    application = middleware.AuthTokenMiddleware(app.setup_app(), {}, ["/", "/v1"])
    print("Ready", flush=True)
    waitress.serve(application, sockets=[socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    serve(*sys.argv[1:])
