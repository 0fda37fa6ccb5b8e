"""A Nova server group, which says where its members may run."""

from collections.abc import Mapping
from dataclasses import dataclass

AFFINITY = "affinity"
ANTI_AFFINITY = "anti-affinity"
SOFT_AFFINITY = "soft-affinity"
SOFT_ANTI_AFFINITY = "soft-anti-affinity"
POLICIES = (AFFINITY, ANTI_AFFINITY, SOFT_AFFINITY, SOFT_ANTI_AFFINITY)


# Compared by identity, so that it can be a key.
@dataclass(frozen=True, eq=False)
class ServerGroup:
    policy: str
    members: Mapping[str, str]
    """The host of each member that has one, by id."""
    max_per_host: int = 1
    """Under anti-affinity."""
