"""Turns the ledger's sums of a month into the report's table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.common.text import counted
from watcher_preemptible.ops.report.gpus import devices_of, is_gpu
from watcher_preemptible.ops.report.labels import NameOf, owners_name
from watcher_preemptible.records.history import CAUSES, MOVED, RESUMED
from watcher_preemptible.tenants.pricing.price import Tariff

_Row = dict[str, Any]


class ReportTable:
    def __init__(
        self,
        report: Json,
        keys: Sequence[str],
        gpus: Collection[str] = (),
        tariff: Tariff | None = None,
    ) -> None:
        """A ``tariff`` takes the place of the cloud's own prices."""
        self._report, self._keys, self._tariff = report, keys, tariff
        self._flavors = {key: flavor_of(body) for key, body in report["flavors"].items()}
        self._named_gpus = {name.strip().upper() for name in gpus}
        self._devices = {key: devices_of(flavor) for key, flavor in self._flavors.items()}
        self._has_prices = bool(tariff or report["has_prices"])
        self._currency = tariff.currency if tariff else report["currency"]

    def rows(self, name_of_project: NameOf) -> list[_Row]:
        """Return them in the order of their names, and the total last."""
        names: dict[str, Callable[[str], str | None]] = {
            "project": name_of_project,
            "owner": lambda ids: owners_name(ids, name_of_project),
        }
        labelled = []
        for sums in self._report["rows"]:
            labels = [
                (own_id, names[key](own_id) if key in names else name)
                for key, (own_id, name) in zip(self._keys, sums["labels"], strict=True)
            ]
            labelled.append((labels, sums))
        labelled.sort(key=lambda each: [_place(*label) for label in each[0]])
        rows = [self._row(",".join(self._keys), labels, sums) for labels, sums in labelled]
        nothing = [(None, None)] * (len(self._keys) - 1)
        return [*rows, self._row("total", [(None, "Total"), *nothing], self._report["total"])]

    def gaps(self) -> Iterator[str]:
        """Yield a line for each thing that the figures lack."""
        yield from self._report["gaps"]
        runs = self._of_spot(self._report["total"]["runs"]) if self._has_prices else ()
        if names := {self._flavors[run["flavor"]].name for run in runs if not self._price(run)}:
            yield f"There is no price for {', '.join(sorted(names))}, so their rows have no cost."

    def remarks(self) -> Iterator[str]:
        """Yield a line for each thing that may surprise."""
        if failed := self._report["total"]["failed_orders"]:
            yield f"Not counted: {counted(failed, 'preemption')} that Nova began and failed."
        devices = {name for own in self._devices.values() for name in own}
        if others := sorted(name for name in devices if not is_gpu(name, self._named_gpus)):
            yield f"Not counted as GPUs, unless named with --gpu: {', '.join(others)}."
        if unused := sorted(self._named_gpus - devices):
            yield f"--gpu: no server in this report has {', '.join(unused)}."

    def _row(self, kind: str, labels: Sequence[tuple[str | None, str | None]], sums: Json) -> _Row:
        row: _Row = {"Kind": kind}
        for key, (own_id, name) in zip(self._keys, labels, strict=True):
            titles = (f"{key.title()} ID", key.title()) if self._keys[1:] else ("ID", "Name")
            row |= zip(titles, (own_id, name), strict=True)
        row.pop("Use ID", None)  # A kind of use has only a name.
        runs, events = sums["runs"], sums["events"]
        by_cause = {cause.title(): events.get(cause, 0) for cause in CAUSES}
        row |= {
            "Servers": sums["servers"],
            "Hours Run": _hours(sum(run["seconds"] for run in runs)),
            "vCPU Hours": _hours(sum(run["seconds"] * self._vcpus(run) for run in runs)),
            "GPU Hours": _hours(sum(run["seconds"] * self._gpus(run) for run in runs)),
            "Hours Shelved": _hours(sums["shelved_seconds"]),
            "Preemptions": sum(by_cause.values()),
            **by_cause,
            "With Notice": sums["notices"],
            "Notice Seconds": sums["notice_seconds"],
            "Moves": events.get(MOVED, 0),
            "Resumptions": events.get(RESUMED, 0),
        }
        if "owner" in self._keys:
            del row["Hours Shelved"]  # A shelved server uses no host.
        if self._has_prices:
            row |= {"Cost": self._cost(runs), "Currency": self._currency}
        return row

    def _of_spot(self, runs: Sequence[Json]) -> list[Json]:
        return [run for run in runs if self._flavors[run["flavor"]].preemptible]

    def _vcpus(self, run: Json) -> int:
        return self._flavors[run["flavor"]].vcpus

    def _gpus(self, run: Json) -> int:
        devices = self._devices[run["flavor"]].items()
        return sum(count for name, count in devices if is_gpu(name, self._named_gpus))

    def _price(self, run: Json) -> float:
        if self._tariff:
            return self._tariff.price(self._flavors[run["flavor"]], run["zone"] or "").amount
        return float(run["price_per_hour"] or 0)

    def _cost(self, all_runs: Sequence[Json]) -> float | None:
        """Return the cost of the spot hours. A flavor without a price is never taken as free."""
        runs = self._of_spot(all_runs)
        if all_runs and not runs:
            return None
        prices = list(map(self._price, runs))
        cost = sum(price * run["seconds"] / 3600 for price, run in zip(prices, runs, strict=True))
        return round(cost, 6) if all(prices) else None


def _place(own_id: str | None, name: str | None) -> tuple[bool, str, str]:
    return not name, (name or "").casefold(), own_id or ""


def _hours(seconds: int) -> float:
    return round(seconds / 3600, 3)
