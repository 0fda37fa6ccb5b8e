"""Clients that act as the user who is logged in."""

from typing import Any

from keystoneauth1 import token_endpoint
from openstack_auth import utils
from openstack_dashboard.api import base

from watcher_preemptible.clients import Clients


def clients_of(request: Any) -> Clients:
    """Horizon picks the endpoints, so its region menu and its TLS settings apply."""
    endpoints = {
        service: {"endpoint_override": base.url_for(request, service)}
        for service in ("compute", "placement", "infra-optim")
    }
    auth = token_endpoint.Token(request.user.endpoint, request.user.token.id)
    return Clients(utils.get_session(auth=auth), endpoints=endpoints)
