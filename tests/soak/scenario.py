"""The flavors and audits of the soak: what the operator has promised to the tenants."""

from dataclasses import dataclass

MIN_AGE = 15
EXCLUDED_TENANT = "bob"
HOST_OUT_OF_SCOPE = "gpu-1"
CPUS_PER_HOST = 8
INTERVAL = 5
REQUEST_FLAVOR = "soak.ondemand-4"
#: It has one host. All requests are the other tenant's, who is a guest there.
OWNER, GUEST = EXCLUDED_TENANT, "alice"
#: Each minute, the guest is promised room for that many servers of ``REQUEST_FLAVOR``.
RESERVED_COUNT, RESERVED_SECONDS, RESERVED_MARGIN = 2, 45, 5

# Short, so that an outage of seconds runs into every deadline.
_TIMEOUTS = {"api_timeout": 8, "delete_timeout": 40, "shelve_timeout": 40, "move_timeout": 15}
# One more at a time than Nova allows, so that moves wait in its queue.
OPTIONS = {"watcher": {"preemptible": {**_TIMEOUTS, "max_moves_per_host": 2}}}
GROUP_POLICIES = ("anti-affinity", "soft-anti-affinity", "soft-affinity")
#: What a fake host does with a server's moves. The hang outlasts the time-out and the abort.
HANG = {"migration_delay": 40}
MOVE_FATES = (*[{}] * 10, *[{"migration_delay": 4}] * 3, *[{"precheck_fails": True}] * 2, HANG)
# Long enough for a fault to strike in the middle of an operation.
HYPERVISOR_DELAYS = {"destroy_delay": 1, "snapshot_delay": 2, "migration_delay": 1}


@dataclass(frozen=True)
class Flavor:
    vcpus: int
    #: None for an on-demand flavor.
    policy: str | None = None
    notice: int = 0
    movable: bool = False


@dataclass(frozen=True)
class Slowness:
    tenants: int = 1
    faults: int = 1
    operator: int = 1


FLAVORS = {
    "soak.ondemand-1": Flavor(1),
    "soak.ondemand-2": Flavor(2),
    REQUEST_FLAVOR: Flavor(4),
    "soak.delete-1": Flavor(1, "delete"),
    "soak.delete-2": Flavor(2, "delete", notice=8),
    "soak.shelve-1": Flavor(1, "shelve", notice=8),
    "soak.shelve-2": Flavor(2, "shelve"),
    "soak.move-1": Flavor(1, "delete", movable=True),
    "soak.move-2": Flavor(2, "shelve", notice=8, movable=True),
}

#: The spot servers leave the headroom free, and the on-demand ones fill each host. The zone's audit
#: then needs three of the four spot servers, so whichever it picks, one is shelved, and one is
#: deleted after a notice.
LAST_ROUND_HOSTS = ("compute-1", "compute-2")
LAST_ROUND_SPOT = ("soak.shelve-2", "soak.delete-2")
LAST_ROUND_ON_DEMAND = ("soak.ondemand-2", "soak.ondemand-2")


def hosts_in_scope(settings):
    second_cell = ("qemu-1", "qemu-2") if settings.real else ("compute-3", "compute-4")
    return ("compute-1", "compute-2", *second_cell)


def owned_host(settings):
    return hosts_in_scope(settings)[-1]


def slowness(settings):
    """How much longer everybody waits between two moves.

    With Cinder, Neutron and QEMU on two cores, an eviction takes long enough for the operator to
    call off every one.
    """
    return Slowness(tenants=2, faults=2, operator=6) if settings.real else Slowness()


def headroom(settings):
    """The hosts, the resource class, and the least that the audits must leave free there."""
    return (
        (hosts_in_scope(settings), "VCPU", 0.30 * 32),
        (("compute-1", "compute-2", "pinned-1"), "MEMORY_MB", 0.55 * 49152),
    )


def create_flavors(cloud):
    for name, flavor in FLAVORS.items():
        terms = {
            "lifecycle:preemptable": "true",
            "lifecycle:preempt_policy": flavor.policy,
            "lifecycle:preempt_notice": str(flavor.notice),
            "lifecycle:preempt_migrate": str(flavor.movable),
        }
        size = flavor.vcpus
        cloud.create_flavor(name, size, 2048 * size, 20 * size, terms if flavor.policy else {})


def create_network(cloud):
    """One for all tenants, with addresses to spare for the ports that faults leak."""
    network = cloud.networks.add("network", "admin", name="soak", shared=True)["id"]
    cloud.networks.add_subnet(network, "10.0.0.0/16", "admin")
    return network


def create_reservation(cloud, watcher):
    return watcher.create_reservation(
        "soak",
        [{"host_aggregates": [{"name": "general"}]}],
        INTERVAL,
        flavor=REQUEST_FLAVOR,
        count=RESERVED_COUNT,
        starts="* * * * *",
        seconds=RESERVED_SECONDS,
        project=cloud.users[GUEST].project_id,
        options={"margin_seconds": RESERVED_MARGIN},
    )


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
