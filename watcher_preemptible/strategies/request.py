"""The ``workload_request`` strategy."""

from watcher_preemptible.policy import schema
from watcher_preemptible.records.audits import REQUEST_STRATEGY
from watcher_preemptible.strategies.preemption import WorkloadPreemption


class WorkloadRequest(WorkloadPreemption):
    """Makes room for a boot, or drains hosts, on the terms of each host's pool.

    The scheduler and ``openstack preemptible drain`` create its audits. Do not create any yourself.
    """

    NAME = REQUEST_STRATEGY
    DISPLAY_NAME = "Workload Request (internal)"
    SCHEMA = schema.REQUEST
