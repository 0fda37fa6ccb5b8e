"""Run Tempest against a sandbox."""

import io
import subprocess
import tempfile
from pathlib import Path

import subunit
import testtools

from watcher_preemptible_sandbox import configuration, fixtures, processes, services


def run(cloud, regex):
    """Return the status of each test that matches, and the tracebacks of those that failed."""
    with tempfile.TemporaryDirectory() as directory:
        conf = Path(directory, "tempest.conf")
        configuration.write_options(conf, _options(cloud, directory))
        command = ["run", "--config-file", conf, "--serial", "--subunit", "--regex", regex]
        result = subprocess.run(
            [services.SCRIPTS / "tempest", *command],
            cwd=directory,
            env=processes.clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=3600,
        )
    tests = []
    collector = testtools.StreamToDict(tests.append)
    collector.startTestRun()
    subunit.ByteStreamToStreamResult(io.BytesIO(result.stdout), "stdout").run(collector)
    collector.stopTestRun()
    tracebacks = [
        f"{test['id']}\n{detail.as_text()}"
        for test in tests
        for name, detail in test["details"].items()
        if name.startswith("traceback")
    ]
    statuses = {test["id"].partition("[")[0]: test["status"] for test in tests}
    return statuses, "\n".join([*tracebacks, result.stderr.decode(errors="replace")])


def _options(cloud, directory):
    settings = cloud.settings
    return {
        "DEFAULT": {"log_dir": directory, "log_file": "tempest.log"},
        "oslo_concurrency": {"lock_path": directory},
        "auth": {
            "admin_username": "admin",
            "admin_password": settings.password,
            "admin_project_name": "admin",
            "admin_domain_name": "Default",
        },
        "identity": {"uri_v3": f"{settings.url('keystone')}/v3", "region": configuration.REGION},
        "compute": {
            "image_ref": fixtures.IMAGE_ID,
            "flavor_ref": cloud.flavor_id("ondemand.small"),
            "max_microversion": "latest",
        },
        "optimize": {
            "datasource": "",
            "max_microversion": "latest",
            "resource_check_interval": 0.3,
            "resource_timeout": 120,
        },
        "service_available": {
            **dict.fromkeys(("cinder", "horizon", "neutron", "swift"), False),
            "watcher_preemptible": True,
        },
    }
