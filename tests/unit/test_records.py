"""What is stored in Watcher reads back, for this release and for others."""

import dataclasses
import random

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.unit.engine.clouds import decided
from tests.unit.engine.oracle import Puzzle
from watcher_preemptible.records.inputs import ActionInputs, Phase, with_notes
from watcher_preemptible.records.verdict import Kind, Verdict

SEEDED = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=60)
COLUMN = 255


class VerdictTest(testtools.TestCase):
    def test_the_answer_to_any_request_is_stored_in_words_that_keep_its_kind(self):
        seen = set()
        for seed in range(150):
            puzzle = Puzzle(random.Random(seed), False, True)
            cap = {"max_preemptions": 0} if seed % 3 == 0 else {}
            small = {"request_resources": {"VCPU": 1}} if seed % 5 == 0 else puzzle.parameters
            decision = decided(puzzle.document, **small, **cap)
            verdict = Verdict.of(decision)
            stored = (verdict.encode() or "")[:COLUMN]
            victims = {each.instance.id: each.instance.host for each in decision.victims}
            self.assertEqual(verdict.kind, Verdict.decode(stored, "plan", victims).kind, seed)
            # Stored audits hold these words, so they cannot change.
            gives_up = "No room can be made" in stored or "The limit holds back" in stored
            self.assertEqual(verdict.kind in (Kind.OUT_OF_REACH, Kind.CAPPED), gives_up, seed)
            seen.add(verdict.kind)
        self.assertEqual({Kind.PLANNED, Kind.FITS, Kind.OUT_OF_REACH, Kind.CAPPED}, seen)

    @SEEDED
    @hypothesis.given(st.text(min_size=1))
    def test_unknown_words_never_mean_that_room_is_coming(self, words):
        self.assertIs(Kind.UNKNOWN, Verdict.decode(words).kind)

    def test_a_fault_stays_one_whatever_it_quotes(self):
        for resuming in (False, True):
            stored = Verdict.fault("The request fits already.", resuming).encode()
            self.assertIs(Kind.FAULT, Verdict.decode(stored, "plan", {"a": "host"}).kind)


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
