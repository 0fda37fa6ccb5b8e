"""Where a command's cloud comes from: the live services, an audit's scope, or a file."""

import argparse
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain

if TYPE_CHECKING:
    from watcher_preemptible.model.cloud import Cloud
    from watcher_preemptible.policy.parameters import Parameters
    from watcher_preemptible.records.audits import AuditRecord


def add_source_arguments(add: Arguments) -> None:
    source = add.one_of()
    source(
        "--audit <audit>",
        "Use this audit's scope and parameters (id, or name, as in the audit file too)",
    )
    source("--snapshot <file>", "Read this snapshot file instead of the cloud")


class CloudSource:
    def __init__(self, command: Command, parsed_args: argparse.Namespace) -> None:
        self._command = command
        self._snapshot = parsed_args.snapshot
        self._audit = None if parsed_args.audit is None else self._read_audit(parsed_args.audit)

    @property
    def inherited(self) -> Mapping[str, Any]:
        return self._audit.parameters if self._audit else {}

    @property
    def is_whole_cloud(self) -> bool:
        return self._snapshot is None and self._audit is None

    def parameters(self, given: Mapping[str, Any]) -> "Parameters":
        """Return the audit's parameters, if one is named, with ``given`` on top."""
        from watcher_preemptible.policy.parameters import Parameters

        if not (audit := self._audit):
            return Parameters.parse(given)
        return replace(audit, parameters={**self.inherited, **given}).preemption()

    def cloud(self, parameters: "Parameters | None" = None) -> "Cloud":
        """Without ``parameters``, return all that is in scope."""
        if self._snapshot is not None:
            from watcher_preemptible.readers.snapshot import load_snapshot

            return load_snapshot(self._snapshot)

        from watcher_preemptible.policy.parameters import Parameters
        from watcher_preemptible.policy.scope import Scope

        if not parameters and self._audit:
            parameters = Parameters(initiator=self._audit.initiator)
        scope = Scope.parse(self._audit.scope if self._audit else None)
        return self._command.reader.read(scope, parameters)

    def _read_audit(self, name_or_id: str) -> "AuditRecord":
        from watcher_preemptible.clients.calls import NOT_FOUND, reading
        from watcher_preemptible.records.audits import FILE_PREFIX, AuditRecord

        for name in (name_or_id, FILE_PREFIX + name_or_id):
            with reading("Watcher"), contextlib.suppress(*NOT_FOUND, KeyError):
                path = f"/audits/{quote(name, safe='')}"
                return AuditRecord.parse(self._command.clients.watcher.call("GET", path))
        raise InvalidParameters(f"no audit has the name or id {plain(name_or_id, 80)}")
