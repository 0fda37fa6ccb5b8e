"""``openstack preemptible drill``."""

import argparse
import contextlib
import signal
import time
from typing import Any

from watcher_preemptible.cli.base import Command
from watcher_preemptible.cli.lookup import server_named
from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.flavor import DELETE, MAX_NOTICE_SECONDS, SHELVE, Flavor

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Drill(Command):
    """Give your own server a preemption notice, and withdraw it. Nothing is preempted."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("server", metavar="<server>", help="The server (name or id)")
        parser.add_argument(
            "--seconds",
            metavar="<seconds>",
            type=int,
            help="Seconds until the notice is withdrawn (default: the flavor's notice, or else 60)",
        )
        parser.add_argument(
            "--action",
            choices=(DELETE, SHELVE),
            help="What the notice announces (default: the flavor's policy, or else delete)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.clients.calls import API_ERRORS, describe
        from watcher_preemptible.records.inputs import Delivery
        from watcher_preemptible.workflow.guest_notice import TIME_KEY, post_notice

        if parsed_args.seconds is not None and not 1 <= parsed_args.seconds <= MAX_NOTICE_SECONDS:
            raise InvalidParameters(f"--seconds must be from 1 to {MAX_NOTICE_SECONDS}")
        server = server_named(self.clients, parsed_args.server)
        name = plain(server["name"], 80)
        if standing := server["metadata"].get(TIME_KEY):
            raise PreemptibleError(
                f"{name} is under notice already, for {plain(standing, 40)}; no drill was started"
            )
        terms = Flavor("", 0, 0, 0, extra_specs=server["flavor"].get("extra_specs", {})).terms
        action = parsed_args.action or (SHELVE if terms.policy == SHELVE else DELETE)
        seconds = parsed_args.seconds or terms.notice or 60
        at = time.time() + seconds  # Its microseconds tell our notice from a real one.
        for number in _ENDINGS:
            signal.signal(number, signal.default_int_handler)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                delivered = post_notice(self.clients, server["id"], action, at)
                if delivered == Delivery.NOTHING:
                    raise PreemptibleError(
                        f"cannot give {name} a notice: its metadata quota is used up, or Nova "
                        f"does not change metadata while a server is {plain(server['status'])}"
                    )
                if delivered == Delivery.TIME_ONLY:
                    self.say(f"The metadata of {name} has room only for the notice's time.")
                self.say(f"Drill: {name} is told to expect a {action} in {seconds} s.")
                self.app.stdout.flush()
                time.sleep(max(0, at - time.time()))
        except API_ERRORS as error:
            raise PreemptibleError(f"cannot give {name} a notice: {describe(error)}") from None
        finally:
            for number in _ENDINGS:  # An impatient second Ctrl-C must not leave it standing.
                signal.signal(number, signal.SIG_IGN)
            ending = self._withdraw(server["id"], to_text(at))
        self.say(ending)

    def _withdraw(self, server_id: str, ours: str) -> str:
        from watcher_preemptible.clients.calls import API_ERRORS
        from watcher_preemptible.workflow.guest_notice import ACTION_KEY, TIME_KEY, withdraw_notice

        try:
            if (server := self.clients.nova.show(server_id)) is None:
                return "The server was deleted during the drill."
            if (standing := server["metadata"].get(TIME_KEY, ours)) != ours:
                return f"A real notice, for {standing}, has replaced the drill's. It stays."
            if server["metadata"].keys() & {ACTION_KEY, TIME_KEY}:
                withdraw_notice(self.clients, server_id)
        except (PreemptibleError, *API_ERRORS) as error:
            raise PreemptibleError(
                f"the drill's notice may still stand ({plain(error, 200)}); remove it with: "
                f"openstack server unset --property {TIME_KEY} --property {ACTION_KEY} {server_id}"
            ) from None
        return "The notice is withdrawn."
