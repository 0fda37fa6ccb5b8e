"""The configuration files of the services, and clouds.yaml."""

import json
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from watcher_preemptible_sandbox import layout, libvirtd
from watcher_preemptible_sandbox.settings import LOOPBACK, Options, Settings, replace_file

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
            "compute_driver": "sandbox.FakeHypervisor",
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
        "api": {
            "max_limit": settings.page_size,
            "metadata_cache_expiration": 0,
            "response_validation": "ignore",  # It would only log Nova's own mistakes.
        },
        "api_database": database(settings, "nova_api"),
        "database": database(settings, "cell1"),
        "filter_scheduler": {"track_instance_changes": False, "pci_in_placement": True},
        "neutron": {
            **account,
            "service_metadata_proxy": True,
            "metadata_proxy_shared_secret": settings.password,
        },
        "oslo_policy": {"policy_file": settings.directory / "etc" / "nova-policy.yaml"},
        "pci": {
            "alias": json.dumps({**layout.WHOLE_GPU, "name": "gpu", "device_type": "type-PCI"}),
            "device_spec": json.dumps(layout.WHOLE_GPU),
            "report_in_placement": True,
        },
        "placement": account,
        "quota": {"instances": -1, "cores": -1, "ram": -1},
        "scheduler": {"workers": 2 if settings.full else 1},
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
        "watcher_applier": {"workers": 64},
        "watcher_decision_engine": {"max_audit_workers": 16, "continuous_audit_interval": 1},
        "watcher_workflow_engines.taskflow": {"max_workers": 16},
    }


def _preemptible(settings: Settings) -> Options:
    return {
        "DEFAULT": {"state_path": settings.directory / "data"},
        "api": {"price_file": settings.directory / "etc" / "prices.yaml"},
        # Without a database, it makes itself an SQLite file.
        "database": database(settings, "ledger") if settings.full else {},
        "service_credentials": service_account(settings, "preemptible"),
    }


def _nova_with_cinder(settings: Settings) -> Options:
    account = service_account(settings, "nova")
    real: Options = {
        "DEFAULT": {
            "block_device_allocate_retries": 300,
            "block_device_allocate_retries_interval": 1,
            "vif_plugging_timeout": 0,  # Nothing is plugged, so Neutron sends no word of it.
        },
        "cinder": {**account, "catalog_info": "block-storage::publicURL"},
        # Cinder detaches a server's volume only for a call that bears a service's token.
        "service_user": {**account, "send_service_user_token": True},
    }
    return merged(_nova(settings), real)


def qemu_host(settings: Settings, host: str) -> Options:
    """What a libvirt compute service has beyond Nova's other options."""
    return {
        "DEFAULT": {
            "host": host,
            "compute_driver": "sandbox.QemuHypervisor",
            "state_path": settings.data(host),
            "instances_path": settings.data("instances"),  # Shared, so a resize needs no ssh.
            "resume_guests_state_on_host_boot": True,
            "force_raw_images": False,
            "default_ephemeral_format": "ext4",
        },
        "libvirt": {
            "virt_type": "qemu",
            # Rebasing an unshelved disk on its image reads all of it, empty or not.
            "images_type": "flat",
            "snapshot_image_format": "qcow2",
            "cpu_mode": "none",
            "connection_uri": libvirtd.uri(host),
            # The daemons have no network, so a migration goes from one's socket to the other's.
            "live_migration_tunnelled": True,
            "live_migration_uri": libvirtd.uri("%s"),
            "live_migration_inbound_addr": host,
            "snapshots_directory": settings.data(host),
        },
    }


def _cinder(settings: Settings) -> Options:
    return {
        "DEFAULT": {
            "host": "controller",
            "my_ip": LOOPBACK,
            "state_path": settings.data("cinder"),
            "api_paste_config": SHIPPED / "cinder" / "api-paste.ini",
            "resource_query_filters_file": SHIPPED / "cinder" / "resource_filters.json",
            "control_exchange": "cinder",
            "enabled_backends": "files",
            "glance_api_servers": settings.url("glance"),
            "quota_volumes": -1,
            "quota_gigabytes": -1,
            "scheduler_driver_init_wait_time": 1,
            # Its parts share a process, so none is down while another could notice.
            "service_down_time": 10**8,
        },
        "database": database(settings, "cinder"),
        "files": {"volume_driver": "watcher_preemptible_sandbox.launch.volumes.FileVolumes"},
        "keystone_authtoken": {"service_token_roles_required": True},
        "nova": service_account(settings, "cinder"),
    }


def _neutron(settings: Settings) -> Options:
    return {
        "DEFAULT": {
            "host": "controller",
            "state_path": settings.directory / "data",
            "api_paste_config": SHIPPED / "neutron" / "api-paste.ini",
            "core_plugin": "ml2",
            "service_plugins": "router",
            "dhcp_agent_notification": False,
            "notify_nova_on_port_status_changes": False,
            "router_auto_schedule": False,
            "rpc_workers": 0,
        },
        "database": database(settings, "neutron"),
        "ml2": {
            "type_drivers": "local",
            "project_network_types": "local",
            "mechanism_drivers": "logger",
            "extension_drivers": "port_security",
        },
        **dict.fromkeys(("nova", "placement"), service_account(settings, "neutron")),
    }


def projects(settings: Settings) -> dict[str, Callable[[Settings], Options]]:
    real = {"nova": _nova_with_cinder, "cinder": _cinder, "neutron": _neutron}
    return {
        "keystone": _keystone,
        "placement": _placement,
        "glance": _glance,
        "nova": _nova,
        "watcher": _watcher,
        "preemptible": _preemptible,
        **(real if settings.real else {}),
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
    own = projects(settings)[project](settings)
    return merged(_common(settings, project), own, settings.overrides.get(project, {}))


def differences(old: Settings, new: Settings) -> set[tuple[str, str, str]]:
    """The project, section and name of each option that changes."""

    def flattened(settings: Settings) -> set[tuple[str, str, str, str]]:
        return {
            (project, section, name, str(value))
            for project in projects(settings)
            for section, options in _effective(settings, project).items()
            for name, value in options.items()
        }

    return {option[:3] for option in flattened(old) ^ flattened(new)}


def write_all(settings: Settings) -> None:
    for project in projects(settings):
        write_options(settings.config_file(project), _effective(settings, project))
    # Tenants may name a host, so that a test can lay out its cloud exactly.
    policy = {"compute:servers:create:requested_destination": "role:member"}
    replace_file(settings.directory / "etc" / "nova-policy.yaml", yaml.safe_dump(policy))
    prices = {"currency": "EUR", "core_rate": 0.03, "ram_rate": 0.005}
    replace_file(settings.directory / "etc" / "prices.yaml", yaml.safe_dump(prices))
    clouds = {
        name: {"auth": credentials(settings, name, name), "region_name": REGION}
        for name in ("admin", *layout.TENANTS)
    }
    replace_file(settings.clouds_yaml, yaml.safe_dump({"clouds": clouds}))
