"""Watcher in memory: its database, its API, its decision engine and its applier."""

import functools
import itertools
import time
import uuid

import greenlet
from keystoneauth1 import exceptions

from tests.protocol.clients import FakeClients
from tests.protocol.loop import remote
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.times import to_text
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.audits import (
    GOAL,
    PREEMPTION_STRATEGY,
    RESERVATION_STRATEGY,
    AuditRecord,
    pools_among,
    reservations_among,
)
from watcher_preemptible.records.inputs import ActionInputs, with_notes
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.pause import MARKER, Pause
from watcher_preemptible.workflow import plan as planning
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.delete import Delete
from watcher_preemptible.workflow.links import linked
from watcher_preemptible.workflow.move import Migrate
from watcher_preemptible.workflow.notice import Notice
from watcher_preemptible.workflow.reservation import propose_reservation
from watcher_preemptible.workflow.resume import Resume
from watcher_preemptible.workflow.shelve import Shelve

SETTINGS = ReadSettings(delete_timeout=20, shelve_timeout=100, move_timeout=60)
EAGER_RESUMPTION = {"cpu_free_percentage": 0, "margin_percentage": 0, "min_shelved_seconds": 0}
_STEPS = {step.TYPE: step for step in (Migrate, Notice, Delete, Shelve, Resume)}
_UNFINISHED = ("PENDING", "ONGOING")


class Row(dict):
    """``record`` is what the row parses to."""

    record = None


def _patched(row, path, value):
    """Return the one field that a JSON patch changes, with its new value."""
    key, _, rest = path[1:].partition("/")
    return {key: {**row[key], **_patched(row[key], f"/{rest}", value)} if rest else value}


def daily_at(moment):
    """Return the cron expression for a time's minute of the day."""
    return time.strftime("%M %H * * *", time.gmtime(moment))


class FakeStore:
    def __init__(self, watcher):
        self._watcher = watcher
        self.loop = watcher.loop
        self._locks = {}

    @remote("store.actions_since")
    def actions_since(self, moment, stamp="updated_at"):
        rows = self._watcher.actions.values()
        return [row.record for row in rows if row[stamp] and row[f"{stamp}_seconds"] >= int(moment)]

    @remote("store.actions_of")
    def actions_of(self, plan_id):
        return [row.record for row in self._watcher.plans[plan_id]["actions"]]

    @remote("store.running_actions")
    def running_actions(self):
        plans = [plan for plan in self._watcher.plans.values() if plan["state"] == "ONGOING"]
        return [row.record for plan in plans for row in plan["actions"]]

    @remote("store.action")
    def action(self, action_id):
        return self._watcher.actions[action_id].record

    @remote("store.audits_since")
    def audits_since(self, moment):
        rows = self._watcher.audits.values()
        return [row.record for row in rows if row.record.created >= moment and not row["resumes"]]

    @remote("store.audit")
    def audit(self, audit_id):
        return self._watcher.audits[audit_id].record

    @remote("store.pools")
    def pools(self, now):
        return pools_among(self._continuous(PREEMPTION_STRATEGY), now)

    @remote("store.reservations")
    def reservations(self, now):
        return reservations_among(self._continuous(RESERVATION_STRATEGY), now)

    def _continuous(self, strategy):
        rows = (r for r in self._watcher.audits.values() if r["strategy_name"] == strategy)
        return [r.record for r in rows if r.record.continuous and not r["resumes"]]

    @remote("store.pause")
    def pause(self):
        return self._watcher.marker and Pause.parse(self._watcher.marker)

    @remote("store.is_running")
    def is_running(self, plan_id):
        return self._watcher.plans[plan_id]["state"] == "ONGOING"

    @remote("store.note")
    def note(self, action_id, **notes):
        row = self._watcher.actions[action_id]
        self._watcher.update_action(
            row, input_parameters=with_notes(row["input_parameters"], notes)
        )
        if "preempt_at" in notes:  # A notice begins now, however late its guest gets it.
            self._watcher.world.on_change()

    @remote("store.set_audit_message")
    def set_audit_message(self, audit_id, message):
        self._watcher.audits[audit_id]["status_message"] = message and message[:255]

    @remote("store.save")
    def save(self, table, row):
        table[row["uuid"]] = row

    def lock(self, plan_id):
        return self.loop.holding(self._locks, plan_id)


class FakeWatcher:
    def __init__(self, world, settings=SETTINGS):
        self.world, self.loop, self._settings = world, world.loop, settings
        self.audits, self.plans, self.actions = {}, {}, {}
        self.notifications = []
        self.on_audit = lambda audit: None
        #: Those that are not archived, by id.
        self.templates = {}
        self._template_ids = map("template-{}".format, itertools.count())
        #: Whether it is cut off from its database.
        self.is_cut_off = False
        self.clients = FakeClients(world, self)
        self._engine, self.applier = self._context(), self._context()
        #: What an operator's command reads with.
        self.reader = self._context().reader

    @property
    def marker(self):
        return next((row for row in self.templates.values() if row["name"] == MARKER), None)

    def _context(self):
        store = FakeStore(self)
        reader = LiveReader(self.clients, store, self._settings, self.loop)
        return Context(reader, self.clients, store, self.loop, self._notify)

    def _notify(self, event, record):
        self.notifications.append((event, record.server_id, self.loop.time))

    def call(self, method, path, body=None):
        return getattr(self, f"_{method.lower()}")(*path.split("/")[1:], body=body)

    @remote("watcher.standing_audits")
    def standing_audits(self, strategy=None):
        rows = (row for row in self.audits.values() if strategy in (None, row["strategy_name"]))
        return [row for row in rows if row.record.continuous and not row["resumes"]]

    @remote("watcher.each")
    def each(self, kind, page_size=100, archived=False, audit_uuid=None, sort_key=None, **_):
        if kind == "audit_templates":
            return list(self.templates.values())
        if kind == "audits":
            rows = [row for row in reversed(self.audits.values()) if not row["resumes"]]
            return list(map(dict, rows))
        if sort_key == "id":
            return list(reversed(self.actions.values()))
        if sort_key:
            return sorted(self.actions.values(), key=lambda row: row[sort_key] or "", reverse=True)
        plans = [plan for plan in self.plans.values() if plan["audit"] == audit_uuid]
        if kind == "action_plans":
            return plans
        return [row for plan in plans for row in plan["actions"]]

    @remote("watcher.get")
    def _get(self, kind, uuid, body):
        if kind == "audit_templates":
            if not self.marker:
                raise exceptions.NotFound
            return self.marker
        return dict((self.audits if kind == "audits" else self.plans)[uuid])

    @remote("watcher.post")
    def _post(self, kind, uuid=None, verb=None, body=None):
        if kind == "audits":
            audit = self.create_audit(
                body["parameters"], name=body["name"], auto_trigger=body["auto_trigger"]
            )
            self.loop.spawn(functools.partial(self.cycle, audit), "engine")
            return audit
        if kind == "audit_templates":
            if any(row["name"] == body["name"] for row in self.templates.values()):
                raise exceptions.Conflict
            row = {
                **body,
                "uuid": next(self._template_ids),
                "created_at": to_text(int(self.loop.time)),
            }
            return self.templates.setdefault(row["uuid"], row)
        if self.plans[uuid]["state"] not in ("RECOMMENDED", "PENDING"):
            raise exceptions.BadRequest
        return self.launch(self.plans[uuid])

    @remote("watcher.delete")
    def _delete(self, kind, uuid, body):
        if not self.templates.pop(uuid, None):
            raise exceptions.NotFound

    @remote("watcher.patch")
    def _patch(self, kind, uuid, body):
        if kind == "audits":
            audit = next((a for a in self.audits.values() if uuid in (a["uuid"], a["name"])), None)
            if not audit:
                raise exceptions.NotFound
            for change in body:
                self.update_audit(audit, **_patched(audit, change["path"], change["value"]))
            return dict(audit)
        if (body[0]["value"] == "CANCELLING") == (self.plans[uuid]["state"] == "ONGOING"):
            return self.cancel(self.plans[uuid])
        raise exceptions.BadRequest

    def create_audit(self, parameters, scope=(), continuous=False, resumes=False, **fields):
        audit = Row(uuid=f"audit-{len(self.audits)}", resumes=resumes, status_message=None)
        audit.update(name=audit["uuid"], auto_trigger=continuous, start_time=None, end_time=None)
        audit.update(goal_name=GOAL, strategy_name=PREEMPTION_STRATEGY, force=True, interval="60")
        audit.update(fields)
        audit.update(audit_type="CONTINUOUS" if continuous else "ONESHOT", scope=scope)
        audit["created_at"] = to_text(int(self.loop.time))
        self.update_audit(audit, state="PENDING", parameters=parameters)
        audit["first"] = audit.record
        self.audits[audit["uuid"]] = audit
        self.on_audit(audit)
        return audit

    def create_reservation(self, name, scope=(), interval=60, acts=True, **parameters):
        fields = {"name": name, "interval": str(interval), "auto_trigger": acts}
        return self.create_audit(
            parameters, scope, True, strategy_name=RESERVATION_STRATEGY, **fields
        )

    def repeat(self, audit, until):
        """Have an audit's cycles run at its interval, from now until that time."""
        for after in range(0, int(until - self.loop.time), int(audit["interval"])):
            # A restart of the engine ends only the cycle that is running.
            self.loop.spawn(
                lambda: self.loop.spawn(functools.partial(self.cycle, audit), "engine"), after=after
            )

    def update_audit(self, audit, **fields):
        audit.update(fields)
        audit.record = AuditRecord.parse(audit)

    def update_action(self, row, **fields):
        now = int(self.loop.time)
        row.update(fields, updated_at=to_text(now), updated_at_seconds=now)
        row.record = ActionRecord.parse(row)

    def cycle(self, audit):
        """Run an audit once, as Watcher's handler and our strategy and planner do."""
        continuous, resumes = audit.record.continuous, audit["resumes"]
        if audit["state"] not in _UNFINISHED or self.is_cut_off:
            return None
        self.update_audit(audit, state="ONGOING")
        propose = planning.propose_resumption if resumes else planning.propose_preemption
        if audit["strategy_name"] == RESERVATION_STRATEGY:
            propose = propose_reservation
        plan = None
        try:
            proposal = planning.run_cycle(self._engine, audit["first"], propose, resumes)
            with planning.carrying_on("save the plan", continuous):
                plan = self._save(audit, proposal)
        except Exception:
            self.update_audit(audit, state="FAILED")
            return None
        if not continuous:
            self.update_audit(audit, state="SUCCEEDED")
        if plan and plan["actions"] and audit["auto_trigger"]:
            self.launch(plan)
        return plan

    def _save(self, audit, proposal):
        state = "RECOMMENDED" if proposal.actions else "SUCCEEDED"
        plan = {"uuid": f"plan-{uuid.uuid4()}", "audit": audit["uuid"]}
        plan.update(state=state, status_message=proposal.summary, actions=[])
        self._engine.store.save(self.plans, plan)
        actions = [{"action_type": k, "input_parameters": i.stored()} for k, i in proposal.actions]
        now = int(self.loop.time)
        for action in linked(
            actions, audit["uuid"], plan["uuid"], self.reader.settings.max_moves_per_host
        ):
            row = Row(action, state="PENDING", updated_at=None, created_at=to_text(now))
            row["created_at_seconds"], row.record = now, ActionRecord.parse(row)
            self._engine.store.save(self.actions, row)
            plan["actions"].append(row)
        return plan

    def launch(self, plan):
        def begin():
            if plan["state"] == "PENDING" and not self.is_cut_off:
                plan.update(state="ONGOING", ended=set())
                self._run_children(plan, None)

        if plan["state"] == "CANCELLED":  # Watcher's applier looks for that.
            self._cancel_now(plan)
            return
        plan["state"] = "PENDING"
        self.loop.spawn(begin, "applier", after=self.world.timing.applier)

    def cancel(self, plan):
        plan["cancelled_at"] = self.loop.time
        if plan["state"] == "ONGOING":
            plan["state"] = "CANCELLING"
        elif plan["state"] in ("RECOMMENDED", "PENDING"):
            self._cancel_now(plan)

    def restart(self, process, missed_after=0):
        """Lose a process, and what it remembers. No plugin code is called.

        Watcher cancels an applier's plans as it restarts, or else once it has been missed.
        """

        def cancel_lost():
            for plan in (each for each in lost if each["state"] in ("ONGOING", "CANCELLING")):
                self._cancel_now(plan, "Action was cancelled because Applier was stopped")

        if process == "applier":
            self.applier = self._context()
            lost = [plan for plan in self.plans.values() if "ended" in plan]
            self.loop.spawn(cancel_lost, after=missed_after) if missed_after else cancel_lost()
        elif process == "engine":
            self._engine = self._context()
        self.loop.crash(process)

    def _cancel_now(self, plan, why=None):
        plan["state"] = "CANCELLED"
        for row in plan["actions"]:
            if row["state"] in _UNFINISHED:
                self.update_action(row, state="CANCELLED", status_message=why)

    def _run_children(self, plan, parent):
        for row in plan["actions"]:
            if parent in (row["parents"] or [None]) and plan["ended"].issuperset(row["parents"]):
                self.loop.spawn(functools.partial(self._run, plan, row), "applier", action=row)

    def _run(self, plan, row):
        if plan["state"] == "CANCELLING":
            self._save_state(row, "CANCELLED")
        else:
            self._run_step(row)
        plan["ended"].add(row["uuid"])
        self._run_children(plan, row["uuid"])  # Whatever became of their parents.
        if len(plan["ended"]) == len(plan["actions"]):
            failed = any(each["state"] == "FAILED" for each in plan["actions"])
            ended = "FAILED" if failed else "SUCCEEDED"
            plan["state"] = "CANCELLED" if plan["state"] == "CANCELLING" else ended

    def _run_step(self, row):
        step = _STEPS[row["action_type"]](self.applier, ActionInputs.parse(row["input_parameters"]))
        try:
            step.prepare()
        except PreemptibleError as error:
            self._save_state(row, "SKIPPED", str(error))
            return
        self._save_state(row, "ONGOING")
        try:
            step.run()
            self._save_state(row, "SUCCEEDED")
            step.post_check()
        except PreemptibleError as error:
            self._save_state(row, "FAILED", str(error))

    def _save_state(self, row, state, message=None):
        """Without its database, the applier drops a plan, which then stays ONGOING."""
        if self.is_cut_off:
            raise greenlet.GreenletExit
        self.update_action(row, state=state, status_message=message)
