"""Tells a row of totals from that of a server, project or flavor which is named Total or sum."""

import contextlib

from watcher_preemptible.ops.simulation import cells
from watcher_preemptible.ops.simulation.row_flavors import RowFlavors
from watcher_preemptible.ops.simulation.sheet import SheetRow, column_of

_LABELS = frozenset({"total", "totals", "grand_total", "sum"})


class Totals:
    """Rows come in their order."""

    def __init__(self, flavors: RowFlavors, english: bool) -> None:
        self._flavors, self._english = flavors, english
        self._vcpus_above = 0.0

    def includes(self, row: SheetRow) -> bool:
        column, first = next(iter(row.cells.items()))
        vcpus = 0.0
        with contextlib.suppress(KeyError, ValueError):
            vcpus = cells.number(row.cells["vcpus"], self._english)
        if column_of(first) in _LABELS and not self._is_server(row, column, vcpus):
            return True
        self._vcpus_above += vcpus
        return False

    def _is_server(self, row: SheetRow, labelled: str, vcpus: float) -> bool:
        if labelled == "arrival" or "arrival" not in row.cells:
            return False
        if (name := row.cells.get("flavor")) and (labelled != "flavor" or self._flavors.find(name)):
            return True
        # A sum can have a number in every column, but no yes or no.
        is_sum = vcpus == self._vcpus_above and not any(map(cells.is_word_flag, row.cells.values()))
        return bool(vcpus) and not is_sum
