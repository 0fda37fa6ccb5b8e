"""The way to the services, as the user who is logged in."""

from typing import Any

from keystoneauth1 import token_endpoint
from openstack_auth import utils


def session_of(request: Any) -> Any:
    return utils.get_session(
        auth=token_endpoint.Token(request.user.endpoint, request.user.token.id)
    )
