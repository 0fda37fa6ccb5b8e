"""The one session and the one reader of a Watcher process."""

import functools

from keystoneauth1 import loading
from keystoneauth1.session import TCPKeepAliveAdapter
from oslo_config import cfg

from watcher_preemptible.clients import Clients
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.readers.live import LiveReader, Settings
from watcher_preemptible.runtime import options, releases
from watcher_preemptible.runtime.database import DatabaseRecords

CONF = cfg.CONF
CONF.register_opts(options.OPTIONS, group=options.GROUP)

# Actions run side by side, and each holds a connection while it polls.
_CONNECTIONS = 100


@functools.cache
def reader() -> LiveReader:
    """Return the reader, whose ``clients`` and ``settings`` serve the actions too."""
    own = CONF[options.GROUP]
    group = releases.auth_group(CONF)
    if (auth := loading.load_auth_from_conf_options(CONF, group)) is None:
        raise CloudUnreadable(f"watcher.conf has no credentials in [{group}]")
    session = loading.load_session_from_conf_options(CONF, group, auth=auth)
    session.timeout = own.api_timeout
    for scheme in ("http://", "https://"):
        session.mount(scheme, TCPKeepAliveAdapter(pool_maxsize=_CONNECTIONS))
    nova = releases.endpoint(CONF, "nova")
    beside_nova = {name: nova[name] for name in ("interface", "region_name") if name in nova}
    clients = Clients(
        session,
        retries=own.api_retries,
        endpoints={"compute": nova, "placement": releases.endpoint(CONF, "placement")},
        **beside_nova,
    )
    settings = Settings(own.delete_timeout, own.shelve_timeout, own.cpu_used_ratio)
    return LiveReader(clients, DatabaseRecords(), settings)
