"""Whether the aggregates name their owners as was meant, and guests run only spot there."""

import difflib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.text import plain
from watcher_preemptible.model.host_owners import OWNERS_KEY, is_owner, owners_named_in
from watcher_preemptible.ops.doctor.installation import Fault, Installation, listing
from watcher_preemptible.ops.projects import Projects
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.policy import PolicyReader

_SIMILARITY = 0.8
_GIVE_IDS = "Set it to the ids of its projects, with commas between them, or unset it."


def mistaken(installation: Installation) -> Iterator[Fault]:
    projects = Projects(installation.clients)
    exists = PolicyReader(installation.clients, CloudCache(), time.time()).exists
    for aggregate in installation.clients.nova.aggregates():
        for problem, fix in _problems(aggregate["metadata"], exists, projects):
            yield Fault(f"aggregate {plain(aggregate['name'], 80)} {problem}", fix)
    if installation.policy.owners:
        yield from _on_demand_guests(installation)
        if not installation.schedulers:
            yield Fault(
                "hosts have owners, but no nova-scheduler-preemptible is known to run",
                "Run it, or enable PreemptibleOwnersFilter in nova-scheduler. Otherwise any "
                "project can boot on-demand servers on those hosts.",
                is_warning=True,
            )


def _problems(
    metadata: Json, exists: Callable[[str], bool], projects: Projects
) -> Iterator[tuple[str, str]]:
    for key in sorted(metadata.keys() - {OWNERS_KEY}):
        if difflib.get_close_matches(key.strip().lower(), [OWNERS_KEY], 1, _SIMILARITY):
            yield f"has {plain(key, 60)}, which does nothing", f"Replace it with {OWNERS_KEY}."
    if (value := metadata.get(OWNERS_KEY)) is None:
        return
    if not (named := owners_named_in(value)):
        yield (
            f"has an empty {OWNERS_KEY}, so it names no project that may boot on-demand servers "
            "on its hosts",
            _GIVE_IDS,
        )
    unknown = [each for each in dict.fromkeys(named) if not exists(each)]
    # A name with a space in it is read as several projects.
    if len(unknown) > 1 and _id_if_named(projects, value.strip()):
        unknown = [value.strip()]
    for each in unknown:
        project_id = _id_if_named(projects, each)
        yield (
            f"has the owner {plain(each, 80)}, and no project has that id",
            f"That is a project's name. In {OWNERS_KEY}, replace it with {project_id}."
            if project_id
            else (
                f"Correct it in {OWNERS_KEY}, or take it out. As it is, it gives no project access "
                "to the hosts."
            ),
        )


def _id_if_named(projects: Projects, name: str) -> str | None:
    try:
        return projects.id_of(name)
    except LookupError:
        return None


def _on_demand_guests(installation: Installation) -> Iterator[Fault]:
    owners, ids_by_project = installation.policy.owners, defaultdict(list)
    for each in installation.cloud().instances:
        is_guest = each.host in owners and not is_owner(each.project_id, each.host, owners)
        if is_guest and not each.flavor.preemptible:
            ids_by_project[each.project_id].append(each.id)
    for project, ids in sorted(ids_by_project.items()):
        yield Fault(
            f"project {project} has {listing('on-demand server', ids)} on hosts that others own",
            "They are never preempted. Migrate them, or make that project an owner too.",
            is_warning=True,
        )
