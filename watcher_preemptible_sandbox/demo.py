"""Fill the sandbox, and have Watcher make room in it, showing each command."""

import secrets
import shlex
from collections.abc import Callable

from watcher_preemptible_sandbox import layout, ledger
from watcher_preemptible_sandbox.audits import GOAL, STRATEGY, Audits
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.settings import Settings
from watcher_preemptible_sandbox.waiting import wait_for

_TAG = "sandbox-demo"
_TARGET = 20
#: Its spot server is too young to be chosen for the headroom, and old enough to be preempted.
_FULL_HOST = "compute-3"
#: Name, flavor, host, owner and age in hours.
_SERVERS = (
    ("web", "ondemand.large", "compute-1", "alice", 90),
    ("render-1", "spot.large", "compute-1", "bob", 30),
    ("database", "ondemand.large", "compute-2", "alice", 80),
    ("notebook", "spot.shelve", "compute-2", "alice", 20),
    ("build-1", "spot.medium", "compute-2", "bob", 26),
    ("mail", "ondemand.large", "compute-3", "bob", 70),
    ("render-2", "spot.large", "compute-3", "bob", 3),
    ("wiki", "ondemand.large", "compute-4", "bob", 60),
    ("build-2", "spot.large", "compute-4", "alice", 0),
    ("training", "ondemand.large", "gpu-1", "alice", 50),
    ("inference", "ondemand.large", "gpu-1", "bob", 40),
)
_AUDIT_FILE = """\
audits:
  - name: demo
    mode: act
    interval: 10m
    parameters: {cpu_free_percentage: 0, min_instance_age: 1h}
"""
_FLAVORS = {flavor.name: flavor for flavor in layout.FLAVORS}
_CLASSES = {"VCPU": "vCPUs", "MEMORY_MB": "MB of memory", "DISK_GB": "GB of disk"}
WHAT_NEXT = """\
Next, as the operator: who went and why, on which terms, and what could be reclaimed.
  openstack preemptible history
  openstack preemptible policy show --host compute-1
  openstack preemptible capacity --by zone
Or as a tenant: your terms and chances, until when each server is safe, and what went.
  openstack --os-cloud alice preemptible flavor list
  openstack --os-cloud alice preemptible server list
  openstack --os-cloud alice preemptible history
Then follow doc/source/rollout.rst."""


def run(settings: Settings, say: Callable[[str], None]) -> None:
    cloud = SandboxDriver(settings)
    watcher = Audits(cloud.admin.watcher)

    def show(command: str | list[str], *columns: str) -> None:
        words = command.split() if isinstance(command, str) else command
        arguments = [*words, *(word for name in columns for word in ("-c", name))]
        say(f"\n$ openstack {shlex.join(arguments)}")
        say(cloud.openstack(*arguments).stdout.rstrip())

    def show_servers() -> None:
        show("server list --all-projects", "Name", "Status", "Flavor")

    say("\nA pool sets the terms on its hosts. This one has them all.")
    (audit_file := settings.directory / "etc" / "audits.yaml").write_text(_AUDIT_FILE)
    say(f"\n$ cat {audit_file}\n{_AUDIT_FILE.rstrip()}")
    show(["preemptible", "audit", "apply", "--yes", str(audit_file)])

    say("\nFilling the cloud with spot and on-demand servers")
    _fill(cloud)
    show_servers()
    before = cloud.free()
    say(f"\nFree now: {_describe(before)}. Asking Watcher to keep {_TARGET}% of the vCPUs free.")

    name = f"demo-{secrets.token_hex(2)}"
    show(
        f"optimize audit create --name {name} --goal {GOAL} --strategy {STRATEGY} "
        f"-p cpu_free_percentage={_TARGET}",
        *("UUID", "State"),
    )
    audit = watcher.wait_for_audit(name)
    plans = watcher.plans(audit["uuid"])
    if not plans or plans[0]["state"] != "RECOMMENDED":
        reason = audit["status_message"] or f"see the logs in {settings.directory / 'logs'}"
        raise SandboxError(f"Audit {name} recommended nothing: {reason}")
    plan_id = plans[0]["uuid"]
    show(f"optimize actionplan list --audit {audit['uuid']}", "UUID", "State")
    show(f"preemptible plan --audit {audit['uuid']}")
    show(f"optimize actionplan start {plan_id}", "State")
    state = watcher.wait_for_plan(plan_id)["state"]
    show(f"optimize action list --action-plan {plan_id}", "Action", "State")
    if state != "SUCCEEDED":
        raise SandboxError(f"Action plan {plan_id} ended as {state}")
    show_servers()
    say(f"\nFree before: {_describe(before)}\nFree after:  {_describe(cloud.free())}")

    say(f"\nIn a pool, a boot makes its own room. {_FULL_HOST} is full, so it asks for some.")
    show(
        f"--os-compute-api-version 2.74 server create --flavor ondemand.large --host {_FULL_HOST} "
        f"--image {layout.IMAGE} --no-network --tag {_TAG} --wait urgent",
        *("name", "status"),
    )
    show_servers()
    ledger.catch_up(cloud.admin)  # So that a tenant's next command shows all of this.
    say("")


def _fill(cloud: SandboxDriver) -> None:
    """Replace the servers of an earlier demo, and leave out any that no longer fit."""
    earlier = [server["id"] for server in cloud.servers().values() if _TAG in server["tags"]]
    for server_id in earlier:
        cloud.act(server_id, "forceDelete")
    wait_for(lambda: not any(map(cloud.allocations, earlier)), "an earlier demo's servers to go")
    room = {host: cloud.free(host).get("VCPU", 0) for host in cloud.settings.hosts}
    ages = {}
    for name, flavor, host, owner, hours in _SERVERS:
        if room[host] >= _FLAVORS[flavor].vcpus:
            room[host] -= _FLAVORS[flavor].vcpus
            ages[cloud.boot(flavor, host, name=name, user=owner, tags=[_TAG], wait=False)] = hours
    for server_id, hours in ages.items():
        cloud.wait_for_status(server_id, "ACTIVE")
        cloud.backdate(server_id, hours * 3600)


def _describe(free: dict[str, int]) -> str:
    return ", ".join(f"{free[name]} {unit}" for name, unit in _CLASSES.items())
