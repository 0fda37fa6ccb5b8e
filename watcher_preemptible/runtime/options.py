"""The ``[preemptible]`` section of watcher.conf."""

from oslo_config import cfg

from watcher_preemptible.clients import DEFAULT_RETRIES, DEFAULT_TIMEOUT
from watcher_preemptible.engine.cloud import DEFAULT_DELETE_TIMEOUT, DEFAULT_SHELVE_TIMEOUT

GROUP = "preemptible"
OPTIONS = [
    cfg.IntOpt(
        "delete_timeout",
        default=DEFAULT_DELETE_TIMEOUT,
        min=1,
        help="Seconds that a deletion may take. Until then the server counts as leaving; "
        "after that its action fails and it counts as stuck.",
    ),
    cfg.IntOpt(
        "shelve_timeout",
        default=DEFAULT_SHELVE_TIMEOUT,
        min=1,
        help="The same for shelving, which uploads the server's disk, and for unshelving.",
    ),
    cfg.IntOpt(
        "api_timeout",
        default=DEFAULT_TIMEOUT,
        min=1,
        help="Seconds to wait for one call to Keystone, Nova, Placement or Glance.",
    ),
    cfg.IntOpt(
        "api_retries",
        default=DEFAULT_RETRIES,
        min=0,
        max=10,
        help="How often to repeat a call that could not connect or timed out.",
    ),
    cfg.FloatOpt(
        "cpu_used_ratio",
        default=1.0,
        min=0.001,
        help="CPU time offered for each core, on hosts whose aggregates set no cpu_used_ratio.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
