"""Turns the ledger's sums of a month into the report's table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.common.text import counted
from watcher_preemptible.ops.report.gpus import devices_of, is_gpu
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

    def rows(self, name_of_project: Callable[[str | None], str | None]) -> list[_Row]:
        """Return them in the order of their names, and the total last."""
        labelled = []
        for sums in self._report["rows"]:
            labels = [
                (own_id, name_of_project(own_id) if key == "project" else name)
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
        runs = self._report["total"]["runs"] if self._has_prices else ()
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
            yield f"--gpu: no spot server of that month has {', '.join(unused)}."

    def _row(self, kind: str, labels: Sequence[tuple[str | None, str | None]], sums: Json) -> _Row:
        row: _Row = {"Kind": kind}
        for key, (own_id, name) in zip(self._keys, labels, strict=True):
            titles = (f"{key.title()} ID", key.title()) if self._keys[1:] else ("ID", "Name")
            row |= zip(titles, (own_id, name), strict=True)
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
        if self._has_prices:
            row |= {"Cost": self._cost(runs), "Currency": self._currency}
        return row

    def _vcpus(self, run: Json) -> int:
        return self._flavors[run["flavor"]].vcpus

    def _gpus(self, run: Json) -> int:
        devices = self._devices[run["flavor"]].items()
        return sum(count for name, count in devices if is_gpu(name, self._named_gpus))

    def _price(self, run: Json) -> float:
        if self._tariff:
            return self._tariff.price(self._flavors[run["flavor"]], run["zone"] or "").amount
        return float(run["price_per_hour"] or 0)

    def _cost(self, runs: Sequence[Json]) -> float | None:
        """A flavor without a price is never taken as free."""
        prices = list(map(self._price, runs))
        cost = sum(price * run["seconds"] / 3600 for price, run in zip(prices, runs, strict=True))
        return round(cost, 6) if all(prices) else None


def _place(own_id: str | None, name: str | None) -> tuple[bool, str, str]:
    return not name, (name or "").casefold(), own_id or ""


def _hours(seconds: int) -> float:
    return round(seconds / 3600, 3)
