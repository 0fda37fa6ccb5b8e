"""The actions that carry a decision out."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import longest_notice
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Decision, Move, Victim
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.boot_plan import PlannedAction
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import ACTION_TYPES, MOVE_TYPE, NOTICE_TYPE


def actions_for(decision: Decision, cloud: Cloud, parameters: Parameters) -> list[PlannedAction]:
    """Return its moves, then one notice for all its victims if any is owed, then the victims.

    Those that only go along with their groups come last.
    """
    notice = longest_notice((each.instance for each in decision.victims), cloud, parameters)
    zones = {host.name: host.zone for host in cloud.hosts}
    actions = [(MOVE_TYPE, _move_inputs(move, parameters, zones)) for move in decision.moves]
    actions += [(NOTICE_TYPE, ActionInputs(notice_seconds=notice))] if notice else []
    for victim in sorted(decision.victims, key=attrgetter("goes_along")):
        inputs = _inputs(victim, parameters, zones[str(victim.instance.host)], notice)
        inputs = replace(inputs, goes_along=True) if victim.goes_along else inputs
        actions.append((ACTION_TYPES[victim.action], inputs))
    return actions


def _move_inputs(
    move: Move, parameters: Parameters, zones: Mapping[str, str | None]
) -> ActionInputs:
    host = str(move.instance.host)
    inputs = _inputs(move, parameters, zones[host], None)
    # Only what it takes along: a reader finds the migration on the source by these amounts.
    resources = move.instance.allocations().get(host)
    priority = move.instance.level if move.cause == DRAIN else None
    return replace(inputs, destination=move.destination, resources=resources, priority=priority)


def _inputs(
    victim: Victim | Move, parameters: Parameters, zone: str | None, notice: int | None
) -> ActionInputs:
    instance, requested = victim.instance, victim.cause == REQUEST
    occurrence = parameters.occurrence
    return ActionInputs(
        resource_id=instance.id,
        resource_name=plain(instance.name),
        project_id=instance.project_id,
        host=instance.host,
        zone=zone,
        flavor=instance.flavor.name,
        resources=instance.resources(),
        group_id=instance.goes_with,
        instance_created_at=instance.created,
        status=instance.status,
        cause=victim.cause,
        reason=victim.reason,
        request_flavor=parameters.request_flavor if requested else None,
        request_servers=(requested and list(parameters.request_servers)) or None,
        reservation=occurrence.name if occurrence else None,
        reserved_at=occurrence.start if occurrence else None,
        notice_seconds=notice,
    )
