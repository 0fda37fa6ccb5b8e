"""Owners and reservations name their projects as a cloud does. A workload may do otherwise."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import bare_id, plain
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.ops.simulation.workload import Job
from watcher_preemptible.policy.reservations import Reservation

NameOf = Callable[[str | None], str | None]


class WorkloadProjects:
    """``read_names`` gives Keystone's names by id. It is called only if they are needed."""

    def __init__(self, jobs: Sequence[Job], read_names: Callable[[], NameOf] | None) -> None:
        self._own = {job.project for job in jobs if job.project}
        self._read_names = read_names

    def with_owners_named(self, cloud: Cloud) -> Cloud:
        """Return a cloud whose hosts know their owners by name too, if the workload has names."""
        if not cloud.owners or all(map(_is_id, self._own)):
            return cloud
        owners = {
            host: ids.union(bare_id(name) for name in map(self._name_of, ids) if name)
            for host, ids in cloud.owners.items()
        }
        return replace(cloud, owners=owners)

    def with_project_matched(self, reservation: Reservation) -> Reservation:
        """Return it with its project as the workload has it: by name, or by id."""
        project = str(reservation.parameters.get("project", "")).strip()
        if not (project and self._own) or project in self._own:
            return reservation
        name = self._name_of(project)
        found = [each for each in self._own if each == name or self._name_of(each) == project]
        if len(found) > 1:
            raise InvalidParameters(
                f"reservation {reservation.name}: {len(found)} projects of the workload are named "
                f"{plain(project, 80)}; give the id"
            )
        parameters = {**reservation.parameters, "project": found[0] if found else project}
        return replace(reservation, parameters=parameters)

    @cached_property
    def _name_of(self) -> NameOf:
        return self._read_names() if self._read_names else lambda _project_id: None


def _is_id(project: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32,64}", bare_id(project)))
