"""Tells which hosts keep their disks on one store, such as Ceph or NFS.

Each of those reports the whole store as its own ``DISK_GB``, and nothing says so. Equal totals
alone prove nothing, since identical local disks have them too. But a hypervisor also reports what
is really available, and on a shared store that shows the other hosts' data.
"""

from collections.abc import Mapping
from itertools import pairwise

from watcher_preemptible.clients.calls import Json

# A local disk holds up to this much that is no server's: the system, images, and reserved blocks.
_OVERHEAD_GB, _OVERHEAD_SHARE = 100, 0.1
# The total of a Ceph pool drifts, and each host reports it at another moment.
_SAME_TOTAL = 0.98


def hosts_sharing_a_store(hypervisors: Mapping[str, Json]) -> set[str]:
    """Return the hosts that hold much foreign data, and have the total of another such host."""
    suspects = sorted(
        (each["local_gb"], host) for host, each in hypervisors.items() if _holds_foreign_data(each)
    )
    return {
        host
        for (smaller, one), (larger, other) in pairwise(suspects)
        if smaller >= _SAME_TOTAL * larger
        for host in (one, other)
    }


def _holds_foreign_data(hypervisor: Json) -> bool:
    if not (available := hypervisor.get("disk_available_least")):  # Its driver does not measure it.
        return False
    total = hypervisor["local_gb"]
    foreign = total - available - hypervisor["local_gb_used"]
    return bool(foreign > _OVERHEAD_GB + _OVERHEAD_SHARE * total)
