"""The API's configuration file."""

from typing import Any

from keystoneauth1 import loading
from oslo_config import cfg

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import InvalidParameters

GROUP = "api"
CREDENTIALS = "service_credentials"

_OPTIONS = [
    cfg.IntOpt(
        "cache_seconds",
        default=10,
        min=1,
        max=3600,
        help="Seconds for which one read of the cloud answers all tenants.",
    ),
    cfg.IntOpt(
        "history_days",
        default=35,
        min=1,
        max=366,
        help="Days for which tenants see what was preempted, moved and resumed.",
    ),
    cfg.StrOpt("price_file", help="The price file. Without it, flavors have no price."),
]
_WHERE = [
    cfg.StrOpt("region_name", help="The region that this API serves."),
    cfg.StrOpt("interface", default="public", help="Which of the catalog's endpoints to use."),
]


def register(conf: cfg.ConfigOpts) -> Any:
    """Return the section ``[api]``."""
    conf.register_opts(_OPTIONS, group=GROUP)
    conf.register_opts(_WHERE, group=CREDENTIALS)
    loading.register_auth_conf_options(conf, CREDENTIALS)
    loading.register_session_conf_options(conf, CREDENTIALS)
    return conf[GROUP]


def clients(conf: cfg.ConfigOpts) -> Clients:
    if not (auth := loading.load_auth_from_conf_options(conf, CREDENTIALS)):
        raise InvalidParameters(f"[{CREDENTIALS}] needs auth_type and an admin's credentials")
    return Clients(
        loading.load_session_from_conf_options(conf, CREDENTIALS, auth=auth),
        region_option=f"[{CREDENTIALS}] region_name",
        **{option.name: conf[CREDENTIALS][option.name] for option in _WHERE},
    )


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    credentials = [*loading.get_auth_common_conf_options(), *loading.get_session_conf_options()]
    return [(GROUP, [*_OPTIONS]), (CREDENTIALS, [*_WHERE, *credentials])]
