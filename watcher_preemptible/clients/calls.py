"""What the calls to every service share: their errors."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from keystoneauth1 import exceptions as ks_exceptions
from novaclient import exceptions as nova_exceptions

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import plain

Json = dict[str, Any]

API_ERRORS = (ks_exceptions.ClientException, nova_exceptions.ClientException)
NOT_FOUND = (ks_exceptions.NotFound, nova_exceptions.NotFound)
SERVICE_ERRORS = (CloudUnreadable, *API_ERRORS)


@contextlib.contextmanager
def reading(service: str) -> Iterator[None]:
    """Turn a failed call into :class:`CloudUnreadable`."""
    try:
        yield
    except API_ERRORS as error:
        raise CloudUnreadable(f"cannot read {service}: {describe(error)}") from error


def status_of(error: BaseException | None) -> int:
    """Return the HTTP status, or 0 if there was no answer. Each library has its name for it."""
    return getattr(error, "code", 0) or getattr(error, "http_status", 0) or 0


def describe(error: Exception) -> str:
    """Return an API error's own words, in one short line."""
    text, response = str(error), getattr(error, "response", None)
    if response is not None and "faultstring" in response.text:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            text = json.loads(response.json()["error_message"])["faultstring"]
    elif response is not None and '"detail"' in response.text:  # Placement's form, and ours.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            text = f"{response.json()['errors'][0]['detail']} (HTTP {status_of(error)})"
    return plain(" ".join(text.split()), 200)
