"""The WSGI application: routes, refusals and pages."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from keystonemiddleware import auth_token
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_middleware import http_proxy_to_wsgi, request_id
from oslo_policy import policy
from webob import Request, Response
from webob.dec import wsgify

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.database import DATABASE_ERRORS, open_database
from watcher_preemptible.ledger.present import NotReadYet
from watcher_preemptible.ledger.store import Ledger
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.service import options, permissions
from watcher_preemptible.tenants.service.admin import AdminAnswers
from watcher_preemptible.tenants.service.answers import Answers
from watcher_preemptible.tenants.service.following import follower_of
from watcher_preemptible.tenants.service.pages import Asked, Rows
from watcher_preemptible.tenants.service.query import DESCRIPTION, parse_query
from watcher_preemptible.tenants.service.reading import Reads

LOG = log.getLogger(__name__)

PROJECT = "watcher-preemptible"
_LONGEST_TARGET = 4096
_ROUTE = re.compile(
    rf"/v1/(?:(?P<list>{'|'.join(permissions.LISTS)})|servers/(?P<server>[^/]+)"
    rf"|admin/(?P<admin>{'|'.join(permissions.ADMIN_ROUTES)}))/?"
)


def make_app(conf: cfg.ConfigOpts) -> Any:
    """Take a configuration that has been parsed. Open the ledger, and begin to follow the cloud."""
    section = options.register(conf)
    enforcer = policy.Enforcer(conf)
    enforcer.register_defaults(permissions.list_rules())

    # A web server may fork its workers after this, and neither threads nor connections survive.
    # Two requests that race here start two followers, which take turns as two processes would.
    @functools.cache
    def routes_of(_process_id: int) -> Routes:
        ledger = Ledger(open_database(options.database_url(conf)))
        prices = PriceFile.load(section.price_file) if section.price_file else None
        follower = follower_of(options.clients(conf), ledger, section, prices)
        follower.start()
        reads = Reads(ledger, section, prices)
        return Routes(Answers(reads), AdminAnswers(reads, follower), enforcer)

    routes_of(os.getpid())
    own = {"oslo_config_config": conf, "service_type": SERVICE_TYPE}
    answering = wsgify(lambda request: routes_of(os.getpid()).answer(request))
    guarded = auth_token.AuthProtocol(answering, own)
    outer = request_id.RequestId(wsgify(lambda request: _screened(request, guarded)))
    return http_proxy_to_wsgi.HTTPProxyToWSGI(outer, conf)


def _screened(request: Request, guarded: Callable[..., Any]) -> Any:
    """Answer what needs no token, and refuse what is not worth a call to Keystone."""
    path, query = request.environ.get("PATH_INFO", ""), request.query_string
    if len(path) + len(query) > _LONGEST_TARGET:
        return _refusal(414, f"path and query may have {_LONGEST_TARGET} characters")
    if request.method not in ("GET", "HEAD"):
        return _refusal(405, "this API is read-only", Allow="GET, HEAD")
    if request.content_length or "Transfer-Encoding" in request.headers:
        return _refusal(413, "no request has a body")
    links = [{"rel": "self", "href": f"{request.application_url}/v1"}]
    version = {"id": "v1.0", "status": "CURRENT", "links": links}
    public: dict[str, Json] = {"": {"versions": [version]}, "/v1": {"version": version}}
    if document := {**public, "/v1/openapi.json": DESCRIPTION}.get(path.rstrip("/")):
        return _json(document)
    if not _ROUTE.fullmatch(path):
        return _refusal(404, "no such route; /v1/openapi.json lists them")
    return guarded


class Routes:
    """Behind keystonemiddleware, which has set the identity headers and removed forged ones."""

    def __init__(self, answers: Answers, admin: AdminAnswers, enforcer: policy.Enforcer) -> None:
        self._answers, self._admin, self._enforcer = answers, admin, enforcer

    def answer(self, request: Request) -> Response:
        route = _ROUTE.fullmatch(request.environ["PATH_INFO"])
        assert route
        kind = route["list"] or route["admin"] or "servers"
        try:
            asked, rows = self._rows(request, route, kind)
        except _Forbidden as error:
            return _refusal(403, str(error))
        except UnicodeDecodeError:
            return _refusal(400, "the query is not UTF-8")
        except InvalidParameters as error:
            return _refusal(400, str(error))
        except (NotReadYet, *DATABASE_ERRORS) as error:
            LOG.warning("No answer for %s: %s", kind, error)
            # The cause may name a host.
            why = plain(error, 300) if route["admin"] else "the cloud could not be read yet"
            return _refusal(503, why, **{"Retry-After": "10"})
        beside = {"as_of": to_text(int(rows.as_of)), **rows.more}
        if rows.by_key is None:
            return _json(beside)
        if not route["server"]:
            return _json({**_page(request, kind, rows.by_key, asked), **beside})
        if server := rows.by_key.get(route["server"].lower()):
            return _json({"server": server, **beside})
        return _refusal(404, "this project has no such spot server")

    def _rows(self, request: Request, route: re.Match[str], kind: str) -> tuple[Asked, Rows]:
        context = RequestContext.from_environ(request.environ)
        if not context.project_id:
            raise _Forbidden("the token must be scoped to a project")
        self._authorize(permissions.rule_for(kind), context.project_id, context)
        path = "/v1/servers/{id}" if route["server"] else route[0].rstrip("/")
        query = parse_query(path, request.GET.items())
        project_id = query.pop("project_id", context.project_id)
        if query.pop("all_projects", False):
            project_id = None
        if project_id != context.project_id:
            self._authorize(permissions.OTHER_PROJECTS, project_id, context)
        asked = Asked(project_id, query.pop("limit", 0), query.pop("marker", ""))
        return asked, getattr(self._admin if route["admin"] else self._answers, kind)(
            asked, **query
        )

    def _authorize(self, rule: str, project_id: str | None, context: RequestContext) -> None:
        if not self._enforcer.authorize(rule, {"project_id": project_id}, context):
            raise _Forbidden(f"policy does not allow {rule}")


class _Forbidden(Exception):
    """The token may not ask that."""


def _page(request: Request, kind: str, by_key: Mapping[str, Json], asked: Asked) -> Json:
    """A marker is a place in the order, so it still works when its row has gone."""
    keys, limit, link = sorted(key for key in by_key if key > asked.marker), asked.limit, None
    if keys[limit:]:
        link = f"{request.path_url}?{urlencode({**request.GET, 'marker': keys[limit - 1]})}"
    return {kind: [by_key[key] for key in keys[:limit]], "next": link}


def _refusal(status: int, detail: str, **headers: str) -> Response:
    error = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail}
    return _json({"errors": [error]}, status, **headers)


def _json(document: Json, status: int = 200, **headers: str) -> Response:
    response = Response(json=document, status=status, cache_control="no-store")
    response.headers.update({"X-Content-Type-Options": "nosniff", **headers})
    return response
