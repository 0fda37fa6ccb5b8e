"""The rows that MariaDB reads with a year's records in Watcher, against a new cloud"""

import argparse
import statistics
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from benchmarks.room import FullCloud
from watcher_preemptible_sandbox import seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

HOSTS, PLANS, AUDITS, ACTIONS = 600, 550_000, 50_000, 100_000
_YEAR = 365 * 86400
_BOOTS, _CYCLES = 5, 6
_FIRST_ID = 1_000_000


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox(full=True) as sandbox:
        # Whatever happens, the ledger follows the cloud and Watcher looks for new audits. Neither
        # belongs to a boot or a cycle. The engine still looks once as it starts.
        sandbox.configure(
            "watcher", {"watcher_decision_engine": {"continuous_audit_interval": 10**5}}
        )
        sandbox.configure("nova", seeding.OPTIONS)
        sandbox.use_scheduler("preemptible")
        site = _Site(sandbox)
        new = site.rows_of_a_boot(), site.rows_of_a_cycle()
        site.add_a_year()
        cycle, boot = site.rows_of_a_cycle(), site.rows_of_a_boot()
        for name, old, young in ("a boot", boot, new[0]), ("an idle cycle", cycle, new[1]):
            yield Figure(name, old / young, at_most=2, detail=f"{old:,.0f} against {young:,.0f}")


class _Site:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._full = sandbox, FullCloud(sandbox, HOSTS)
        self._cloud = SandboxDriver(sandbox.settings)
        self._watcher, self._run = Audits(self._cloud.admin.watcher), self._cloud.databases.run
        self._audit = self._watcher.create_audit({"cpu_free_percentage": 0}, interval=3, force=True)
        self._set_state("SUSPENDED", "retired:cycles")

    def rows_of_a_boot(self) -> float:
        def boot() -> int:
            before = self._rows_read()
            server = self._cloud.boot("ondemand.large")
            time.sleep(3)  # For its plan to end. To ask would read rows too.
            rows = self._rows_read() - before
            self._cloud.admin.nova.delete(f"/servers/{server}")
            self._full.fill()
            return rows

        # The first ones warm the caches of the four workers.
        return statistics.median([boot() for _ in range(4 + _BOOTS)][4:])

    def rows_of_a_cycle(self) -> float:
        """Let the audit run until it has cleared old plans away, and measure some more cycles."""
        self._set_state("ONGOING", "cycles")
        old = (
            "SELECT p.id FROM action_plans p JOIN audits a ON a.id = p.audit_id WHERE a.uuid = :id "
            "AND p.created_at < UTC_TIMESTAMP() - INTERVAL 25 HOUR LIMIT 1"
        )
        wait_for(
            lambda: time.sleep(5) or not self._run("watcher", old, id=self._audit), timeout=1800
        )
        self._await_cycles(3)
        before = self._rows_read()
        self._await_cycles(_CYCLES)
        rows = self._rows_read() - before
        self._set_state("SUSPENDED", "retired:cycles")
        return rows / _CYCLES

    def add_a_year(self) -> None:
        """Add empty plans of the audit, and copies of a boot's audit, each with two actions."""

        def copies(table: str, count: int, model: str, **own: str) -> str:
            made = f"UTC_TIMESTAMP() - INTERVAL ({count} - seq) * {_YEAR / count} + 600 SECOND"
            ids = {"id": f"{_FIRST_ID} + seq", "uuid": "UUID()"}
            own = {**ids, "created_at": made, "updated_at": made, **own}
            shown = self._run("watcher", f"SHOW COLUMNS FROM {table}")
            values = ", ".join(own.get(name, f"model.`{name}`") for name in shown)
            model = f"(SELECT * FROM {table} WHERE {model} ORDER BY id DESC LIMIT 1) model"
            return f"INSERT INTO {table} SELECT {values} FROM seq_1_to_{count}, {model}"

        cycling = f"(SELECT id FROM audits WHERE uuid = '{self._audit}')"
        # The plans of boots lie among the empty ones, in the order of their times.
        step = PLANS // AUDITS
        boots_plan = f"{_FIRST_ID} + {step} * CEIL(seq / 2)"
        self._run(
            "watcher",
            *(
                f"UPDATE {table} SET created_at = created_at - INTERVAL 366 DAY"
                for table in ("audits", "action_plans", "actions")
            ),
            copies("audits", AUDITS, "name LIKE 'room-for-%'", name="CONCAT('room-for-', seq)"),
            copies(
                "action_plans",
                PLANS,
                f"audit_id = {cycling}",
                audit_id=f"IF(seq % {step}, model.audit_id, {_FIRST_ID} + seq DIV {step})",
            ),
            copies(
                "actions",
                ACTIONS,
                "state = 'SUCCEEDED'",
                action_plan_id=boots_plan,
                input_parameters=(
                    "JSON_SET(model.input_parameters, '$.done_at', '2020-01-01T00:00:00Z')"
                ),
            ),
            "ANALYZE TABLE audits, action_plans, actions",
        )
        self._sandbox.restart("watcher-applier", "nova-scheduler", "nova-scheduler-2")

    def _set_state(self, state: str, name: str) -> None:
        """While boots are measured, the audit is retired, and so no pool."""
        change = "UPDATE audits SET state = :state, name = :name WHERE uuid = :id"
        self._run("watcher", change, state=state, name=name, id=self._audit)
        if state == "ONGOING":
            self._sandbox.restart("watcher-decision-engine")

    def _await_cycles(self, count: int) -> None:
        def last() -> int:
            return int(self._run("watcher", "SELECT MAX(id) FROM action_plans")[0])

        target = last() + count
        wait_for(lambda: last() >= target, "more cycles")

    def _rows_read(self) -> int:
        query = (
            "SELECT variable_value FROM information_schema.global_status WHERE variable_name = :n"
        )
        # Each cell's server counts its own.
        return sum(int(self._run(db, query, n="ROWS_READ")[0]) for db in ("watcher", "cell2"))
