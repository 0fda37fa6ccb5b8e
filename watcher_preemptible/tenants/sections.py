"""A section of a YAML file is a dataclass. Each key is a field, annotated with its JSON schema."""

from dataclasses import MISSING, fields
from typing import Any, get_args


def schema_of(section: Any, **overrides: Any) -> dict[str, Any]:
    keys = [each for each in fields(section) if hasattr(each.type, "__metadata__")]
    return {
        "type": "object",
        "additionalProperties": False,
        "required": [key.name for key in keys if key.default is key.default_factory is MISSING],
        "properties": {key.name: get_args(key.type)[1] for key in keys},
        **overrides,
    }
