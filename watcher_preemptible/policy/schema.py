"""The JSON schemas (Draft 4) of the strategies' parameters.

Watcher cancels every audit of a strategy whose schema changes, even by one word of a
description. So nothing here may depend on an option or on a library's version.
"""

from typing import Any

Schema = dict[str, Any]

_PERCENTAGE = {"type": "number", "minimum": 0, "maximum": 100}
_SECONDS = {"type": "integer", "minimum": 0, "maximum": 10**9}
_COUNT = {"type": "integer", "minimum": 0}
# The command line sends True, unlike true, as a string.
_BOOLEAN = {"type": ["boolean", "string"], "pattern": "(?i)^(true|false|yes|no)$"}
_NAMES = {"type": ["array", "string"], "items": {"type": "string"}, "minItems": 1, "pattern": r"\w"}
_KEY = r"(age|cpu_time|project_usage|resource:\w+)"
_DIRECTION = "(asc|dec|desc)"
_PAIRS = rf"(?i)^\W*({_KEY}\W+{_DIRECTION}\b\W*)+$"

MAX_REQUEST_HOSTS = 200
MAX_REQUEST_SERVERS = 200

_PERCENTAGES: Schema = {
    "cpu_free_percentage": {"description": "Share of VCPU to keep free, 0 to 100.", **_PERCENTAGE},
    "ram_free_percentage": {
        "description": "Share of MEMORY_MB to keep free, 0 to 100.",
        **_PERCENTAGE,
    },
    "disk_free_percentage": {
        "description": "Share of DISK_GB to keep free, 0 to 100.",
        **_PERCENTAGE,
    },
    "resource_free_percentage": {
        "description": 'Share to keep free of any resource class, such as {"PGPU": 25}.',
        "type": "object",
        "minProperties": 1,
        "additionalProperties": _PERCENTAGE,
    },
    "cpu_time_free_percentage": {
        "description": "Share of CPU time to keep free, 0 to 100, counted by CPU quotas.",
        **_PERCENTAGE,
    },
}

_REQUEST: Schema = {
    "request_flavor": {
        "description": "Make room for servers of this flavor (name or id).",
        "type": ["string", "integer"],
        "minLength": 1,
    },
    "request_count": {
        "description": "How many servers to make room for.",
        "type": "integer",
        "minimum": 1,
        "maximum": 10000,
        "default": 1,
    },
    "request_resources": {
        "description": 'Instead of a flavor: what one server needs, such as {"VCPU": 4}.',
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "integer", "minimum": 1, "maximum": 2**31},
    },
    "request_traits": {
        "description": "Traits that the request requires. A leading ! forbids one.",
        **_NAMES,
    },
    "request_hosts": {
        "description": "Make room on these compute hosts only.",
        **_NAMES,
        "maxItems": MAX_REQUEST_HOSTS,
    },
    "request_max_per_host": {
        "description": "Most requested servers on one host, as under anti-affinity.",
        "type": "integer",
        "minimum": 1,
    },
    "request_same_host": {
        "description": "Whether all requested servers must share a host, as under affinity.",
        **_BOOLEAN,
    },
    "request_servers": {
        "description": "Ids of the servers that wait for the room. Once none waits, none goes.",
        **_NAMES,
        "maxItems": MAX_REQUEST_SERVERS,
    },
    "request_expires_at": {
        "description": "Time (ISO 8601, UTC) after which nothing is preempted for the request.",
        "type": "string",
        "pattern": r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d",
    },
}

_OTHER_TARGETS: Schema = {
    "max_instance_age": {
        "description": "Seconds after which an instance is preempted even without pressure.",
        **_SECONDS,
        "minimum": 1,
    },
    "drain_hosts": {
        "description": "Preempt every candidate on these compute hosts, disabled ones included.",
        **_NAMES,
    },
}

_METHOD: Schema = {
    "min_instance_age": {
        "description": "Seconds before an instance may be preempted.",
        **_SECONDS,
        "default": 3600,
    },
    "preemption_preference": {
        "description": "Who goes first, such as age:dec,resource:vcpu:asc. Keys: age, "
        "resource:CLASS, project_usage, cpu_time. Directions: asc, dec.",
        "type": ["array", "string"],
        "pattern": _PAIRS,
        "minItems": 1,
        "items": {
            "type": ["array", "string"],
            "pattern": _PAIRS,
            "minItems": 2,
            "maxItems": 2,
            "items": [
                {"type": "string", "pattern": f"(?i)^{_KEY}$"},
                {"type": "string", "pattern": f"(?i)^{_DIRECTION}$"},
            ],
        },
        "default": "age:dec",
    },
    "preemption_mode": {
        "description": "delete or shelve. A flavor's lifecycle:preempt_policy wins.",
        "type": "string",
        "pattern": "(?i)^(delete|shelve)$",
        "default": "delete",
    },
    "victim_selection": {
        "description": "preference (follow the order) or fewest (the smallest set of victims).",
        "type": "string",
        "pattern": "(?i)^(preference|fewest)$",
        "default": "preference",
    },
    "max_preemptions": {"description": "Most victims in one plan.", **_COUNT},
    "max_preemptions_per_hour": {
        "description": "Most victims in any hour, those of other audits included.",
        **_COUNT,
    },
    "skip_locked": {
        "description": "Whether to spare locked servers. Any tenant can lock a server.",
        **_BOOLEAN,
        "default": False,
    },
    "notice_seconds": {
        "description": "Seconds of warning that a victim gets, up to 3600.",
        **_SECONDS,
        "maximum": 3600,
        "default": 0,
    },
    "shutdown_seconds": {
        "description": "Seconds that a victim gets to shut down cleanly before it is deleted.",
        **_SECONDS,
        "maximum": 600,
        "default": 0,
    },
}

_RESUMING: Schema = {
    "margin_percentage": {
        "description": "Percentage points that must stay free beyond each target.",
        **_PERCENTAGE,
        "default": 5,
    },
    "min_shelved_seconds": {
        "description": "Seconds that an instance stays shelved at least.",
        **_SECONDS,
        "default": 300,
    },
    "max_resumptions": {"description": "Most instances unshelved by one plan.", **_COUNT},
}

_RESERVING: Schema = {
    "flavor": {
        "description": "The on-demand flavor (name or id) to reserve room for.",
        "type": ["string", "integer"],
        "minLength": 1,
    },
    "count": {
        "description": "How many servers to reserve room for.",
        "type": "integer",
        "minimum": 1,
        "maximum": 10000,
    },
    "starts": {
        "description": "When it starts, as in cron: 0 9 * * tue is each Tuesday at 9:00.",
        "type": "string",
    },
    "seconds": {"description": "How long it lasts after each start.", **_SECONDS, "minimum": 1},
    "timezone": {
        "description": "The zone of its times, such as Europe/Berlin.",
        "type": "string",
        "default": "UTC",
    },
    "project": {
        "description": "Id of the only project whose on-demand servers may take the room.",
        "type": ["string", "integer"],
        "pattern": r"\S",
    },
    "options": {"description": "Further settings. The manual lists them.", "type": "object"},
}


def _schema(properties: Schema, targets: list[str]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        # Nested, so that Watcher's refusal quotes these lines and not the whole schema.
        "allOf": [
            {
                "description": "Set at least one target.",
                "anyOf": [{"required": [name]} for name in targets],
            }
        ],
    }


PERCENTAGE_NAMES = list(_PERCENTAGES)
REQUEST_NAMES = list(_REQUEST)
METHOD_NAMES = list(_METHOD)
"""Those that say how to preempt: the terms, and the way of selecting."""
TARGET_NAMES = [*_PERCENTAGES, "request_flavor", "request_resources", *_OTHER_TARGETS]

PREEMPTION = _schema({**_PERCENTAGES, **_REQUEST, **_OTHER_TARGETS, **_METHOD}, TARGET_NAMES)
RESUMPTION = _schema({**_PERCENTAGES, **_RESUMING}, PERCENTAGE_NAMES)
RESERVATION: Schema = {
    "type": "object",
    "properties": _RESERVING,
    "required": ["flavor", "count", "starts", "seconds"],
}
REQUEST: Schema = {
    "type": "object",
    "properties": {"request": {"description": "Opaque, and versioned.", "type": "object"}},
    "required": ["request"],
}
