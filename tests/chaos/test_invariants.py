"""Each invariant passes sound evidence, and objects to the one thing that it is about."""

import pytest

from tests.chaos import journal
from tests.chaos.invariants import ACKNOWLEDGED, ROLLED_BACK, RULES, Effect, Evidence, Order, Span, Stored, check


def sound():
    return Evidence(
        orders=[
            Order("a", ACKNOWLEDGED, [1, 2, 3], 3, ["a/1", "a/2"], ["a/3"], {"a/2": ["a/1"]}),
            Order("undone", ROLLED_BACK, jobs=1, effects=["undone/1"]),
            Order("unanswered", jobs=2, plain=["unanswered/1", "unanswered/2"]),
        ],
        jobs=[Stored(number, "a", "completed") for number in (1, 2, 3)],
        effects=[Effect("a/1", 1, 2), Effect("a/2", 3, 4), Effect("tick/7", 1, 1), Effect("tick/8", 2, 2)],
        starts=[("a/1", 0), ("a/1", 1), ("a/2", 3), ("a/3", 1)],
        spans=[Span("gate", 2, 0, 2), Span("gate", 2, 1, 3), Span("gate", 2, 2, 4)],
    )


DAMAGE = {
    "a lost job": ("acknowledged_jobs_finish", lambda found: found.jobs.pop()),
    "a job stored twice": ("acknowledged_jobs_finish", lambda found: found.jobs.append(Stored(4, "a", "completed"))),
    "a step that never ran": ("acknowledged_jobs_finish", lambda found: found.starts.pop()),
    "half an enqueue": ("acknowledged_jobs_finish", lambda found: found.starts.append(("unanswered/1", 1))),
    "a rolled-back job": ("rolled_back_jobs_never_run", lambda found: found.starts.append(("undone/1", 1))),
    "a repeated effect": ("effects_happen_once", lambda found: found.effects.append(Effect("a/2", 5, 6))),
    "a lost effect": ("effects_happen_once", lambda found: found.effects.pop(1)),
    "an early dependant": ("dependants_wait", lambda found: found.starts.append(("a/2", 1.5))),
    "a repeated tick": ("one_job_per_tick", lambda found: found.effects.append(Effect("tick/8", 3, 3))),
    "a skipped tick": ("one_job_per_tick", lambda found: found.effects.append(Effect("tick/10", 3, 3))),
    "a claim too many": ("limits_hold", lambda found: found.spans.append(Span("gate", 2, 1.5, 1.6))),
    "a job left running": ("nothing_is_left", lambda found: found.jobs.append(Stored(9, "tick", "running"))),
}


def test_sound_evidence_passes():
    assert check(sound()) == []
    assert {rule for rule, _ in DAMAGE.values()} == {rule.__name__ for rule in RULES}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_breaks_its_own_rule(case):
    (rule, damage), found = DAMAGE[case], sound()
    damage(found)
    assert {violation.rule for violation in check(found)} == {rule}


def test_a_torn_line_spoils_no_other(tmp_path):
    (path := tmp_path / "ledger").write_bytes(b'\n{"name": "a"}\n{"na')
    journal.append(path, name="b")
    assert journal.read(path) == [{"name": "a"}, {"name": "b"}]
