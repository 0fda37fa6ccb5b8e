"""What a route is asked, and the list that it answers with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import InvalidParameters


@dataclass(frozen=True)
class Asked:
    project_id: str | None
    """``None`` stands for all."""
    limit: int = 0
    marker: str = ""
    """The key of the last row of the page before."""

    def after(self, *kinds: type) -> tuple[Any, ...] | None:
        """Return the parts of a marker that :func:`key_of` has made, if there is one."""
        if not self.marker:
            return None
        pattern = "_".join("([0-9]{15})" if kind is int else "([a-z0-9-]+)" for kind in kinds)
        if not (match := re.fullmatch(pattern, self.marker)):
            raise InvalidParameters("marker: take it from the link to the next page")
        return tuple(kind(part) for kind, part in zip(kinds, match.groups(), strict=True))


@dataclass(frozen=True)
class Rows:
    as_of: float
    by_key: Mapping[str, Json] | None = None
    """A list is in the order of its keys. It must go one row beyond the page, if there is one."""
    more: Json = field(default_factory=dict)


def key_of(*parts: int | str) -> str:
    """Return text that sorts as the parts do."""
    return "_".join(f"{part:015}" if isinstance(part, int) else part for part in parts)
