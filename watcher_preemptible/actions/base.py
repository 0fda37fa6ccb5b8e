"""The shape of every action: a check that may skip it, then the work."""

import abc
import contextlib
import time
from collections.abc import Iterator
from typing import Any

from watcher.applier.actions import base
from watcher.common import exception

from watcher_preemptible.clients import API_ERRORS, Clients, describe
from watcher_preemptible.engine.errors import PreemptibleError
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.runtime import connection, database, releases

UUID = {"type": "string", "pattern": "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"}
# Watcher puts its own words before ours, in a column of limited width.
_PREFIX_LENGTH = 40


class Skip(PreemptibleError):
    """The action is no longer right."""


class Action(base.BaseAction):
    REQUIRED: tuple[str, ...]
    input_parameters: dict[str, Any]

    @property
    def schema(self) -> dict[str, Any]:
        ids = ("resource_id", "action_id", "plan_id", "audit_id")
        return {
            "type": "object",
            "properties": dict.fromkeys(ids, UUID),
            "required": list(self.REQUIRED),
        }

    @property
    def clients(self) -> Clients:
        return connection.reader().clients

    @abc.abstractmethod
    def check(self) -> None:
        """Raise :class:`Skip` unless the action is still right."""

    @abc.abstractmethod
    def work(self) -> None:
        """Do it, or raise :class:`PreemptibleError`."""

    def give_up(self) -> None:
        """Clear up after a skip or a failure."""

    def pre_condition(self) -> None:
        # In doubt, skip: a failure would be held against the server for an hour.
        with self._reported_as(releases.ActionSkipped):
            self.check()

    def execute(self) -> bool:
        with self._reported_as(exception.WatcherException):
            # Watcher 14 executes an action even after its precondition failed.
            if refusal := releases.refusal():
                raise PreemptibleError(refusal)
            self.work()
        return True

    def post_condition(self) -> None:
        pass

    def revert(self) -> bool:
        """Undo nothing: another action's failure gives no room back."""
        return False

    def abort(self) -> bool:
        return True

    def get_description(self) -> str:
        return str(self.__doc__).splitlines()[0]

    def note(self, **notes: Any) -> None:
        self.input_parameters = {**self.input_parameters, **notes}
        if action_id := self.input_parameters.get("action_id"):
            database.note(action_id, **notes)

    @contextlib.contextmanager
    def ordering(self, verb: str) -> Iterator[None]:
        """Record an order before it goes to Nova, so that it outlives a crash of the applier."""
        self.note(done_at=to_text(time.time()))
        try:
            yield
        except API_ERRORS as error:
            # Without an answer, Nova may have taken the order all the same.
            if getattr(error, "http_status", None):
                self.note(done_at=None)
            raise PreemptibleError(f"Nova did not {verb} the server: {describe(error)}") from error

    @contextlib.contextmanager
    def _reported_as(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (PreemptibleError, *API_ERRORS) as error:
            self.give_up()
            raise kind(database.storable(str(error), _PREFIX_LENGTH)) from None
