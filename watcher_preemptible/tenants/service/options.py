"""The API's configuration file."""

import os
from pathlib import Path
from typing import Any

from keystoneauth1 import loading
from oslo_config import cfg
from oslo_db import options as db_options

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.ledger.database import sqlite_url

GROUP = "api"
CREDENTIALS = "service_credentials"

_OPTIONS = [
    cfg.IntOpt(
        "cache_seconds",
        default=10,
        min=1,
        max=3600,
        help="Seconds between two reads of what has changed in the cloud.",
    ),
    cfg.IntOpt(
        "history_days",
        default=35,
        min=1,
        max=366,
        help="Days for which tenants see what was preempted, moved and resumed.",
    ),
    cfg.StrOpt("price_file", help="The price file. Without it, flavors have no price."),
    cfg.IntOpt(
        "ledger_months",
        default=13,
        min=1,
        max=120,
        help="Whole months that the ledger keeps, beside the present one.",
    ),
]
_STATE_PATH = cfg.StrOpt(
    "state_path",
    sample_default="~/.local/state/watcher-preemptible",
    help="The directory of the ledger's SQLite file, if [database] has no connection.",
)
_WHERE = [
    cfg.StrOpt("region_name", help="The region that this API serves."),
    cfg.StrOpt("interface", default="public", help="Which of the catalog's endpoints to use."),
]


def register(conf: cfg.ConfigOpts) -> Any:
    """Return the section ``[api]``."""
    conf.register_opts(_OPTIONS, group=GROUP)
    conf.register_opt(_STATE_PATH)
    conf.register_opts(db_options.database_opts, group="database")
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


def database_url(conf: cfg.ConfigOpts) -> str:
    if conf.database.connection:
        return str(conf.database.connection)
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "watcher-preemptible")
    return sqlite_url(Path(conf.state_path or home).expanduser().absolute() / "ledger.sqlite")


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    credentials = [*loading.get_auth_common_conf_options(), *loading.get_session_conf_options()]
    return [
        ("DEFAULT", [_STATE_PATH]),
        (GROUP, [*_OPTIONS]),
        (CREDENTIALS, [*_WHERE, *credentials]),
    ]
