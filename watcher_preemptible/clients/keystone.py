"""Keystone."""

from keystoneauth1 import plugin
from keystoneauth1.session import Session

from watcher_preemptible.clients.calls import reading


class KeystoneApi:
    def __init__(self, session: Session, retries: int) -> None:
        self._session = session
        self._retries = retries

    def check(self) -> None:
        """Cached tokens hide an outage, which Nova would then meet halfway through a delete."""
        where = {"interface": plugin.AUTH_INTERFACE}
        with reading("Keystone"):
            self._session.get("/", endpoint_filter=where, connect_retries=self._retries)
