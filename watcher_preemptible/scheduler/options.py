"""The ``[preemptible]`` section of nova.conf."""

from fractions import Fraction
from typing import Any

from keystoneauth1 import loading
from oslo_config import cfg, types

from watcher_preemptible.policy import schema, validation
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.requests import LONGEST_WAIT

GROUP = "preemptible"
_PERCENTAGE: Any = types.Float(min=0, max=100)

_WAITING = [
    cfg.BoolOpt(
        "enabled",
        default=True,
        help="Whether an on-demand request that finds no host asks Watcher for room.",
    ),
    cfg.IntOpt(
        "time_limit",
        default=300,
        min=1,
        max=LONGEST_WAIT,
        help="Seconds that a request may wait for room. Must be less than "
        "[DEFAULT] long_rpc_timeout.",
    ),
    cfg.IntOpt(
        "max_attempts",
        default=3,
        min=1,
        help="Most plans that may preempt for one request, and most audits that may fail for it.",
    ),
    cfg.IntOpt(
        "max_waiting",
        default=32,
        min=1,
        help="Most requests that wait at once, on all schedulers together; one more fails at "
        "once. Never more than half of [DEFAULT] executor_thread_pool_size may wait.",
    ),
    cfg.StrOpt(
        "audit_template",
        help="Name or id of an audit template whose scope and exclusions bind boots too. "
        "Its parameters are not used.",
    ),
    cfg.BoolOpt(
        "wait_for_spare",
        default=False,
        help="Whether a migration or evacuation that only a spare host could take waits, "
        "within time_limit, for one to be released.",
    ),
]


def _conduct_option(name: str) -> cfg.Opt:
    rule = schema.PREEMPTION["properties"][name]
    default = "fewest" if name == "victim_selection" else rule.get("default")
    if isinstance(default, bool):
        return cfg.BoolOpt(name, default=default, help=rule["description"])
    kind = cfg.IntOpt if rule["type"] == "integer" else cfg.StrOpt
    return kind(name, default=default, help=rule["description"])


_HEADROOM = [
    *(
        cfg.Opt(
            f"{word}_free_percentage",
            type=_PERCENTAGE,
            help=f"Share of {what} that PreemptibleHeadroomFilter keeps from spot servers.",
        )
        for word, what in (("cpu", "VCPU"), ("ram", "MEMORY_MB"), ("disk", "DISK_GB"))
    ),
    cfg.Opt(
        "resource_free_percentage",
        type=types.Dict(_PERCENTAGE),
        help="The same for any resource class, such as PGPU:25,VGPU:10.",
    ),
]

OPTIONS = [
    *_WAITING,
    *map(_conduct_option, schema.CONDUCT_NAMES),
    *_HEADROOM,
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
    conf.register_opts(OPTIONS, group=GROUP)
    loading.register_auth_conf_options(conf, GROUP)
    loading.register_session_conf_options(conf, GROUP)
    return conf[GROUP]


def conduct(section: Any) -> dict[str, Any]:
    """Return the strategy's parameters that are set, or raise ``InvalidParameters``."""
    values = {name: section[name] for name in schema.CONDUCT_NAMES if section[name] is not None}
    Parameters.parse({**values, "request_resources": {"VCPU": 1}})
    return values


def written(conf: cfg.ConfigOpts) -> frozenset[str]:
    """Return the names of the strategy's parameters that the operator has set."""
    section, unset = conf[GROUP], (cfg.Locations.opt_default, cfg.Locations.set_default)
    return frozenset(
        name
        for name in schema.CONDUCT_NAMES
        if section[name] is not None
        if (where := conf.get_location(name, GROUP)) and where.location not in unset
    )


def headroom(section: Any) -> dict[str, Fraction]:
    """Return the share to keep free of each class, or raise ``InvalidParameters``."""
    return validation.percentages({o.name: section[o.name] for o in _HEADROOM if section[o.name]})


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    credentials = [*loading.get_auth_common_conf_options(), *loading.get_session_conf_options()]
    return [(GROUP, [*OPTIONS, *credentials])]
