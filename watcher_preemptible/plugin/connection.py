"""What the workflow is handed in a Watcher process."""

import functools
from typing import Any, NoReturn

from keystoneauth1 import loading, plugin
from oslo_config import cfg

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.plugin import compat, options
from watcher_preemptible.plugin.database import DatabaseStore
from watcher_preemptible.plugin.notifications import notify
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.workflow.context import Context

CONF = cfg.CONF
CONF.register_opts(options.OPTIONS, group=options.GROUP)


class _NoCredentials(plugin.BaseAuthPlugin):
    """Fails each call as an outage would, so that the audit gets to say why."""

    def __init__(self, why: str) -> None:
        super().__init__()
        self._why = why

    def get_token(self, session: Any, **kwargs: Any) -> NoReturn:
        raise CloudUnreadable(self._why)

    get_endpoint = get_token


@functools.cache
def context() -> Context:
    own, store, clients = CONF[options.GROUP], DatabaseStore(), _clients()
    settings = ReadSettings(**{name: own[name] for name in ReadSettings.__dataclass_fields__})
    reader, workers = LiveReader(clients, store, settings), CONF.watcher_applier.workers
    return Context(reader, clients, store, REAL_CLOCK, notify, workers)


def reader() -> LiveReader:
    return context().reader


def _clients() -> Clients:
    own, group = CONF[options.GROUP], compat.auth_group(CONF)
    none = f"watcher.conf has no credentials in [{group}]"
    try:
        auth = loading.load_auth_from_conf_options(CONF, group) or _NoCredentials(none)
    except API_ERRORS as error:
        auth = _NoCredentials(f"{none}: {describe(error)}")
    session = loading.load_session_from_conf_options(CONF, group, auth=auth)
    session.timeout = own.api_timeout
    nova = compat.endpoint(CONF, "nova")
    beside_nova = {name: nova[name] for name in ("interface", "region_name") if name in nova}
    clients = Clients(
        session,
        retries=own.api_retries,
        endpoints={"compute": nova, "placement": compat.endpoint(CONF, "placement")},
        region_option=f"[{compat.region_group(CONF)}] region_name in watcher.conf",
        **beside_nova,
    )
    clients.keep_connections()  # Actions run side by side, and each holds one while it polls.
    return clients
