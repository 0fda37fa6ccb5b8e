"""Times one round of reads inside a process that is set up as a decision engine is."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from unittest import mock


def main(part: str, config: str) -> None:
    # Imported late: Watcher's options and Nova's cannot share a process.
    import requests
    from openstack.compute.v2 import hypervisor
    from watcher.common import service

    service.prepare_service(["watcher", "--config-file", config])
    from watcher.decision_engine.loading.default import DefaultStrategyLoader
    from watcher.decision_engine.model.collector.nova import NovaModelBuilder

    from watcher_preemptible.plugin import connection

    # Watcher turns warnings on, and its model build would print thousands.
    warnings.simplefilter("ignore")
    warnings.showwarning = lambda *_arguments, **_keywords: None
    # From 2.88 Nova asks each host for its uptime, which seeded hosts never answer.
    hypervisor.Hypervisor._max_microversion = "2.87"

    planned: list[set[str]] = []

    def cycle(percentage: float, expect_victims: bool, **more: object) -> None:
        strategy = DefaultStrategyLoader().load("workload_preemption")
        strategy.input_parameters.update(cpu_free_percentage=percentage, **more)
        actions = strategy.execute().actions
        if bool(actions) != expect_victims or "Nothing preempted" in strategy.summary:
            raise RuntimeError(strategy.summary)
        planned.append({action["input_parameters"].get("resource_id") for action in actions})

    def full_read(percentage: float) -> None:
        """Be short as for the second time, which lists every server."""
        connection.reader().is_first_read()
        cycle(percentage, expect_victims=True)

    def the_same_by_a_full_read() -> None:
        connection.context.cache_clear()  # Forget the hosts too, as the first had to read them.
        full_read(1)
        if planned[-1] != planned[0]:
            raise RuntimeError("the first read has given other victims than the full one")

    def stock() -> None:
        if (count := len(NovaModelBuilder().execute([]).get_all_instances())) < 2000:
            raise RuntimeError(f"Watcher's model has only {count} instances")

    def timed(work: Callable[[], None]) -> dict[str, float]:
        send = requests.Session.send
        with mock.patch.object(requests.Session, "send", autospec=True, side_effect=send) as sent:
            start = time.perf_counter()
            work()
            return {"seconds": time.perf_counter() - start, "calls": len(sent.mock_calls)}

    # A service has imported it by its first cycle.
    DefaultStrategyLoader().load("workload_preemption")
    parts: dict[str, dict[str, Callable[[], None]]] = {
        "against_watcher": {
            "first idle cycle": lambda: cycle(1, expect_victims=False),
            "later idle cycle": lambda: cycle(1, expect_victims=False),
            "full read": lambda: full_read(40),
            "stock": stock,
        },
        "largest": {
            "first idle": lambda: cycle(0, expect_victims=False),
            "later idle": lambda: cycle(0, expect_victims=False),
            "first short": lambda: cycle(0.1, expect_victims=True),
        },
        "later_cycles": {
            "first": lambda: cycle(1, expect_victims=True),
            "full read": the_same_by_a_full_read,
            "short": lambda: cycle(1, expect_victims=True),
            "out of reach": lambda: cycle(40, expect_victims=False, min_instance_age=10**7),
        },
    }
    json.dump({name: timed(work) for name, work in parts[part].items()}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
