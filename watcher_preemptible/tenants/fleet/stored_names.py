"""Servers and journals outlive an upgrade, and may spell a name as YAML 1.1 read it: 7 for 007."""

import re
from collections.abc import Collection

from watcher_preemptible.common.durations import to_number
from watcher_preemptible.common.errors import PreemptibleError


def as_number(name: str) -> str:
    """Return the whole number that YAML 1.1 makes of a name, and else the name."""
    digits = name.replace("_", "")
    if re.fullmatch(r"0[0-7_]+", name):
        return str(int(digits, 8))
    if re.fullmatch(r"[1-9][0-9_]*|0x_*[0-9a-fA-F][0-9a-fA-F_]*|0b_*[01][01_]*", name):
        return str(int(digits, 0))
    number = to_number(digits) if name[0].isdigit() else None
    return str(number) if isinstance(number, float) and number.is_integer() else name


def stored_as_number(fleet: str, found: str) -> PreemptibleError:
    """Return the refusal of a fleet that looks new, while ``found`` bears its name as a number.

    It is not adopted, since it may be another fleet's.
    """
    stored = as_number(fleet)
    return PreemptibleError(
        f"the fleet {fleet} looks new, but an earlier release read its name as {stored}, and the "
        f"fleet {stored} has {found}; write 'name: {stored}' to go on with that fleet, or choose "
        "another name"
    )


def provider_of(tagged: str, providers: Collection[str]) -> str:
    """Return the provider that a server's tag means, or the tag if the file has no such one."""
    if tagged in providers:
        return tagged
    return next((name for name in providers if as_number(name) == tagged), tagged)
