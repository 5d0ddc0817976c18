"""Each rule passes sound evidence, and objects to the one thing that it is about."""

import pytest

from tests.chaos import journal
from tests.chaos.invariants import RULES, check
from tests.chaos.records import ACKNOWLEDGED, ROLLED_BACK, Effect, Evidence, Order, Reading, Span, Spend, Stored

REWOUND = [(1, "x", None), (2, "oops", None), (3, None, 1), (4, "y", None)]
KEPT = [(1, "x", None), (4, "y", None)]


def sound():
    new = Order("b", outcome=ACKNOWLEDGED, jobs=3, effects=["b/1", "b/2"], line=["b/1", "b/2"], at_most_once=["b/1"])
    new.to_cancel, new.cancelled, new.results, new.messages = ["b/3", "b/4"], ["b/3"], {"b/1": "x,y"}, {"b/2": "1,2"}
    return Evidence(
        orders=[
            Order("a", "", ACKNOWLEDGED, [1, 2, 3], 3, ["a/1", "a/2"], ["a/3"], {"a/2": ["a/1"]}),
            Order("undone", outcome=ROLLED_BACK, jobs=1, effects=["undone/1"]),
            Order("unanswered", jobs=2, plain=["unanswered/1", "unanswered/2"]),
            new,
        ],
        jobs=[
            Stored(4, "b/2", "completed"),
            Stored(5, "b/3", "cancelled"),
            Stored(6, "b/4", "completed"),
            *(Stored(number, f"a/{number}", "completed") for number in (1, 2, 3)),
        ],
        effects=[
            *[Effect("a/1", 1, 2), Effect("a/2", 3, 4), Effect("tick/s/7", 1, 1), Effect("tick/s/8", 2, 2)],
            *[Effect("b/1", 1, 2, "x,y"), Effect("b/2", 3, 4, "1,2"), Effect("b/4", 1, 2)],
        ],
        starts=[("a/1", 0), ("a/1", 1), ("a/2", 3), ("b/1", 1), ("b/2", 3), ("a/3", 1)],
        spans=[Span("gate", 2, 0, 2), Span("gate", 2, 1, 3), Span("gate", 2, 2, 4), Span("mine", 1, 0, 2, True)],
        spends=[Spend("rate", 5, 10, 0, 3), Spend("rate", 5, 10, 9, 2), Spend("rate", 5, 10, 10, 3)],
        schedules=["tick/s"],
        claims={"a/1": 2},
        replays=[("b/1", "x,y")],
        readings=[Reading("b/1", REWOUND, True), Reading("b/1", KEPT, False)],
        batch_outputs=[("a/1", "a/1")],
        old_workers=[(-2, 0.5), (7, 8)],
    )


def add(field, value):
    return lambda found: getattr(found, field).append(value)


def put(field, index, value):
    return lambda found: getattr(found, field).__setitem__(index, value)


DAMAGE = {
    "a lost job": ("acknowledged_jobs_finish", lambda found: found.jobs.pop()),
    "a job stored twice": ("acknowledged_jobs_finish", add("jobs", Stored(9, "a/1", "completed"))),
    "a step that never ran": ("acknowledged_jobs_finish", lambda found: found.starts.pop()),
    "half an enqueue": ("acknowledged_jobs_finish", add("starts", ("unanswered/1", 1))),
    "a rolled-back job": ("rolled_back_jobs_never_run", add("starts", ("undone/1", 1))),
    "a repeated effect": ("effects_happen_once", add("effects", Effect("a/2", 5, 6))),
    "a lost effect": ("effects_happen_once", lambda found: found.effects.pop(1)),
    "an early dependant": ("dependants_wait", add("starts", ("a/2", 1.5))),
    "a repeated tick": ("one_job_per_tick", add("effects", Effect("tick/s/8", 3, 3))),
    "a skipped tick": ("one_job_per_tick", add("effects", Effect("tick/s/10", 3, 3))),
    "a silent schedule": ("one_job_per_tick", add("schedules", "tick/t")),
    "a claim too many": ("limits_hold", add("spans", Span("gate", 2, 1.5, 1.6))),
    "a start too many": ("rates_hold", add("spends", Spend("rate", 5, 10, 18))),
    "a claim past an override": ("overrides_hold", add("spans", Span("mine", 1, 1, 3, True))),
    "a cost past an override": ("overrides_hold", add("spends", Spend("mine", 1, 10, 0, 2, True))),
    "a step out of line": ("lines_keep_their_order", add("starts", ("b/2", 1.5))),
    "a cancelled job's write": ("cancels_are_final", add("effects", Effect("b/3", 1, 2))),
    "a cancel that did nothing": ("cancels_are_final", lambda found: found.orders[3].cancelled.append("b/4")),
    "a write lost to a late cancel": ("cancels_are_final", lambda found: found.effects.pop()),
    "two runs of one claim": ("a_claim_runs_once", add("starts", ("a/1", 1.5))),
    "a second attempt": ("at_most_once_holds", add("starts", ("b/1", 6))),
    "a checkpoint that changed": ("checkpoints_never_change", add("replays", ("b/1", "z"))),
    "a checkpoint with no write": ("checkpoints_never_change", add("replays", ("b/9", "z"))),
    "swapped results": ("results_are_passed_on", lambda found: found.orders[3].results.update({"b/1": "y,x"})),
    "a repeated message": ("messages_arrive_once_in_order", put("effects", 5, Effect("b/2", 3, 4, "1,1"))),
    "a missing rewind": ("readers_see_what_committed", add("readings", Reading("b/1", REWOUND[:2] + KEPT[1:], True))),
    "withdrawn values, read late": ("readers_see_what_committed", add("readings", Reading("b/1", REWOUND, False))),
    "a reused position": ("readers_see_what_committed", put("readings", 0, ("b/1", [KEPT[0], (1, "y", None)], True))),
    "another's output": ("batch_members_get_their_own_results", add("batch_outputs", ("a/2", "a/1"))),
    "a job left running": ("nothing_is_left", add("jobs", Stored(9, "tick/s", "running"))),
    "a cancel that nobody asked for": ("nothing_is_left", put("jobs", 0, Stored(4, "b/2", "cancelled"))),
}


def test_sound_evidence_passes():
    assert check(sound()) == []
    assert {rule for rule, _ in DAMAGE.values()} == {rule.__name__ for rule in RULES}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_breaks_its_own_rule(case):
    (rule, damage), found = DAMAGE[case], sound()
    damage(found)
    assert {violation.rule for violation in check(found)} == {rule}


def test_at_most_once_is_not_promised_beside_a_worker_of_the_release():
    found = sound()
    found.starts.append(("b/1", 7.5))
    assert check(found) == []


def test_a_torn_line_spoils_no_other(tmp_path):
    (path := tmp_path / "ledger").write_bytes(b'\n{"name": "a"}\n{"na')
    journal.append(path, name="b")
    assert journal.read(path) == [{"name": "a"}, {"name": "b"}]
