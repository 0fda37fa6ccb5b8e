"""Takes a guard out of the plugin, in each Python process that has this directory on its path."""

import os

import wrapt


def _no_second_look(module):
    from watcher_preemptible.workflow.verify import Intent

    def check(step):
        step._intent = Intent.of(step.context, step.record)
        step._terms = step._intent.parameters
        step._server = step.context.clients.nova.server(step.server_id)

    module.Evict._check = check


def _replacing(owner, name, answer):
    def replace(module):
        target = getattr(module, owner) if owner else module
        getattr(target, name)  # A guard that was renamed must not stay in unnoticed.
        setattr(target, name, lambda *arguments: answer)

    return replace


GUARDS = {
    "spot": ("model.flavor", _replacing(None, "is_preemptible", True)),
    "age": ("model.terms", _replacing("Terms", "min_age_for", 0)),
    "policy": ("model.terms", _replacing("Terms", "action_for", "delete")),
    "notice": ("model.terms", _replacing("Terms", "notice_for", 0)),
    "exclusion": ("policy.scope", _replacing("Scope", "protection", None)),
    "owners": ("model.host_owners", _replacing(None, "owners_by_host", {})),
    "pause": ("plugin.database", _replacing("DatabaseStore", "pause", None)),
    "pools": ("plugin.database", _replacing("DatabaseStore", "pools", [])),
    "verify": ("workflow.evict", _no_second_look),
}
VARIABLE = "SOAK_WITHOUT_GUARD"

if guard := os.environ.get(VARIABLE):
    module_name, take_out = GUARDS[guard]
    wrapt.register_post_import_hook(take_out, f"watcher_preemptible.{module_name}")
