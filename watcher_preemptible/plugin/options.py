"""The ``[preemptible]`` section of watcher.conf."""

from oslo_config import cfg

from watcher_preemptible.clients import DEFAULT_RETRIES, DEFAULT_TIMEOUT
from watcher_preemptible.model.cloud import DEFAULT_DELETE_TIMEOUT, DEFAULT_SHELVE_TIMEOUT
from watcher_preemptible.readers.assembly import ReadSettings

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
        help="Seconds that shelving, which uploads the server's disk, or unshelving may take. "
        "After that its action fails.",
    ),
    cfg.IntOpt(
        "move_timeout",
        default=ReadSettings.move_timeout,
        min=1,
        help="Seconds that a live migration may take, from its start in Nova, before it is "
        "aborted. A migration that makes room for a waiting request gets at most half of "
        "that request's remaining time.",
    ),
    cfg.IntOpt(
        "max_moves_per_host",
        default=ReadSettings.max_moves_per_host,
        min=1,
        help="Maximum number of live migrations that preemption runs from or to one host at once. "
        "Keep it equal to Nova's max_concurrent_live_migrations.",
    ),
    cfg.IntOpt(
        "host_grace_period",
        default=ReadSettings.host_grace_period,
        min=0,
        help="Seconds after its last heartbeat during which a host that is down is expected back, "
        "so that its loss causes no preemption. It has an effect only if it is longer than "
        "Nova's service_down_time.",
    ),
    cfg.IntOpt(
        "api_timeout",
        default=DEFAULT_TIMEOUT,
        min=1,
        help="Seconds to wait for one call to another service.",
    ),
    cfg.IntOpt(
        "api_retries",
        default=DEFAULT_RETRIES,
        min=0,
        max=10,
        help="How often to repeat a call that could not connect or timed out. A call that changes "
        "a server is repeated only if the server shows no sign that Nova received it.",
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
