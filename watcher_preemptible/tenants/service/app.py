"""The WSGI application: routes, refusals and pages."""

import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from keystonemiddleware import auth_token
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_middleware import http_proxy_to_wsgi, request_id
from oslo_policy import policy
from webob import Request, Response
from webob.dec import wsgify

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_text
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.tenants.service import options, permissions
from watcher_preemptible.tenants.service.answers import Answers, NotReadYet, Rows
from watcher_preemptible.tenants.service.query import DESCRIPTION, parse_query
from watcher_preemptible.tenants.service.reading import Reads

PROJECT = "watcher-preemptible"
_LONGEST_TARGET = 4096
_ROUTE = re.compile(rf"/v1/(?:({'|'.join(permissions.LISTS)})|servers/([^/]+))/?")


def make_app(conf: cfg.ConfigOpts) -> Any:
    """Take a configuration that has been parsed."""
    section = options.register(conf)
    enforcer = policy.Enforcer(conf)
    enforcer.register_defaults(permissions.list_rules())
    routes = Routes(Answers(Reads(options.clients(conf), section)), enforcer)
    own = {"oslo_config_config": conf, "service_type": SERVICE_TYPE}
    guarded = auth_token.AuthProtocol(wsgify(routes.answer), own)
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

    def __init__(self, answers: Answers, enforcer: policy.Enforcer) -> None:
        self._answers, self._enforcer = answers, enforcer

    def answer(self, request: Request) -> Response:
        route = _ROUTE.fullmatch(request.environ["PATH_INFO"])
        assert route
        kind, context = route[1] or "servers", RequestContext.from_environ(request.environ)
        if not (project_id := context.project_id):
            return _refusal(403, "the token must be scoped to a project")
        rule = permissions.rule_for(kind)
        if not self._enforcer.authorize(rule, {"project_id": project_id}, context):
            return _refusal(403, f"policy does not allow {rule}")
        try:
            path = f"/v1/{kind}" if route[1] else "/v1/servers/{id}"
            query = parse_query(path, request.GET.items())
            limit, marker = query.pop("limit", 0), query.pop("marker", "")
            rows: Rows = getattr(self._answers, kind)(project_id, **query)
        except UnicodeDecodeError:
            return _refusal(400, "the query is not UTF-8")
        except InvalidParameters as error:
            return _refusal(400, str(error))
        except NotReadYet:
            return _refusal(503, "the cloud could not be read yet", **{"Retry-After": "10"})
        as_of = {"as_of": to_text(int(rows.as_of)), **rows.more}
        if route[1]:
            return _json({**_page(request, kind, rows, limit, marker), **as_of})
        if server := rows.by_key.get(route[2].lower()):
            return _json({"server": server, **as_of})
        return _refusal(404, "this project has no such spot server")


def _page(request: Request, kind: str, rows: Rows, limit: int, marker: str) -> Json:
    """A marker is a place in the order, so it still works when its row has gone."""
    keys, link = sorted(key for key in rows.by_key if key > marker), None
    if keys[limit:]:
        link = f"{request.path_url}?{urlencode({**request.GET, 'marker': keys[limit - 1]})}"
    return {kind: [rows.by_key[key] for key in keys[:limit]], "next": link}


def _refusal(status: int, detail: str, **headers: str) -> Response:
    error = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail}
    return _json({"errors": [error]}, status, **headers)


def _json(document: Json, status: int = 200, **headers: str) -> Response:
    response = Response(json=document, status=status, cache_control="no-store")
    response.headers.update({"X-Content-Type-Options": "nosniff", **headers})
    return response
