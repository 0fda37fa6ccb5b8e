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
        from watcher_preemptible.records.pause import LONGEST_REASON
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
        stoppage = pause(reader, REAL_CLOCK, (user and user.username) or "someone", reason)
        self.say(f"Preemption {'is' if stoppage.is_new else 'was already'} paused {stoppage.pause}")
        if stoppage.is_new and len(reason) > LONGEST_REASON:
            self.say(f"Only {LONGEST_REASON} characters of the reason are kept.")
        self.say(f"Spared {counted(len(stoppage.spared), 'victim')}.")
        if silent := stoppage.unconfirmed:
            self.say(f"No applier answered for {len(silent)} of them; their plans are cancelled.")
        self.say(f"Past saving: {len(stoppage.past_saving) or 'none'}.")
        for record in stoppage.past_saving:
            self.say(
                f"  {record.server_id}  {record.displaces}  {record.inputs.resource_name or ''}"
            )


class Unpause(Command):
    """End the pause. The servers that it spared are ordinary candidates again."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.workflow.pause import unpause

        ended = unpause(self.clients)
        self.say(f"Ended the pause {ended}" if ended else "Preemption was not paused.")
