"""Whether Watcher has loaded this package's plugins, and nothing in their place."""

from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata
from itertools import islice

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.ops.doctor.installation import Fault, Installation, NotApplicable
from watcher_preemptible.policy import schema
from watcher_preemptible.records import audits, model

_SCHEMAS = {
    audits.PREEMPTION_STRATEGY: schema.PREEMPTION,
    audits.REQUEST_STRATEGY: schema.REQUEST,
    audits.RESERVATION_STRATEGY: schema.RESERVATION,
    audits.RESUMPTION_STRATEGY: schema.RESUMPTION,
}
_RECENT_ACTIONS = 100
_INSTALL = "Install watcher-preemptible where {} runs, and restart that."


def not_synced(installation: Installation) -> Iterator[Fault]:
    install = _INSTALL.format("watcher-decision-engine")
    if audits.GOAL not in {goal["name"] for goal in installation.in_watcher("goals")}:
        yield Fault(f"Watcher does not know the goal {audits.GOAL}", install)
        return
    stored = {
        each["name"]: each["parameters_spec"] for each in installation.in_watcher("strategies")
    }
    for name, ours in _SCHEMAS.items():
        if name not in stored:
            yield Fault(f"Watcher does not know the strategy {name}", install)
        elif stored[name] != ours:
            yield Fault(
                f"Watcher has the parameters of {name} from another version of this package",
                "Install one version everywhere, restart Watcher, and apply the audit file again.",
            )


def unknown_actions(installation: Installation) -> Iterator[Fault]:
    """The API lists no action types, but describes an action only if an applier knows its type."""
    with reading("Watcher"):
        newest = installation.clients.watcher.each("actions", sort_key="id", sort_dir="desc")
        ours = [a for a in islice(newest, _RECENT_ACTIONS) if a["action_type"] in model.OUR_TYPES]
    if not ours:
        raise NotApplicable("no preemption has been planned lately")
    if unknown := sorted({action["action_type"] for action in ours if not action["description"]}):
        yield Fault(
            f"no applier knows the action type {', '.join(unknown)}",
            _INSTALL.format("watcher-applier"),
        )


def name_clashes(installation: Installation) -> Iterator[Fault]:
    packages = defaultdict(set)
    for distribution in metadata.distributions():
        for entry in distribution.entry_points:
            if entry.group.startswith("watcher_"):
                packages[entry.group, entry.name].add(distribution.metadata["Name"])
    if not any("python-watcher" in names for names in packages.values()):
        raise NotApplicable("Watcher is not installed beside this command")
    for (group, name), names in sorted(packages.items()):
        if len(names) > 1:
            yield Fault(
                f"{' and '.join(sorted(names))} each register {name} in {group}",
                "Uninstall one of them, and restart Watcher.",
            )
