"""The targets that the benchmarks set."""

from dataclasses import dataclass
from typing import Any

from watcher_preemptible.policy.parameters import Parameters


@dataclass(frozen=True)
class Case:
    name: str
    values: dict[str, Any]

    def parameters(self, method: str = "preference") -> Parameters:
        return Parameters.parse({**self.values, "victim_selection": method})

    @property
    def one_kind(self) -> bool:
        parameters = self.parameters()
        return not (parameters.percentages and parameters.has_request)


def _request(flavor: str, count: int = 1) -> dict[str, Any]:
    return {"request_flavor": flavor, "request_count": count}


def _shares(cpu: int, ram: int, **more: Any) -> dict[str, Any]:
    return {"cpu_free_percentage": cpu, "ram_free_percentage": ram, **more}


GENERATED = [
    Case("CPU 10%", {"cpu_free_percentage": 10}),
    Case("CPU, RAM 20%", _shares(20, 20)),
    Case("CPU, RAM 30%, disk 45%", _shares(30, 30, disk_free_percentage=45)),
    Case("1 large server", _request("large")),
    Case("10 large servers", _request("large", 10)),
    Case("100 large servers", _request("large", 100)),
    Case("1 huge server", _request("huge")),
    Case("CPU, RAM 10%, 10 large", _shares(10, 10, **_request("large", 10))),
]

TRACED = [
    Case("GPU 10%", {"resource_free_percentage": {"PGPU": 10}}),
    Case("GPU 20%, CPU 52%", _shares(52, 0, resource_free_percentage={"PGPU": 20})),
    Case("1 server of 4 GPUs", _request("gpu4")),
    Case("20 servers of 4 GPUs", _request("gpu4", 20)),
    Case("200 servers of 1 GPU", _request("gpu1", 200)),
    Case("GPU 10%, 5 of 4 GPUs", {"resource_free_percentage": {"PGPU": 10}, **_request("gpu4", 5)}),
]
