"""Checks a workload's header, and says which columns that seem to matter are left out."""

import re
from collections.abc import Iterator, Sequence

from watcher_preemptible.common.text import plain
from watcher_preemptible.ops.simulation import slurm
from watcher_preemptible.ops.simulation.sheet import Sheet

RESOURCE = "resources:"
SIZES = ("vcpus", "ram", "disk")
FROM_VOLUME = "boot_from_volume"

_ONLY_ONCE = frozenset({"arrival", "duration", "spot", "flavor", "project", *SIZES})
_READ = _ONLY_ONCE | {"gpus", "alloccpus"} | slurm.COLUMNS
# Such as spot, is_spot, IsPreemptible, "Spot instance?" and "spot (y/n)".
_SPOT = re.compile(
    r"(is_?)?(spot|preempt[ai]ble|interruptible)(_?(instance|server|vm|job|flag))?\??(_?\(.*\))?"
)
_LIKE_SPOT = re.compile(r"(\b|_)spot|preempt[ai]b|on_?demand|lifecycle")
_LIKE_A_RESOURCE = re.compile(
    r"gpu|cpu|fpga|^custom_|(\b|_)(cores?|mem|memory|ram|disks?|swap|ephemeral)(\b|_)"
)


def spot_columns(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if _SPOT.fullmatch(name)]


def check_columns(sheet: Sheet) -> None:
    """Raise ``InvalidFile`` unless the columns can say what each row asks for."""
    columns = sheet.columns
    once = [name for name in columns if name in _ONLY_ONCE or name.startswith(RESOURCE)]
    if repeated := [name for name in once if once.count(name) > 1]:
        raise sheet.error(f"the column {plain(repeated[0], 60)} is repeated")
    has_sizes = "vcpus" in columns and ("ram" in columns or "reqmem" in columns)
    if not (has_sizes or "flavor" in columns or "alloctres" in columns):
        raise sheet.error("add the column flavor, or both vcpus and ram")


def ignored_columns(columns: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each column that looks as if it should have been read."""
    for name in columns:
        if name in _READ or name.startswith(RESOURCE) or _SPOT.fullmatch(name):
            continue
        if _LIKE_SPOT.search(name) and not spot_columns(columns):
            yield (
                f"The column {plain(name, 60)} is ignored. To say which rows are spot servers, "
                "give yes or no in a column spot."
            )
        elif _LIKE_A_RESOURCE.search(name):
            yield (
                f"The column {plain(name, 60)} is ignored. A row without a flavor takes its size "
                "from vcpus, ram, disk, gpus and resources:CLASS, such as resources:PGPU."
            )
