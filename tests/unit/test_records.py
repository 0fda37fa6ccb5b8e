"""What is stored in Watcher reads back, for this release and for others."""

import dataclasses
import json
import random
import uuid

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.unit.engine.clouds import decided
from tests.unit.engine.oracle import Puzzle
from watcher_preemptible.records import status
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.inputs import ActionInputs, Phase, with_notes

SEEDED = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=60)
COLUMN = 255


class StatusTest(testtools.TestCase):
    @SEEDED
    @hypothesis.given(st.text(), st.booleans())
    def test_a_fault_stays_one_whatever_it_quotes(self, words, resuming):
        self.assertTrue(status.is_fault(status.of_fault(words, resuming)[:COLUMN]))

    def test_no_decision_reads_as_a_fault_and_each_refusal_is_told(self):
        for seed in range(150):
            puzzle = Puzzle(random.Random(seed), False, True)
            decision = decided(puzzle.document, **puzzle.parameters)
            self.assertFalse(status.is_fault(message := status.of_decision(decision)), seed)
            self.assertEqual(not decision.satisfied, "No room can be made" in (message or ""), seed)


class BootPlanTest(testtools.TestCase):
    def test_five_hundred_victims_fit_in_an_audit_and_come_back_whole(self):
        chance = random.Random(0)

        def an_id():
            return str(uuid.UUID(int=chance.getrandbits(128)))

        inputs = [
            ActionInputs(
                *(an_id(), f"runner-{n}", f"{n % 20:032x}", f"compute-{n // 3}"),
                resources={"VCPU": 2, "MEMORY_MB": 4096},
                instance_created_at=1_700_000_000 + chance.randrange(10**6),
                action_id=an_id(),
            )
            for n in range(500)
        ]
        plan = BootPlan(
            ["a"], {"VCPU": 1}, {"h": 1}, actions=[("preempt_delete", i) for i in inputs]
        )
        text = json.dumps(plan.stored())
        self.assertLess(len(text), 48_000)
        self.assertEqual(plan, BootPlan.parse(json.loads(text)))


class InputsTest(testtools.TestCase):
    times = st.none() | st.integers(10**9, 2 * 10**9)

    @SEEDED
    @hypothesis.given(
        st.builds(
            ActionInputs,
            resource_name=st.none() | st.text(min_size=1),
            notice_seconds=st.none() | st.integers(0, 3600),
            started_at=times,
            preempt_at=times,
            done_at=times,
            tidied=st.none() | st.booleans(),
        )
    )
    def test_they_read_back(self, inputs):
        self.assertEqual(inputs, ActionInputs.parse(inputs.stored()))

    def test_a_later_releases_keys_are_ignored_and_kept(self):
        stored = with_notes({"resource_id": "a", "new": 1, "spared": "x"}, {"spared": None})
        self.assertEqual({"resource_id": "a", "new": 1}, stored)
        self.assertEqual(ActionInputs("a"), ActionInputs.parse(stored))

    def test_each_note_moves_the_phase_on(self):
        inputs, phases = ActionInputs(), []
        for note in (
            "tidied",
            "started_at",
            "preempt_at",
            "stopped_at",
            "spared",
            "committed_at",
            "done_at",
        ):
            inputs = dataclasses.replace(inputs, **{note: 1})
            phases.append(inputs.phase.name)
        expected = [
            "PLANNED",
            "STARTED",
            "UNDER_NOTICE",
            "STOPPED",
            "SPARED",
            "COMMITTED",
            "ORDERED",
        ]
        self.assertEqual(expected, phases)
        self.assertEqual(len(Phase), len(phases))
