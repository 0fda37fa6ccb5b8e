"""Keystone's accounts and catalog."""

from typing import Any

from watcher_preemptible_sandbox import configuration, layout
from watcher_preemptible_sandbox.client import Api, Client
from watcher_preemptible_sandbox.settings import Settings

#: By the name of its port, each API's service type and the path of its endpoint.
CATALOG = {
    "placement": ("placement", ""),
    "glance": ("image", ""),
    "network": ("network", ""),
    "nova": ("compute", "/v2.1"),
    "watcher": ("infra-optim", ""),
    "preemptible": ("preemptible", ""),
}
_REAL_CATALOG = {**CATALOG, "cinder": ("block-storage", "/v3")}


def register(settings: Settings) -> None:
    """Create what is missing, and point the catalog at today's ports."""
    keystone = Client(settings).keystone
    known = {
        kind: keystone.get(f"/{kind}s")[f"{kind}s"]
        for kind in ("project", "user", "role", "service", "endpoint")
    }

    def find(kind: str, **key: str) -> dict[str, Any] | None:
        return next((item for item in known[kind] if key.items() <= item.items()), None)

    def ensure(kind: str, name: str, **rest: str) -> str:
        found = find(kind, name=name) or _create(keystone, kind, name=name, **rest)
        known[kind].append(found)
        return str(found["id"])

    accounts = [(name, name, ["member"]) for name in layout.TENANTS]
    accounts += [
        (name, "service", ["admin", "service"]) for name in configuration.projects(settings)
    ]
    for user, project, roles in accounts:
        project_id = ensure("project", project, domain_id="default")
        user_id = ensure("user", user, domain_id="default", password=settings.password)
        for role in roles:
            keystone.put(f"/projects/{project_id}/users/{user_id}/roles/{ensure('role', role)}")
        if user in ("nova", "preemptible"):  # Only so does Keystone list every project's limits.
            keystone.put(f"/system/users/{user_id}/roles/{ensure('role', 'reader')}")

    for name, (service_type, path) in (_REAL_CATALOG if settings.real else CATALOG).items():
        service_id = ensure("service", name, type=service_type)
        url = settings.url(name) + path
        for interface in ("public", "internal", "admin"):
            key = {"service_id": service_id, "interface": interface}
            endpoint = find("endpoint", **key)
            if endpoint is None:
                _create(keystone, "endpoint", url=url, region_id=configuration.REGION, **key)
            elif endpoint["url"] != url:
                keystone.patch(f"/endpoints/{endpoint['id']}", {"endpoint": {"url": url}})


def _create(keystone: Api, kind: str, **fields: str) -> dict[str, Any]:
    return dict(keystone.post(f"/{kind}s", {kind: fields})[kind])
