"""The configuration files of the services, and clouds.yaml."""

import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from watcher_preemptible.sandbox import layout
from watcher_preemptible.sandbox.settings import LOOPBACK, Options, Settings, replace_file

REGION = "RegionOne"
#: Where pip puts the paste files that Nova and Glance ship.
SHIPPED = Path(sysconfig.get_path("data")) / "etc"

#: Options that are read at each use, so that a reload is enough to change them. None may
#: matter to the scheduler, which the full sandbox cannot reload.
RELOADABLE = {
    ("nova", "DEFAULT", "allow_resize_to_same_host"),
    ("nova", "DEFAULT", "reclaim_instance_interval"),
    ("nova", "DEFAULT", "shelved_offload_time"),
    ("nova", "DEFAULT", "shutdown_timeout"),
    ("nova", "api", "max_limit"),
}


def credentials(settings: Settings, user: str, project: str) -> dict[str, str]:
    return {
        "auth_url": f"{settings.url('keystone')}/v3",
        "username": user,
        "password": settings.password,
        "project_name": project,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def service_account(settings: Settings, user: str) -> dict[str, str]:
    return {"auth_type": "password", **credentials(settings, user, "service")}


def database(settings: Settings, name: str) -> dict[str, Any]:
    return {"connection": settings.database_url(name), "sqlite_synchronous": False}


def _common(settings: Settings, project: str) -> Options:
    return {
        "DEFAULT": {"transport_url": settings.transport_url(), "use_stderr": True},
        "keystone_authtoken": {
            **service_account(settings, project),
            "www_authenticate_uri": settings.url("keystone"),
        },
        "oslo_concurrency": {"lock_path": settings.data("locks")},
        "oslo_messaging_notifications": {"driver": "noop"},
    }


def _keystone(settings: Settings) -> Options:
    return {
        "database": database(settings, "keystone"),
        "cache": {"enabled": True, "backend": "oslo_cache.dict"},
        "identity": {"password_hash_rounds": 4},
        "fernet_tokens": {"key_repository": settings.data("keys")},
        "fernet_receipts": {"key_repository": settings.data("keys")},
        "credential": {"key_repository": settings.data("keys")},
    }


def _placement(settings: Settings) -> Options:
    return {"placement_database": database(settings, "placement")}


def _glance(settings: Settings) -> Options:
    return {
        "DEFAULT": {"enabled_backends": "local:file"},
        "database": database(settings, "glance"),
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": SHIPPED / "glance" / "glance-api-paste.ini",
        },
        "glance_store": {"default_backend": "local"},
        "local": {"filesystem_store_datadir": settings.data("images")},
        "os_glance_staging_store": {"filesystem_store_datadir": settings.data("staging")},
        "os_glance_tasks_store": {"filesystem_store_datadir": settings.data("tasks")},
    }


def _nova(settings: Settings) -> Options:
    account = service_account(settings, "nova")
    return {
        "DEFAULT": {
            "host": "controller",
            "my_ip": LOOPBACK,
            "state_path": settings.directory / "data",
            "compute_driver": "sandbox.SandboxDriver",
            "report_interval": 5 if settings.full else 20,
            "service_down_time": 30 if settings.full else 600,
            # Nothing changes behind Nova's back here, so these tasks would only burn CPU.
            "update_resources_interval": -1,
            "sync_power_state_interval": -1,
            "heal_instance_info_cache_interval": -1,
            "scheduler_instance_sync_interval": -1,
            "running_deleted_instance_poll_interval": -1,
            # Guests that are told to hang must not use up the workers.
            "max_concurrent_builds": 30,
            "max_concurrent_snapshots": 30,
        },
        "api": {"max_limit": settings.page_size, "metadata_cache_expiration": 0},
        "api_database": database(settings, "nova_api"),
        "database": database(settings, "cell1"),
        "filter_scheduler": {"track_instance_changes": False},
        "neutron": {
            **account,
            "service_metadata_proxy": True,
            "metadata_proxy_shared_secret": settings.password,
        },
        "oslo_policy": {"policy_file": settings.directory / "etc" / "nova-policy.yaml"},
        "placement": account,
        "quota": {"instances": -1, "cores": -1, "ram": -1},
        "scheduler": {"workers": 1},
        "vnc": {"enabled": False},
        "workarounds": {"disable_fallback_pcpu_query": True},
    }


def _watcher(settings: Settings) -> Options:
    account = service_account(settings, "watcher")
    # Services that share a process share one heartbeat, and the other would be taken for dead.
    patience = {} if settings.full else {"service_down_time": 10**9}
    return {
        "DEFAULT": {"host": "controller", **patience},
        "database": database(settings, "watcher"),
        "oslo_messaging_notifications": {"driver": "log"},
        **dict.fromkeys(("watcher_clients_auth", "keystone", "nova", "placement"), account),
        "watcher_applier": {"workers": 16},
        "watcher_decision_engine": {"max_audit_workers": 16, "continuous_audit_interval": 1},
        "watcher_workflow_engines.taskflow": {"max_workers": 16},
    }


PROJECTS: dict[str, Callable[[Settings], Options]] = {
    "keystone": _keystone,
    "placement": _placement,
    "glance": _glance,
    "nova": _nova,
    "watcher": _watcher,
}


def merged(*layers: Options) -> Options:
    """Later layers win, option by option."""
    result: Options = {}
    for layer in layers:
        for section, options in layer.items():
            result.setdefault(section, {}).update(options)
    return result


def write_options(path: Path, options: Options) -> None:
    """A list repeats its option, and None leaves the option out."""
    lines = []
    for section, values in options.items():
        lines.append(f"[{section}]")
        for name, value in values.items():
            repeats = value if isinstance(value, list) else [value]
            lines += [f"{name} = {each}" for each in repeats if each is not None]
        lines.append("")
    replace_file(path, "\n".join(lines))


def _effective(settings: Settings, project: str) -> Options:
    own = PROJECTS[project](settings)
    return merged(_common(settings, project), own, settings.overrides.get(project, {}))


def differences(old: Settings, new: Settings) -> set[tuple[str, str, str]]:
    """The project, section and name of each option that changes."""

    def flattened(settings: Settings) -> set[tuple[str, str, str, str]]:
        return {
            (project, section, name, str(value))
            for project in PROJECTS
            for section, options in _effective(settings, project).items()
            for name, value in options.items()
        }

    return {option[:3] for option in flattened(old) ^ flattened(new)}


def write_all(settings: Settings) -> None:
    for project in PROJECTS:
        write_options(settings.config_file(project), _effective(settings, project))
    # Tenants may name a host, so that a test can lay out its cloud exactly.
    policy = {"compute:servers:create:requested_destination": "role:member"}
    replace_file(settings.directory / "etc" / "nova-policy.yaml", yaml.safe_dump(policy))
    clouds = {
        name: {"auth": credentials(settings, name, name), "region_name": REGION}
        for name in ("admin", *layout.TENANTS)
    }
    replace_file(settings.clouds_yaml, yaml.safe_dump({"clouds": clouds}))
