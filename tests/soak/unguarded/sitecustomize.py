"""Takes a guard out of the plugin, in each Python process that has this directory on its path."""

import os

import wrapt


def _no_second_look(module):
    def check_server(action):
        action.server = action.clients.server(action.resource_id)

    module.check_plan = lambda plan_id: None
    module.Preempt.check_server = check_server


def _replacing(owner, name, answer):
    def replace(module):
        target = getattr(module, owner) if owner else module
        getattr(target, name)  # A guard that was renamed must not stay in unnoticed.
        setattr(target, name, lambda *arguments: answer)

    return replace


GUARDS = {
    "flag": ("engine.flavor", _replacing(None, "is_preemptible", True)),
    "age": ("engine.parameters", _replacing("Parameters", "min_age_for", 0)),
    "policy": ("engine.parameters", _replacing("Parameters", "action_for", "delete")),
    "notice": ("engine.parameters", _replacing("Parameters", "notice_for", 0)),
    "exclusion": ("readers.scope", _replacing("Scope", "protection", None)),
    "recheck": ("actions.preempt", _no_second_look),
}
VARIABLE = "SOAK_WITHOUT_GUARD"

if guard := os.environ.get(VARIABLE):
    module_name, take_out = GUARDS[guard]
    wrapt.register_post_import_hook(take_out, f"watcher_preemptible.{module_name}")
