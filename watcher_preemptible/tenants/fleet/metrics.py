"""A running fleet's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.tenants.fleet.journal import Event
from watcher_preemptible.tenants.fleet.member import State
from watcher_preemptible.tenants.fleet.reconciler import CREATED, LOST, REFUSED
from watcher_preemptible.tenants.fleet.runner import Runner

_PREFIX = "watcher_preemptible_fleet_"
_COUNTED = {
    CREATED: "Servers that were asked for.",
    LOST: "Servers that were preempted, broke or vanished.",
    REFUSED: "Requests that Nova refused, at once or late.",
}


class Metrics(Collector):
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._events: Counter[tuple[str, str | None]] = Counter()

    def serve(self, address: str, port: int) -> int:
        """Open the port, and return its number."""
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server, _thread = start_http_server(port, address, registry)
        except (OSError, OverflowError) as error:
            raise InvalidParameters(f"cannot listen on {address} port {port}: {error}") from None
        return server.server_port

    def count(self, event: Event) -> None:
        self._events[event.kind, event.provider] += 1

    def collect(self) -> Iterator[Metric]:
        reconciler = self._runner.reconciler
        fleet = reconciler.blueprint.fleet
        tally = Counter((each.provider, each.state) for each in list(reconciler.servers.values()))
        providers = sorted({p.name for p in fleet.providers} | {name for name, _state in tally})
        labels = ["fleet", "provider"]
        servers = GaugeMetricFamily(_PREFIX + "servers", "Servers.", labels=[*labels, "state"])
        for provider in providers:
            for state in State:
                servers.add_metric([fleet.name, provider, state.value], tally[provider, state])
        yield servers
        for kind, description in _COUNTED.items():
            events = CounterMetricFamily(f"{_PREFIX}servers_{kind}", description, labels=labels)
            for provider in providers:
                events.add_metric([fleet.name, provider], self._events[kind, provider])
            yield events
        for name, description, value in (
            ("wanted_servers", "The number of servers that the fleet file asks for.", fleet.count),
            (
                "last_pass_timestamp_seconds",
                "When the fleet's servers were last checked.",
                self._runner.last_pass,
            ),
        ):
            figure = GaugeMetricFamily(_PREFIX + name, description, labels=["fleet"])
            figure.add_metric([fleet.name], value)
            yield figure
