"""Runs a step of the workflow as one of Watcher's actions."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from watcher.applier.actions import base
from watcher.common import exception

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.plugin import compat, connection, database
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.workflow.step import Step

UUID = {"type": "string", "pattern": "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"}
# Watcher puts its own words before ours, in a column of limited width.
_PREFIX_LENGTH = 40


class Action(base.BaseAction):
    STEP: type[Step]
    REQUIRED: tuple[str, ...] = ("resource_id",)

    @property
    def schema(self) -> dict[str, Any]:
        ids = dict.fromkeys(("resource_id", "action_id", "plan_id", "audit_id"), UUID)
        return {"type": "object", "properties": ids, "required": list(self.REQUIRED)}

    def pre_condition(self) -> None:
        with _reported_as(compat.ActionSkipped):
            compat.check_release()
            self._step.prepare()

    def execute(self) -> bool:
        with _reported_as(exception.WatcherException):
            # Watcher 14 executes an action even after its precondition failed.
            compat.check_release()
            self._step.run()
        return True

    def post_condition(self) -> None:
        with _reported_as(exception.WatcherException):
            self._step.post_check()

    def revert(self) -> bool:
        """Undo nothing: another action's failure gives no room back."""
        return False

    def abort(self) -> bool:
        return True

    def get_description(self) -> str:
        return str(self.__doc__).splitlines()[0]

    @cached_property
    def _step(self) -> Step:
        return self.STEP(connection.context(), ActionInputs.parse(self.input_parameters))


@contextlib.contextmanager
def _reported_as(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except PreemptibleError as error:
        raise kind(database.storable(str(error), _PREFIX_LENGTH)) from None
