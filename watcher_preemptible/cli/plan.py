"""``openstack preemptible plan``."""

import argparse
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments, parse_parameters
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.cloud_source import CloudSource, add_source_arguments
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_text

if TYPE_CHECKING:
    from watcher_preemptible.engine.decision import Decision
    from watcher_preemptible.engine.forecast import Forecast
    from watcher_preemptible.model.cloud import Instance
    from watcher_preemptible.policy.parameters import Parameters

_COLUMNS = ("ID", "Name", "Host", "Flavor", "Action", "Reason")
_IN_VAIN = "preempting it would not help, since not all of the reserved room can be made"


class Plan(Lister):
    """Show whom an audit would preempt or move, and why. Changes nothing."""

    def add_arguments(self, add: Arguments) -> None:
        add_source_arguments(add)
        add.parameters()
        add(
            "--project <project>",
            "Make the request as this project (name or id), on the hosts that it may use",
        )
        add("--long", "Also list each spot server that is passed over, with the reason")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.engine.decide import decide

        given = parse_parameters(parsed_args.parameters)
        source = CloudSource(self, parsed_args)
        project = None if parsed_args.project is None else source.project_id(parsed_args.project)
        self._forecast = None
        if source.is_reservation:
            self._forecast = forecast = source.forecast(
                given | ({"project": project} if project else {})
            )
            start = time.perf_counter()
            decision = forecast.decision
        else:
            parameters = _as_project(source.parameters(given), project)
            cloud = source.cloud(parameters)
            start = time.perf_counter()
            decision = decide(cloud, parameters)
        self._decision, self._seconds = decision, time.perf_counter() - start
        rows = [(m.instance, f"migrate to {m.destination}", m.reason) for m in decision.moves]
        rows += [(victim.instance, victim.action, victim.reason) for victim in decision.victims]
        if parsed_args.long:
            rows += [(instance, "none", reason) for instance, reason in self._passed_over()]
        return _COLUMNS, [(i.id, i.name, i.host, i.flavor.name, *verdict) for i, *verdict in rows]

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Iterable[Any]
    ) -> int:
        if parsed_args.formatter in ("json", "yaml"):
            document = {**_document(self._decision), "decision_seconds": self._seconds}
            document["reservation"] = self._forecast and _reservation(self._forecast)
            formatter: Any = self.formatter
            formatter.emit_one(
                list(document), list(document.values()), self.app.stdout, parsed_args
            )
            return 0
        if data or parsed_args.formatter != "table":
            super().produce_output(parsed_args, column_names, data)
        if parsed_args.formatter == "table":
            self._explain(self._decision)
        return 0

    def _passed_over(self) -> Iterator[tuple["Instance", str]]:
        from watcher_preemptible.engine.candidates import Reason

        is_unmet = self._forecast is not None and not self._decision.satisfied
        for why, some in self._decision.passed_over.items():
            in_vain = is_unmet and why is Reason.NOT_NEEDED
            yield from ((each, _IN_VAIN if in_vain else why.about(each)) for each in some)

    def _explain(self, decision: "Decision") -> None:
        if self._forecast:
            self.say(self._forecast.summary())
            decision = replace(decision, shortfalls=())  # The forecast has said them.
        self.say(replace(decision, passed_over={}, warnings=()).summary())
        tally = Counter(reason for _instance, reason in self._passed_over())
        if tally:
            self.say("Passed over:")
        for reason, count in tally.most_common():
            self.say(f"{count:6}  {reason}")
        for warning in decision.warnings:
            self.say(f"Warning: {warning}")


def _as_project(parameters: "Parameters", project_id: str | None) -> "Parameters":
    if project_id is None:
        return parameters
    if not parameters.has_request:
        raise InvalidParameters("--project: needs request_flavor or request_resources")
    return replace(parameters, request_project=project_id)


def _reservation(forecast: "Forecast") -> dict[str, Any]:
    occurrence, begins = forecast.occurrence, max(forecast.plan_at, forecast.cloud.taken_at)
    return {
        "name": occurrence.id.name,
        "start": to_text(int(occurrence.start)),
        "end": to_text(int(occurrence.end)),
        "plan_at": to_text(int(begins)) if forecast.decision.displaced_ids else None,
        "missing": forecast.missing,
        "summary": forecast.summary(),
    }


def _document(decision: "Decision") -> dict[str, Any]:
    from watcher_preemptible.engine.explanation import number

    request = decision.request
    return {
        "victims": [
            {**_instance(v.instance), "action": v.action, "cause": v.cause, "reason": v.reason}
            for v in decision.victims
        ],
        "moves": [
            {
                **_instance(m.instance),
                "destination": m.destination,
                "cause": m.cause,
                "reason": m.reason,
            }
            for m in decision.moves
        ],
        "indicators": decision.indicators,
        "satisfied": decision.satisfied,
        "proven": decision.proven,
        "headroom": {
            share.resource_class: {
                "target_percentage": float(share.target),
                "capacity": number(share.capacity),
                "free_before": number(share.free_before),
                "free_after": number(share.free_after),
                "shortfall": number(share.shortfall),
            }
            for share in decision.headroom
        },
        "request": request and {**asdict(request), "hosts": list(request.hosts)},
        "passed_over": [
            {**_instance(instance), "code": why.name.lower(), "reason": why.about(instance)}
            for why, some in decision.passed_over.items()
            for instance in some
        ],
        "shortfalls": list(decision.shortfalls),
        "warnings": list(decision.warnings),
    }


def _instance(instance: "Instance") -> dict[str, Any]:
    fields = {name: getattr(instance, name) for name in ("id", "name", "host", "project_id")}
    return {**fields, "flavor": instance.flavor.name}
