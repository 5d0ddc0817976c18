"""The parts of the store contract that admissions rest on."""

import pytest

from tests.support.bare_store import START, Bench, new
from towline._store.contract import THROTTLED
from towline._store.values import ClaimRequest, Head, Item, Span

ODD = "'\"\\%s ? :now {jobs} é😀 "


@pytest.fixture
def bench(url):
    with Bench(url) as bench:
        yield bench


def item(name, sort_key, tag="", in_list=ODD, stamp=1):
    return Item(name, in_list, sort_key, tag, f'"{sort_key} é"', stamp)


def test_a_span_runs_from_its_start_to_before_its_stop(bench):
    items = [item(f"{ODD}{9 - index}", key) for index, key in enumerate(["a", "b", "b ", "ba", "c"])]
    bench.put_items([*reversed(items), item("other", "b", in_list="other")])
    spans = [Span(ODD, "", "~", 9), Span(ODD, "b", "c", 9), Span(ODD, "b ", "~", 2), Span("none", "", "~", 9)]
    by_name = Span(None, f"{ODD}6", f"{ODD}9", 2)
    assert bench.items([*spans, by_name]) == [items, items[1:4], items[2:4], [], [items[3], items[2]]]


def test_other_tags_do_not_count_towards_a_limit(bench):
    others = [item(f"other{n}", f"a{n:04}", "other") for n in range(2100)]
    ours = [item("x", "b", ODD), item("y", "c"), item("z", "d", ODD)]
    bench.put_items([*others, *ours])
    assert bench.items([Span(ODD, "", "~", 2)], [ODD]) == [ours[:2]]


def test_an_item_is_replaced_by_name_and_dropped_only_with_its_stamp(bench):
    first, second = item("x", "a"), item("x", "b", in_list="other", stamp=2**62)
    bench.put_items([first])
    bench.put_items([second])
    bench.drop_items([first, item("absent", "a")])
    everywhere = [Span(ODD, "", "~", 9), Span("other", "", "~", 9), Span(None, "", "~", 9)]
    assert bench.items(everywhere) == [[], [second], [second]]
    bench.drop_items([second])
    assert bench.items(everywhere) == [[], [], []]


@pytest.mark.parametrize("count", [1, 3])
def test_jobs_are_inserted_with_items(bench, count):
    ids = bench.insert_with_items([new(part="p")] * count, [item("x", "a")])
    assert (len(bench.read(ids)), bench.items([Span(ODD, "", "~", 9)])) == (count, [[item("x", "a")]])


def test_promotion_names_the_jobs_that_are_in_partitions(bench):
    _, job = bench.insert([new("scheduled", run_at=5), new("retrying", task=ODD, part="p", priority=-3, run_at=7)])
    assert bench.promote_due(9) == (2, [Head(ODD, "default", "p", -3, 7, job, "pending")])


def test_reads_made_together_give_what_each_would_alone(bench):
    [job] = bench.insert([new(task=ODD, part="p", gate="g", place=0)])
    bench.put("kind", {ODD: "value"})

    def nested(db):
        inner = yield from db.together(db.now(), db.records("kind", [ODD]), db.slots_in_use(["g", "h"]))
        return inner, (yield from db.read([job], payloads=True))

    def reads(db):
        return [db.lane_heads([ODD]), nested(db), db.records("none"), db.first_at_gates([]), db.first_at_gates(["g"])]

    alone = [bench.run(lambda db, index=index: reads(db)[index]) for index in range(5)]
    assert bench.run(lambda db: db.together(*reads(db))) == alone
    assert alone[1][0][2] == {"g": 1}


def test_several_records_are_locked_at_once(bench):
    bench.put("kind", {"b": "2"})
    assert bench.lock_records("kind", ["c", "b", ODD]) == {"b": "2", "c": "", ODD: ""}


def test_a_claim_passes_over_a_task_until_it_is_no_longer_throttled(bench):
    held, other = bench.insert([new(task=ODD), new()])
    bench.put(THROTTLED, {ODD: str(START + 5)})
    request = ClaimRequest(9, [ODD, "t"], None)
    assert bench.peek(request._replace(lanes=[(ODD, "default")])) == []
    assert [claim.id for claim in bench.claim(request)] == [other]
    bench.time += 5
    assert [claim.id for claim in bench.claim(request)] == [held]
