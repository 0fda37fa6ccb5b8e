"""``openstack preemptible pause`` and ``unpause``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted

# In an emergency, a Watcher that hangs must not keep the operator from the other way to stop.
_CALL_SECONDS = 15


class PauseAll(Command):
    """Stop all preemption until 'unpause', and withdraw every notice."""

    def add_arguments(self, add: Arguments) -> None:
        add("--reason <text>", "Why, for the other operators (up to 200 characters)")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.clients.calls import API_ERRORS, describe
        from watcher_preemptible.common.clock import REAL_CLOCK
        from watcher_preemptible.records.pause import longest_reason
        from watcher_preemptible.workflow.pause import HOW_ELSE_TO_STOP, pause

        try:
            self.clients.limit_calls(_CALL_SECONDS)
        except API_ERRORS as error:
            cause = describe(error).rstrip(".")
            raise PreemptibleError(
                f"cannot log in: {cause}. Nothing was paused. {HOW_ELSE_TO_STOP}"
            ) from None
        reader, reason = self.reader, parsed_args.reason or ""
        user = self.app.client_manager.auth_ref
        by = (user and user.username) or "someone"
        stoppage = pause(reader, REAL_CLOCK, by, reason)
        first, *added = stoppage.pause.reasons
        self.say(f"Preemption {'is' if stoppage.is_new else 'was already'} paused {first}")
        for each in added:
            self.say(f"It is also paused {each}")
        if (kept := longest_reason(by)) < len(reason):
            self.say(f"Only {kept} characters of the reason are kept.")
        self.say(f"Spared {counted(len(stoppage.spared), 'victim')}.")
        if silent := stoppage.unconfirmed:
            self.say(f"No applier answered for {len(silent)} of them; their plans are cancelled.")
        self.say(f"Past saving: {len(stoppage.past_saving) or 'none'}.")
        for record in stoppage.past_saving:
            self.say(
                f"  {record.server_id}  {record.displaces}  {record.inputs.resource_name or ''}"
            )


class Unpause(Command):
    """End the pause, whoever has paused. The servers that it spared can be preempted again."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.workflow.pause import unpause

        ended = unpause(self.clients)
        self.say(f"Ended the pause {ended}" if ended else "Preemption was not paused.")
