"""Counts preemptions, moves and failures from the ledger's records."""

import time
from collections import Counter
from itertools import product

from prometheus_client.core import Metric

from watcher_preemptible.engine.decision import DRAIN, REQUEST
from watcher_preemptible.model.flavor import DELETE, MAX_NOTICE_SECONDS, SHELVE
from watcher_preemptible.ops.exporter.families import counter, gauge
from watcher_preemptible.records.activity import HOUR
from watcher_preemptible.records.history import (
    CAUSES,
    MANUAL,
    MOVED,
    PREEMPTED,
    ActionSource,
    RecentActions,
    cause_of,
    displaced,
    preempted,
)
from watcher_preemptible.records.inputs import EarlyEnd

_ACTIONS = (DELETE, SHELVE)
_MOVE_CAUSES = (REQUEST, DRAIN, MANUAL)
_MOVE_OUTCOMES = (MOVED, "failed")


class PreemptionCounter:
    """Counts each action once, from its own start on."""

    def __init__(self, records: ActionSource) -> None:
        self._recent = RecentActions(records, HOUR + MAX_NOTICE_SECONDS)
        self._start = int(time.time())  # Watcher's own times are in whole seconds.
        self._done_ids: set[str] = set()
        self._failed_ids: set[str] = set()
        # A series must exist at 0, or Prometheus misses its first increase.
        self._done = Counter(dict.fromkeys(product(_ACTIONS, CAUSES), 0))
        self._early = Counter(dict.fromkeys(EarlyEnd.ALL, 0))
        self._move_ids: set[str] = set()
        self._moves = Counter(dict.fromkeys(product(_MOVE_CAUSES, _MOVE_OUTCOMES), 0))
        self._failed = Counter(dict.fromkeys(_ACTIONS, 0))

    def read(self) -> list[Metric]:
        now = time.time()
        records = self._recent.read(now)
        # While an action is under way, Nova can still refuse its order.
        done = preempted((record for record in records if not record.unfinished), self._start)
        failures = [record for record in records if record.action and record.state == "FAILED"]
        victims = [r for r in done if r.outcome == PREEMPTED and r.action_id not in self._done_ids]
        self._done.update((each.action, cause_of(each.cause)) for each in victims)
        self._early.update(each.notice_ended_by for each in victims if each.notice_ended_by)
        self._failed.update(
            str(each.action)
            for each in failures
            if each.updated >= self._start and each.id not in self._failed_ids
        )
        self._done_ids = {each.action_id for each in done}
        self._failed_ids = {each.id for each in failures}
        ended = [
            each
            for each in displaced(r for r in records if r.is_move and r.updated >= self._start)
            if each.outcome in _MOVE_OUTCOMES
        ]
        new = (each for each in ended if each.action_id not in self._move_ids)
        self._moves.update((cause_of(each.cause), each.outcome) for each in new)
        self._move_ids = {each.action_id for each in ended}
        return [
            counter(
                "moves",
                "Live migrations that have ended since the exporter started.",
                ("cause", "outcome"),
                [(*labels, count) for labels, count in self._moves.items()],
            ),
            counter(
                "preemptions",
                "Servers preempted since the exporter started.",
                ("action", "cause"),
                [(*labels, count) for labels, count in self._done.items()],
            ),
            counter(
                "notices_ended_early",
                "Servers preempted since the exporter started whose tenant ended the notice early.",
                ("by",),
                self._early.items(),
            ),
            counter(
                "failures",
                "Preemptions that failed since the exporter started.",
                ("action",),
                self._failed.items(),
            ),
            gauge(
                "preemptions_last_hour",
                "Servers preempted in the last hour.",
                (),
                [[sum(each.outcome == PREEMPTED for each in preempted(records, now - HOUR))]],
            ),
            gauge(
                "failures_last_hour",
                "Preemptions that failed in the last hour.",
                (),
                [[sum(each.updated >= now - HOUR for each in failures)]],
            ),
        ]
