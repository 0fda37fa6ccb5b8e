"""What each server of a workload's row asks for."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import FLAG, Flavor
from watcher_preemptible.model.request import Demand
from watcher_preemptible.ops.simulation import cells, devices
from watcher_preemptible.ops.simulation.columns import FROM_VOLUME, RESOURCE, SIZES, spot_columns
from watcher_preemptible.ops.simulation.sheet import Sheet, SheetRow
from watcher_preemptible.policy import validation
from watcher_preemptible.policy.parameters import find_flavor

_MEGABYTES_IN = {"ram": 1, "disk": 1024}


class RowFlavors:
    """Rows that ask for the same share one flavor."""

    def __init__(self, listed: Mapping[str, Flavor], gpu_class: str | None, sheet: Sheet) -> None:
        self._listed, self._gpu_class, self._english = listed, gpu_class, sheet.english
        self._sizes = [*SIZES, *(name for name in sheet.columns if name.startswith(RESOURCE))]
        self._spot_columns = spot_columns(sheet.columns)
        self._read = ("flavor", FROM_VOLUME, "gpus", *self._spot_columns, *self._sizes)
        self._made: dict[tuple[Any, ...], tuple[Flavor | None, bool]] = {}
        #: The lines that name each flavor that the cloud does not have, by whether they say more.
        self.retired_with_size: dict[str, list[int]] = defaultdict(list)
        self.retired_without_size: dict[str, list[int]] = defaultdict(list)

    def of(self, row: SheetRow, count: int) -> Flavor | None:
        """Return the flavor of each of ``count`` servers, which share the row's sizes.

        Return ``None`` if the row has nothing but a retired flavor.
        """
        key = count, *map(row.cells.get, self._read)
        if key not in self._made:
            try:
                listed = self.find(name) if (name := row.text("flavor")) else None
                self._made[key] = self._make(row, listed, count), bool(name and not listed)
            except InvalidParameters as error:
                raise row.error(str(error).removeprefix("request_flavor: ")) from None
        flavor, retired = self._made[key]
        if retired:
            lines = self.retired_with_size if flavor else self.retired_without_size
            lines[row.cells["flavor"]].append(row.line)
        return flavor

    def find(self, name: str) -> Flavor | None:
        try:
            return find_flavor(self._listed, name)
        except InvalidParameters:
            # An apostrophe keeps a name like -small from being a formula in a spreadsheet.
            return self._listed.get(name.removeprefix("'"))

    def _make(self, row: SheetRow, flavor: Flavor | None, count: int) -> Flavor | None:
        if flavor is None:
            if "flavor" in row.cells and not {"vcpus", "ram"} <= row.cells.keys():
                return None
            flavor = self._from_sizes(row, count)
        elif FROM_VOLUME in row.cells and row.read(FROM_VOLUME, cells.flag):
            flavor = replace(flavor, disk=0)
        if (spot := self._spot(row)) is not None:
            flavor = replace(flavor, extra_specs={**flavor.extra_specs, FLAG: str(spot)})
        gpus = row.read("gpus", cells.gpus, self._english) if "gpus" in row.cells else 0
        if gpus != 0 and not devices.holds_device(flavor):
            flavor = devices.with_gpus(flavor, gpus and math.ceil(gpus / count), self._gpu_class)
        Demand.of_flavor(flavor)
        return flavor

    def _spot(self, row: SheetRow) -> bool | None:
        said = {
            name: row.read(name, cells.flag) for name in self._spot_columns if name in row.cells
        }
        if len(set(said.values())) > 1:
            raise row.error(f"{' and '.join(said)} disagree")
        return next(iter(said.values()), None)

    def _from_sizes(self, row: SheetRow, count: int) -> Flavor:
        amounts: dict[str, int] = {}
        for column in self._sizes:
            if column in row.cells or column in ("vcpus", "ram"):
                # Slurm gives memory for each CPU as 4000Mc, and for each node as 16Gn.
                times = {"c": amounts["vcpus"], "n": count} if column == "ram" else {}
                unit = _MEGABYTES_IN.get(column)
                amounts[column] = row.read(column, cells.amount, self._english, unit, times)
        amounts = {column: math.ceil(total / count) for column, total in amounts.items()}
        vcpus, ram, disk = (amounts.pop(column, 0) for column in SIZES)
        specs = {
            RESOURCE + validation.resource_class(column, column.removeprefix(RESOURCE)): str(amount)
            for column, amount in amounts.items()
        }
        return Flavor("the row", vcpus, ram, disk, extra_specs=specs)
