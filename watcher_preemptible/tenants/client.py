"""A client of the tenants' API."""

import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading, status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.records.history import PreemptionRow

_NAME = "the spot API"
_OLD_SECONDS = 120


@dataclass(frozen=True)
class Answer:
    """One of the API's answers. Of a list, it has every page's items."""

    document: Json
    items: list[Json] = field(default_factory=list)

    @property
    def as_of(self) -> float:
        """When the API last read the cloud."""
        return to_seconds(self.document["as_of"])

    @property
    def warning(self) -> str | None:
        """That it is out of date. Only an admin is told why."""
        error = self.document.get("error")
        if not error and time.time() - self.as_of < _OLD_SECONDS:
            return None
        why = f": {error}" if error else "; the cloud has not been read since."
        return f"This is the state of {self.document['as_of']}{why}"


class NoService(CloudUnreadable):
    """The catalog has no such service."""


class TenantApi:
    """Calls raise ``CloudUnreadable``. A filter that is ``None`` is left out."""

    def __init__(self, clients: Clients, **options: Any) -> None:
        is_absent = SERVICE_TYPE in clients.absent
        self._endpoint: Any = None if is_absent else clients.adapter(SERVICE_TYPE, **options)

    @property
    def exists(self) -> bool:
        return bool(self._root())

    def get(self, path: str, seconds: float | None = None, **query: Any) -> Answer:
        """Wait that many ``seconds`` for it, or else as long as for any call."""
        if not (root := self._root()):
            raise NoService(
                f"this cloud's catalog has no {SERVICE_TYPE} service; its operator can add one"
            )
        url = f"{root.rstrip('/').removesuffix('/v1')}/v1/{path}"
        patience: Json = {"timeout": seconds} if seconds else {}
        with reading(_NAME):
            response = self._endpoint.get(url, params=query, raise_exc=True, **patience)
        try:
            document = response.json()
            to_seconds(document["as_of"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CloudUnreadable(f"cannot read {_NAME}: the answer is none of its") from None
        return Answer(document)

    def listing(self, path: str, **query: Any) -> Answer:
        """Return every page, with the time of the first."""
        pages = [self.get(path, **query).document]
        try:
            while link := pages[-1]["next"]:
                # Only the marker: behind a proxy, the link may not lead back here.
                (query["marker"],) = parse_qs(urlsplit(link).query)["marker"]
                pages.append(self.get(path, **query).document)
            key = path.rpartition("/")[2]
            return Answer(pages[0], [item for page in pages for item in page[key]])
        except (ValueError, KeyError, TypeError):
            raise CloudUnreadable(f"cannot read {_NAME}: the answer is no list") from None

    def offers(self) -> list[Json]:
        """Return where each flavor can run. An admin learns it of other projects' flavors too."""
        try:
            return self.listing("offers", all_projects=True).items
        except CloudUnreadable as error:
            if status_of(error.__cause__) != HTTPStatus.FORBIDDEN:
                raise
        return self.listing("offers").items

    def _root(self) -> str | None:
        if not self._endpoint:
            return None
        with reading("Keystone"):
            try:
                return cast(str | None, self._endpoint.get_endpoint(skip_discovery=True))
            except EndpointNotFound:
                return None


def row_of(event: Json) -> PreemptionRow:
    """Return an event as a row of the history, without what only operators may see."""
    same = ("outcome", "ran_seconds", "action", "server_id", "project_id", "flavor", "zone")
    hidden = ("host", "request_flavor", "plan_id", "audit_id", "message")
    values: Json = {
        key: event[key] for key in (*same, "cause", "reason", "notice_seconds")
    } | dict.fromkeys(hidden)
    values["notice_ended_by"] = event.get("notice_ended_by")  # An older service does not say.
    at, name = to_seconds(event["time"]), event["server_name"]
    return PreemptionRow(event["id"], at=at, name=name, request_servers=(), **values)
