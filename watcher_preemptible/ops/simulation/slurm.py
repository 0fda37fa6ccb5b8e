"""Reads what is particular to the output of Slurm's ``sacct``."""

import re
from collections.abc import Collection

from watcher_preemptible.ops.simulation import cells
from watcher_preemptible.ops.simulation.sheet import SheetRow

COLUMNS = frozenset({"nnodes", "alloctres", "reqmem"})
"""The columns that are read here. Only ``sacct`` writes them."""

_MOST_NODES = 10_000
_STEP = re.compile(r"(\d+(?:[_+]\d+)?)\.(.+)")
_STEP_NAMES = frozenset({"batch", "extern", "interactive"})
_NO_START = frozenset({"None", "Unknown"})
_COLUMN_OF_TRES = {"cpu": "vcpus", "mem": "ram", "node": "nnodes", "gres/gpu": "gpus"}


class Steps:
    """Tells the steps of a job, which share its room, from the jobs. Rows come in their order."""

    def __init__(self) -> None:
        self._job: dict[str, str] = {}

    def includes(self, row: SheetRow) -> bool:
        own, job = row.cells, self._job
        if "jobid" in own:
            # Other batch systems put a dot into a job's id, and pandas writes 11 as 11.0.
            step = _STEP.fullmatch(own["jobid"])
            is_step = bool(step and (step[2] in _STEP_NAMES or step[1] == job.get("jobid")))
        else:
            is_step = own.get("jobname") in _STEP_NAMES and own.get("arrival") == job.get("arrival")
        if not is_step:
            self._job = own
        return is_step


def never_started(row: SheetRow, columns: Collection[str]) -> bool:
    """Say whether a job still waits, or was cancelled while it did."""
    if row.cells.get("arrival") in _NO_START:
        return True
    if COLUMNS.isdisjoint(columns) or "alloctres" in row.cells:
        return False
    # In older releases, such a job starts when it is cancelled.
    never_ran = row.cells.get("duration") in ("0", "00:00:00") and "alloctres" in columns
    return never_ran or "arrival" not in row.cells or row.cells.get("vcpus") == "0"


def with_sizes(row: SheetRow) -> SheetRow:
    """Fill the sizes that a row lacks from what the job was given, or else asked for."""
    given = row.read("alloctres", _trackable_resources) if "alloctres" in row.cells else {}
    asked = {"ram": row.cells["reqmem"]} if "reqmem" in row.cells else {}
    # The row's own cells win, and stay first.
    return SheetRow(row.line, row.cells | asked | given | row.cells) if given or asked else row


def node_count(row: SheetRow) -> int:
    return row.read("nnodes", _node_count) if "nnodes" in row.cells else 1


def _node_count(text: str) -> int:
    # Without --noconvert, sacct writes 2048 as 2K.
    count = cells.amount(text.removesuffix("K"), True) * (1024 if text.endswith("K") else 1)
    if not 1 <= count <= _MOST_NODES:
        raise ValueError(f"write a number from 1 to {_MOST_NODES}")
    return count


def _trackable_resources(text: str) -> dict[str, str]:
    """Read ``cpu=4,gres/gpu=2,mem=16G,node=1``, and return it as cells."""
    pairs = [pair.strip().split("=") for pair in text.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("write it as sacct does, such as cpu=4,gres/gpu=2,mem=16G")
    found = {_COLUMN_OF_TRES[name]: amount for name, amount in pairs if name in _COLUMN_OF_TRES}
    # A site may track GPUs by their model too, or only so.
    by_model = [cells.amount(n, True) for name, n in pairs if name.startswith("gres/gpu:")]
    return {"gpus": str(sum(by_model))} | found if by_model else found
