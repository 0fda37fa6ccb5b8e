"""What each row of a workload asks for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import FLAG, Flavor
from watcher_preemptible.model.request import Demand
from watcher_preemptible.ops.simulation import cells
from watcher_preemptible.ops.simulation.sheet import SheetRow
from watcher_preemptible.policy import validation
from watcher_preemptible.policy.parameters import find_flavor

RESOURCE = "resources:"
SIZES = ("vcpus", "ram", "disk")
FROM_VOLUME = "boot_from_volume"
_MEGABYTES_IN = {"ram": 1, "disk": 1024}


class RowFlavors:
    """Rows that ask for the same share one flavor."""

    def __init__(self, listed: Mapping[str, Flavor], columns: Sequence[str], english: bool) -> None:
        self._listed, self._english = listed, english
        self._sizes = [*SIZES, *(name for name in columns if name.startswith(RESOURCE))]
        self._made: dict[tuple[Any, ...], tuple[Flavor | None, bool]] = {}
        #: The lines that name each flavor that the cloud does not have, by whether they say more.
        self.retired_with_size: dict[str, list[int]] = defaultdict(list)
        self.retired_without_size: dict[str, list[int]] = defaultdict(list)

    def of(self, row: SheetRow) -> Flavor | None:
        """Return ``None`` if the row has nothing but a retired flavor."""
        key = tuple(map(row.cells.get, ("flavor", "spot", FROM_VOLUME, *self._sizes)))
        if key not in self._made:
            try:
                listed = self._find(row.cells["flavor"]) if "flavor" in row.cells else None
                self._made[key] = self._make(row, listed), "flavor" in row.cells and not listed
            except InvalidParameters as error:
                raise row.error(str(error).removeprefix("request_flavor: ")) from None
        flavor, retired = self._made[key]
        if retired:
            lines = self.retired_with_size if flavor else self.retired_without_size
            lines[row.cells["flavor"]].append(row.line)
        return flavor

    def _find(self, name: str) -> Flavor | None:
        try:
            return find_flavor(self._listed, name)
        except InvalidParameters:
            # An apostrophe keeps a name like -small from being a formula in a spreadsheet.
            return self._listed.get(name.removeprefix("'"))

    def _make(self, row: SheetRow, flavor: Flavor | None) -> Flavor | None:
        if flavor is None:
            if "flavor" in row.cells and not {"vcpus", "ram"} <= row.cells.keys():
                return None
            flavor = self._from_sizes(row)
        elif FROM_VOLUME in row.cells and row.read(FROM_VOLUME, cells.flag):
            flavor = replace(flavor, disk=0)
        if "spot" in row.cells:
            spot = row.read("spot", cells.flag)
            flavor = replace(flavor, extra_specs={**flavor.extra_specs, FLAG: str(spot)})
        Demand.of_flavor(flavor)
        return flavor

    def _from_sizes(self, row: SheetRow) -> Flavor:
        amounts = {
            column: row.read(column, cells.amount, self._english, _MEGABYTES_IN.get(column))
            for column in self._sizes
            if column in row.cells or column in ("vcpus", "ram")
        }
        vcpus, ram, disk = (amounts.pop(column, 0) for column in SIZES)
        specs = {
            RESOURCE + validation.resource_class(column, column.removeprefix(RESOURCE)): str(amount)
            for column, amount in amounts.items()
        }
        return Flavor("the row", vcpus, ram, disk, extra_specs=specs)
