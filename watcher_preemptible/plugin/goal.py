"""The goal, and how Watcher measures a plan for it."""

from typing import Any

from watcher.decision_engine.goal import base
from watcher.decision_engine.goal.efficacy import base as efficacy_base
from watcher.decision_engine.goal.efficacy import indicators
from watcher.decision_engine.solution import efficacy

from watcher_preemptible.records.audits import GOAL

INDICATORS = {
    "preempted_instances_count": ("The number of instances to preempt.", None),
    "vcpu_freed": ("The vCPUs of the preempted instances' flavors.", "vCPU"),
    "mem_mb_freed": ("The memory of the preempted instances' flavors.", "MB"),
    "disk_gb_freed": ("The root disks of the preempted instances' flavors.", "GB"),
}


class _Count(indicators.IndicatorSpecification):
    @property
    def schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": 0}


class _Efficacy(efficacy_base.EfficacySpecification):
    def get_indicators_specifications(self) -> list[_Count]:
        return [_Count(name, description, unit) for name, (description, unit) in INDICATORS.items()]

    def get_global_efficacy_indicator(self, indicators_map: Any = None) -> list[Any]:
        count = (indicators_map or {}).get("preempted_instances_count")
        return [
            efficacy.Indicator(
                name="vcpu_freed_per_instance",
                description="The vCPUs freed for each preempted instance.",
                unit="vCPU",
                value=round(indicators_map["vcpu_freed"] / count, 2) if count else 0,
            )
        ]


class WorkloadOptimization(base.Goal):
    """Free the resources of low-priority workloads, so that higher-priority ones have room."""

    @classmethod
    def get_name(cls) -> str:
        return GOAL

    @classmethod
    def get_display_name(cls) -> str:
        return "Workload Optimization"

    get_translatable_display_name = get_display_name

    @classmethod
    def get_efficacy_specification(cls) -> _Efficacy:
        return _Efficacy()
