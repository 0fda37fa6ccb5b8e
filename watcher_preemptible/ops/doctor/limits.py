"""Whether the limits of our service in Keystone limit anything."""

import difflib
from collections.abc import Iterator

from watcher_preemptible.common.text import plain
from watcher_preemptible.ops.doctor.installation import Fault, Installation
from watcher_preemptible.policy.quota import STANDARD_NAMES, is_resource_name
from watcher_preemptible.readers.limits import read_limits

_SIMILARITY = 0.8


def misspelt(installation: Installation) -> Iterator[Fault]:
    # Keystone takes a project's limit only under a name that is registered.
    for name in sorted(read_limits(installation.clients).defaults):
        if not is_resource_name(name):
            meant = _meant_by(name) or "a name like spot:servers or spot:class:VCPU"
            yield Fault(
                f"the registered limit {plain(name, 80)} has an unknown name, so it limits nothing",
                f"Replace it with {meant}.",
            )


def _meant_by(name: str) -> str | None:
    known = {each.lower(): each for each in STANDARD_NAMES}
    close = difflib.get_close_matches(name.lower(), known, 1, _SIMILARITY)
    return known[close[0]] if close else None
