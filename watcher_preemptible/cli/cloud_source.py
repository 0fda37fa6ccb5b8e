"""Where a command's cloud comes from: the live services, an audit's scope, or a file."""

import argparse
import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import bare_id, plain

if TYPE_CHECKING:
    from watcher_preemptible.engine.forecast import Forecast
    from watcher_preemptible.model.cloud import Cloud
    from watcher_preemptible.policy.parameters import Parameters
    from watcher_preemptible.records.audits import AuditRecord


def add_source_arguments(add: Arguments) -> None:
    source = add.one_of()
    source(
        "--audit <audit>",
        "Use this audit's scope and parameters (its id, its name in Watcher, or its name in the "
        "audit file)",
    )
    source("--snapshot <file>", "Read this snapshot file instead of the cloud")


class CloudSource:
    def __init__(self, command: Command, parsed_args: argparse.Namespace) -> None:
        self._command = command
        self._snapshot = parsed_args.snapshot
        self._audit = None if parsed_args.audit is None else self._read_audit(parsed_args.audit)

    @property
    def inherited(self) -> Mapping[str, Any]:
        if self.is_reservation:
            raise InvalidParameters(
                "--audit: a reservation cannot be simulated without its pools; give both with "
                "--audit-file"
            )
        return self._audit.parameters if self._audit else {}

    @property
    def is_reservation(self) -> bool:
        return self._audit is not None and self._audit.is_reservation

    @property
    def reserved_for(self) -> str | None:
        """The id of the project, if the audit is a reservation that has one."""
        audit = self._audit
        return audit.parameters.get("project") if audit and audit.is_reservation else None

    @property
    def is_whole_cloud(self) -> bool:
        return self._snapshot is None and self._audit is None

    def parameters(self, given: Mapping[str, Any]) -> "Parameters":
        """Return the audit's parameters, if one is named, with ``given`` on top."""
        from watcher_preemptible.policy.parameters import Parameters

        if not (audit := self._audit):
            return Parameters.parse(given)
        if audit.is_reservation:
            return replace(
                Parameters.parse_terms(given), initiator=audit.as_reservation().initiator
            )
        return replace(audit, parameters={**self.inherited, **given}).preemption()

    def cloud(self, parameters: "Parameters | None" = None) -> "Cloud":
        """Without ``parameters``, return all that is in scope."""
        if self._snapshot is not None:
            from watcher_preemptible.readers.snapshot import load_snapshot

            return load_snapshot(self._snapshot)

        from watcher_preemptible.policy.parameters import Parameters
        from watcher_preemptible.policy.scope import Scope

        if not parameters and self._audit:
            audit = self._audit
            asking = audit.as_reservation() if audit.is_reservation else audit
            parameters = Parameters(initiator=asking.initiator)
        scope = Scope.parse(self._audit.scope if self._audit else None)
        return self._command.reader.read(scope, parameters)

    def forecast(self, given: Mapping[str, Any]) -> "Forecast":
        """Return how the reservation stands at its next start, with ``given`` on top."""
        from watcher_preemptible.readers.forecast import read_next_forecast
        from watcher_preemptible.readers.live import LiveReader
        from watcher_preemptible.records.proposed import ProposedRecords

        assert self._audit
        audit, command = self._audit, self._command
        if why := audit.called_off or ("failed" if audit.state == "FAILED" else None):
            command.note(
                f"This reservation keeps no room ({why}). This is what it would do if it ran."
            )
        elif not audit.auto_trigger:
            command.note(
                "This reservation only watches, so it keeps no room. This is what it would "
                "recommend."
            )
        running = replace(audit, state="ONGOING", parameters={**audit.parameters, **given})
        own, live = running.as_reservation(), command.reader
        others = [each for each in live.reservations() if each.id != own.id]
        records = ProposedRecords(command.clients, live.pools(), [*others, own])
        reader, now = LiveReader(command.clients, records), max(time.time(), audit.start or 0)
        if not (forecast := read_next_forecast(reader, reader.policy().resolved(own), now)):
            raise InvalidParameters(
                f"the audit of {plain(own.name, 80)} ends before its next start"
            )
        return forecast

    def project_id(self, name_or_id: str) -> str:
        """Return the id of a project. A snapshot knows no names."""
        from watcher_preemptible.ops.projects import Projects

        if self._snapshot is None:
            try:
                return Projects(self._command.clients).id_of(name_or_id)
            except LookupError as error:
                raise InvalidParameters(f"--project: {plain(error, 200)}") from None
        cloud = self.cloud()
        known = {bare_id(each.project_id) for each in cloud.instances}.union(*cloud.owners.values())
        if not (bare_id(name_or_id) in known or re.fullmatch("[0-9a-f]{32}", bare_id(name_or_id))):
            raise InvalidParameters(
                f"--project: {plain(name_or_id, 80)} is not an id, and a snapshot has no project "
                "names"
            )
        return name_or_id

    def _read_audit(self, name_or_id: str) -> "AuditRecord":
        from watcher_preemptible.clients.calls import NOT_FOUND, reading
        from watcher_preemptible.records.audits import FILE_PREFIX, AuditRecord

        for name in (name_or_id, FILE_PREFIX + name_or_id):
            with reading("Watcher"), contextlib.suppress(*NOT_FOUND, KeyError):
                path = f"/audits/{quote(name, safe='')}"
                return AuditRecord.parse(self._command.clients.watcher.call("GET", path))
        raise InvalidParameters(f"no audit has the name or id {plain(name_or_id, 80)}")
