"""The ``[preemptible]`` section of nova.conf."""

from typing import Any

from keystoneauth1 import loading
from oslo_config import cfg

from watcher_preemptible.model.terms import TERM_NAMES
from watcher_preemptible.policy import schema
from watcher_preemptible.records.requests import LONGEST_WAIT

GROUP = "preemptible"

# Each may have protected somebody, so none is passed over in silence.
REMOVED = (
    *TERM_NAMES,
    "audit_template",
    *(f"{word}_free_percentage" for word in ("cpu", "ram", "disk", "resource")),
)

OPTIONS = [
    cfg.BoolOpt(
        "enabled",
        default=True,
        help="Whether spot servers are preempted for an on-demand request that finds no host.",
    ),
    cfg.IntOpt(
        "time_limit",
        default=300,
        min=1,
        max=LONGEST_WAIT,
        help="Seconds that a request may wait for room, on top of its victims' notice. Must be "
        "less than [DEFAULT] long_rpc_timeout, which bounds the two together.",
    ),
    cfg.IntOpt(
        "max_attempts",
        default=3,
        min=1,
        help="Maximum number of action plans that may preempt servers for one request.",
    ),
    cfg.IntOpt(
        "max_waiting",
        default=32,
        min=1,
        help="Maximum number of requests that wait for room on this scheduler, over all its "
        "workers. A further request fails at once. Never more than half of [DEFAULT] "
        "executor_thread_pool_size may wait.",
    ),
    cfg.StrOpt(
        "victim_selection",
        default="fewest",
        help=schema.PREEMPTION["properties"]["victim_selection"]["description"],
    ),
    cfg.BoolOpt(
        "wait_for_spare",
        default=False,
        help="Whether a migration or evacuation that only a spare host could take waits, "
        "within time_limit, for one to be released.",
    ),
    cfg.FloatOpt(
        "cpu_used_ratio",
        default=1.0,
        min=0.001,
        help="CPU time that CpuUsageFilter allows for each core, on hosts whose aggregates set "
        "no cpu_used_ratio.",
    ),
]


def register(conf: cfg.ConfigOpts) -> Any:
    """Return the section."""
    conf.register_opts([*OPTIONS, *map(cfg.StrOpt, REMOVED)], group=GROUP)
    loading.register_auth_conf_options(conf, GROUP)
    loading.register_session_conf_options(conf, GROUP)
    return conf[GROUP]


def removed_but_written(section: Any) -> list[str]:
    """Return the options that pools have replaced, and that still have a value."""
    return [name for name in REMOVED if section[name]]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    credentials = [*loading.get_auth_common_conf_options(), *loading.get_session_conf_options()]
    return [(GROUP, [*OPTIONS, *credentials])]
