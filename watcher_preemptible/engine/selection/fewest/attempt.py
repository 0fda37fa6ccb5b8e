"""What one method of search found, and what it proved."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Attempt:
    ranks: Sequence[int] = ()
    """The positions of its victims among the candidates. They may not meet every target."""
    bound: int = 0
    """No set that meets the targets is smaller."""
