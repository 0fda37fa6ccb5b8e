"""What spot costs the others: boots that wait or are refused, and servers that stay shelved."""

import time
from collections import Counter

from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import OVERLAP_SECONDS, to_seconds, to_text
from watcher_preemptible.ledger.boot_outcomes import ABANDONED, REFUSED, SERVED, WAITING
from watcher_preemptible.model.refusal import NO_CAPACITY, OVER_QUOTA
from watcher_preemptible.ops.exporter.families import PREFIX, counter, gauge
from watcher_preemptible.records.activity import HOUR
from watcher_preemptible.records.history import CAUSES
from watcher_preemptible.tenants.ledger_client import LedgerApi, up_to_date

_ENDS = (SERVED, REFUSED, ABANDONED)
_WAIT_BUCKETS = (5, 15, 30, 60, 120, 300, 600, 1800, float("inf"))
_SPOT_REASONS = {NO_CAPACITY: "no-capacity", OVER_QUOTA: "over-quota", "": "other"}


class HarmCounter:
    """Counts each boot once, from its own start on."""

    def __init__(self, ledger: LedgerApi) -> None:
        self._ledger = ledger
        self._start = self._read_at = time.time()
        self._counted: set[int] = set()
        # A series must exist at 0, or Prometheus misses its first increase.
        self._waits = {end: Counter[float]() for end in _ENDS}
        self._seconds_waited = dict.fromkeys(_ENDS, 0.0)
        self._refused_spot = dict.fromkeys(_SPOT_REASONS.values(), 0)

    def read(self) -> list[Metric]:
        now = time.time()
        since = to_text(min(now - HOUR, self._read_at - OVERLAP_SECONDS))
        boots = up_to_date(self._ledger.listing("boots", since=since)).items
        shelved = up_to_date(self._ledger.listing("shelved")).items
        ended = [each for each in boots if each["outcome"] != WAITING]
        for boot in ended:
            if _end_of(boot) >= int(self._start) and boot["id"] not in self._counted:
                self._count(boot)
        self._counted, self._read_at = {each["id"] for each in ended}, now
        waits = [each["waited_seconds"] for each in boots if each["outcome"] == WAITING]
        refused = [b for b in ended if b["outcome"] == REFUSED and _end_of(b) >= now - HOUR]
        return [
            self._wait_histogram(),
            counter(
                "refused_spot_boots",
                "Spot boots that found no host since the exporter started.",
                ("reason",),
                self._refused_spot.items(),
            ),
            gauge(
                "refused_boots_last_hour",
                "Boots that found no host in the last hour.",
                ("kind",),
                [
                    ("spot", sum(each["spot"] for each in refused)),
                    ("on-demand", sum(not each["spot"] for each in refused)),
                ],
            ),
            gauge("waiting_boots", "On-demand servers that wait for room.", (), [[len(waits)]]),
            gauge(
                "longest_wait_seconds",
                "The longest time that a waiting on-demand server has waited for room.",
                (),
                [[max(waits, default=0)]],
            ),
            *_shelved_metrics(shelved, now),
        ]

    def _count(self, boot: Json) -> None:
        if boot["spot"]:
            marker = next(each for each in _SPOT_REASONS if each in (boot["reason"] or ""))
            self._refused_spot[_SPOT_REASONS[marker]] += 1
            return
        seconds, end = boot["waited_seconds"], boot["outcome"]
        self._waits[end].update(bound for bound in _WAIT_BUCKETS if seconds <= bound)
        self._seconds_waited[end] += seconds

    def _wait_histogram(self) -> Metric:
        family = HistogramMetricFamily(
            f"{PREFIX}boot_wait_seconds",
            "The waits of on-demand servers for room that have ended since the exporter started.",
            labels=["outcome"],
        )
        for end, counts in self._waits.items():
            buckets = [(floatToGoString(bound), counts[bound]) for bound in _WAIT_BUCKETS]  # type: ignore[no-untyped-call]
            family.add_metric([end], buckets, self._seconds_waited[end])
        return family


def _shelved_metrics(shelved: list[Json], now: float) -> list[Metric]:
    ages: dict[str, list[float]] = {cause: [] for cause in CAUSES}
    for each in shelved:
        ages[each["cause"]].append(now - to_seconds(each["preempted_at"]))
    return [
        gauge(
            "shelved_servers",
            "Servers that preemption has shelved, and that are still shelved.",
            ("cause",),
            [(cause, len(own)) for cause, own in ages.items()],
        ),
        gauge(
            "shelved_oldest_seconds",
            "The longest time that a preempted server has been shelved.",
            ("cause",),
            [(cause, max(own, default=0)) for cause, own in ages.items()],
        ),
    ]


def _end_of(boot: Json) -> float:
    return to_seconds(boot["since"]) + float(boot["waited_seconds"])
