import math
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from towline._common import clock
from towline._common.errors import InvalidJob, JobNotFound
from towline._tasks.call import call, job_id
from towline._tasks.step import Step

SHIP = call("ship", {"order": 7})
SOON = datetime(2030, 1, 1, tzinfo=UTC)


def test_a_call_by_name_goes_to_the_default_queue():
    assert SHIP._step == Step("ship", '{"order":7}', "default")
    assert call("ship", queue="fast", priority=-100)._step == Step("ship", "{}", "fast", -100, own_priority=True)


@pytest.mark.parametrize(("name", "args"), [("", {}), (len, {}), ("a", []), ("a", {1: 2}), ("a", {"x": math.nan})])
def test_a_call_by_name_is_checked(name, args):
    with pytest.raises(InvalidJob):
        call(name, args)


def test_a_call_never_changes():
    meta = {"a": "1"}
    tagged = SHIP.using(meta=meta)
    meta["a"] = "2"
    tagged.using(meta={"b": "2"}, delay=1).after(1).otherwise(SHIP)
    tagged.args["order"] = 8
    assert tagged._step == Step("ship", '{"order":7}', meta={"a": "1"})
    with pytest.raises(AttributeError):
        tagged.task = "other"


def test_delay_and_run_at_replace_each_other():
    timed = SHIP.using(delay=5).using(run_at=SOON)
    assert (timed._step.delay, clock.to_datetime(timed._step.run_at)) == (0, SOON)
    assert timed.using(delay=timedelta(seconds=2))._step == Step("ship", '{"order":7}', delay=2 * clock.SECOND)
    assert timed.using(delay=None, queue=None) == timed
    assert SHIP.using(delay=math.inf)._step.delay == clock.FOREVER


@pytest.mark.parametrize("key", ["", "A", "a ", "a\n", "📦" * 1000], ids=range(5))
def test_a_key_is_kept_exactly(key):
    assert SHIP.using(key=key)._step.key == key


def test_how_long_a_key_is_held():
    keyed = SHIP.using(key="k")
    assert keyed._step.key_until == "finished"
    assert keyed.using(key_until=1.5)._step.key_until == 1_500_000
    assert keyed.using(replace=True)._step.key_until == "started"
    with pytest.raises(InvalidJob, match="replace holds the key"):
        keyed.using(key_until=60).using(replace=True)


def test_meta_merges_within_its_limit():
    assert SHIP.using(meta={"a": "1", "b": "1"}).using(meta={"b": "2"})._step.meta == {"a": "1", "b": "2"}
    with pytest.raises(InvalidJob, match="the limit is 8,192"):
        SHIP.using(meta={"a": "x" * 5000}).using(meta={"b": "x" * 5000})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dealy": 1}, "Did you mean 'delay'"),
        ({"delay": -1}, "zero or more"),
        ({"delay": math.nan}, "number of seconds"),
        ({"delay": 1, "run_at": SOON}, "not both"),
        ({"run_at": datetime(2030, 1, 1)}, "no time zone"),
        ({"queue": "a\0"}, "control characters"),
        ({"priority": True}, "whole number"),
        ({"priority": -101}, "-100 to 100"),
        ({"key": 7}, "must be a string"),
        ({"key": "k" * 1001}, "the limit is 1,000"),
        ({"key": "\0"}, "NUL"),
        ({"key": "k", "key_until": "done"}, "or a duration"),
        ({"key": "k", "key_until": 0}, "more than zero"),
        ({"key_until": "started"}, "key_until needs a key"),
        ({"replace": True}, "replace needs a key"),
        ({"key": "k", "replace": "yes"}, "True or False"),
        ({"key": "k", "replace": True, "key_until": "finished"}, "replace holds the key"),
        ({"meta": ["a"]}, "dict of strings"),
        ({"meta": {"a": 1}}, r"meta\['a'\] must be a string"),
        ({"meta": {"\ud800": ""}}, "surrogates"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidJob, match=message):
        SHIP.using(**options)


def test_blockers_accumulate_in_order():
    step = SHIP.after(3, SHIP, on_failure="run").after(SimpleNamespace(id=2**40), 3, SHIP)._step
    assert (step.blockers, step.on_failure) == ((3, SHIP._step, 2**40, SHIP._step), "run")
    assert SHIP.after(1)._step.on_failure == "wait"


def test_bad_blockers_are_refused():
    for blocker in [1, 2], "1", True, None:
        with pytest.raises(InvalidJob):
            SHIP.after(blocker)
    with pytest.raises(InvalidJob, match="on_failure"):
        SHIP.after(1, on_failure="ignore")


def test_a_second_fallback_goes_to_the_end():
    step = SHIP.otherwise(call("a").otherwise(call("b"))).otherwise(call("c"))._step
    assert [step.fallback.task, step.fallback.fallback.task, step.fallback.fallback.fallback.task] == ["a", "b", "c"]
    with pytest.raises(InvalidJob, match="cannot have a key"):
        SHIP.otherwise(call("a", key=""))
    with pytest.raises(InvalidJob, match="must be a call"):
        SHIP.otherwise("refund")


def test_calls_are_equal_by_task_arguments_and_options():
    assert len({call("a", {"x": 1, "y": 2}, meta={"m": ""}), call("a", {"y": 2, "x": 1}, meta={"m": ""})}) == 1
    assert SHIP not in (call("ship", {"order": 8}), call("post", {"order": 7}), SHIP.using(delay=1), "ship")


def test_the_repr_shows_what_is_unusual():
    assert repr(SHIP) == "<Call ship(order=7)>"
    assert repr(SHIP.using(delay=1.5, key="k", key_until=60).after(1).otherwise(call("refund"))) == (
        "<Call ship(order=7) delay=1.5 key='k' key_until=60.0 blockers=1 otherwise refund()>"
    )


def test_job_ids():
    assert job_id(2**63 - 1) == job_id(SimpleNamespace(id=2**63 - 1)) == 2**63 - 1
    for never in 0, -1, 2**63:
        with pytest.raises(JobNotFound):
            job_id(never)
    for wrong in True, "1", 1.0, None:
        with pytest.raises(TypeError, match="a job is given as its id"):
            job_id(wrong)
