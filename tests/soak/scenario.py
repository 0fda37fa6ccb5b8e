"""The flavors and audits of the soak: what the operator has promised to the tenants."""

from dataclasses import dataclass

MIN_AGE = 15
EXCLUDED_TENANT = "bob"
HOSTS_IN_SCOPE = ("compute-1", "compute-2", "compute-3", "compute-4")
HOSTS = (*HOSTS_IN_SCOPE, "gpu-1")
CPUS_PER_HOST = 8
INTERVAL = 5

# Short, so that an outage of seconds runs into every deadline.
OPTIONS = {
    "watcher": {"preemptible": {"api_timeout": 8, "delete_timeout": 40, "shelve_timeout": 40}}
}
# Long enough for a fault to strike in the middle of an operation.
HYPERVISOR_DELAYS = {"destroy_delay": 1, "snapshot_delay": 2, "migration_delay": 1}


@dataclass(frozen=True)
class Flavor:
    vcpus: int
    #: None for an on-demand flavor.
    policy: str | None = None
    notice: int = 0


FLAVORS = {
    "soak.ondemand-1": Flavor(1),
    "soak.ondemand-2": Flavor(2),
    "soak.delete-1": Flavor(1, "delete"),
    "soak.delete-2": Flavor(2, "delete", notice=8),
    "soak.shelve-1": Flavor(1, "shelve", notice=8),
    "soak.shelve-2": Flavor(2, "shelve"),
}

#: The hosts, the resource class, and the least that the audits below must leave free there.
HEADROOM = (
    (HOSTS_IN_SCOPE, "VCPU", 0.30 * 32),
    (("compute-1", "compute-2", "pinned-1"), "MEMORY_MB", 0.55 * 49152),
)


def create_flavors(cloud):
    for name, flavor in FLAVORS.items():
        terms = {
            "lifecycle:preemptable": "true",
            "lifecycle:preempt_policy": flavor.policy,
            "lifecycle:preempt_notice": str(flavor.notice),
        }
        size = flavor.vcpus
        cloud.create_flavor(name, size, 2048 * size, 20 * size, terms if flavor.policy else {})


def create_audits(cloud, watcher):
    """Start two preemption audits that share zone-a and disagree on the order, and a resumption."""
    exclusion = {"exclude": [{"projects": [{"uuid": cloud.users[EXCLUDED_TENANT].project_id}]}]}
    general = [{"host_aggregates": [{"name": "general"}]}, exclusion]
    zone = [{"availability_zones": [{"name": "zone-a"}]}, exclusion]
    youngest_first = {"preemption_preference": "age:asc", "victim_selection": "fewest"}
    audits = (
        ("preemption", general, {"cpu_free_percentage": 30, "min_instance_age": MIN_AGE}),
        (
            "preemption",
            zone,
            {"ram_free_percentage": 55, "min_instance_age": MIN_AGE, **youngest_first},
        ),
        ("resumption", general, {"cpu_free_percentage": 30, "min_shelved_seconds": 5}),
    )
    return [
        watcher.create_audit(
            parameters,
            template=watcher.create_template(scope, strategy=f"workload_{kind}"),
            interval=INTERVAL,
            auto_trigger=True,
            force=True,
        )
        for kind, scope, parameters in audits
    ]
