"""Nova's own check of unified limits, whose signature differs between releases."""

import re
from collections.abc import Mapping
from typing import Any

from nova import exception
from nova.limit import placement


def over_unified_limit(context: Any, spec: Any, deltas: Mapping[str, int]) -> str | None:
    """Return the limits that the project would exceed with that much more."""
    if enforce := getattr(placement, "enforce_num_instances_and_resources", None):
        asked = [spec]
    else:  # Before Nova 34.
        enforce, asked = placement.enforce_num_instances_and_flavor, [spec.flavor, spec.is_bfv]
    try:
        enforce(context, spec.project_id, *asked, 0, 0, delta_updates=dict(deltas))
    except exception.TooManyInstances as error:
        # It also lists the unregistered ones, with a limit of 0, though it may not enforce them.
        over = re.findall(r"Resource (\S+) is over limit of [1-9]", str(error))
        return " and ".join(over) or "a resource"
    return None
