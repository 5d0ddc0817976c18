"""The store contract, primitive by primitive, with no operation in between."""

import dataclasses
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from msgspec.structs import asdict, replace

from tests.support.bare_store import CLAIMANT, START, Bench, new
from tests.support.steps import on_sql_servers, transaction
from towline._common.errors import Contended
from towline._jobs.events import HISTORY_LIMIT
from towline._jobs.outcome import Completion
from towline._jobs.row import CLAIM_COLUMNS, COLUMNS, HOLDS_SLOT, KEEPS_PLACE, UNREAD, Claim
from towline._jobs.transitions import Transitions
from towline._store.contract import PAUSED
from towline._store.values import (
    Claimant,
    ClaimRequest,
    Edge,
    Filter,
    FinishedGroup,
    Head,
    Record,
    RunningGroup,
    StateCount,
)

ODD = "'\"\\%s ? :now {jobs} é😀 "


@pytest.fixture
def bench(url):
    with Bench(url) as bench:
        yield bench


def head(row):
    return Head(*(getattr(row, name) for name in Head._fields[:-1]))


def want(limit=100, tasks=("t",), queues=None, **more):
    return ClaimRequest(limit, list(tasks), queues, **more)


def test_migrating_again_changes_nothing_and_uninstalling_removes_all(bench):
    schema = bench.schema()
    assert (schema.version, schema.oldest_reader) == (bench.store.version, 1)
    [job] = bench.insert([new()])
    bench.migrate()
    assert bench.schema() == schema and len(bench.read([job])) == 1

    bench.uninstall()
    assert bench.schema() is None
    bench.migrate()
    assert bench.schema().installation != schema.installation
    assert bench.read([job]) == []


def test_the_real_clock_is_microseconds_since_the_epoch(bench):
    bench.store = dataclasses.replace(bench.store, clock=None)
    first = bench.now()
    [job] = bench.insert([new()])
    assert first <= bench.row(job).created_at == bench.row(job).run_at <= bench.now()
    assert abs(first / 1e6 - time.time()) < 120


@pytest.mark.parametrize("company", [0, 2], ids=["alone", "in a batch"])
def test_an_inserted_row_comes_back_whole(bench, company):
    given = new(
        "scheduled",
        task=ODD,
        args=f'{{"a": "{ODD}"}}',
        queue=ODD * 2,
        priority=-100,
        part="p",
        run_at=2**61,
        meta=ODD,
        fallback=ODD,
        tick=2**60 + 1,
        zone="Europe/Berlin",
        job_key=ODD * 20,
        key_hash="ab" * 16,
        key_for=0,
        gate="g",
        place=2**61,
        watched=1,
        extra=ODD,
    )
    job, *plain = bench.insert([given, *(new(delay=index) for index in range(company))])

    counters = dict.fromkeys(["attempt", "failures", "crashes", "blockers", "waiting", "entries", "runs", "ran"], 0)
    blank = dict.fromkeys(COLUMNS) | counters | {"created_at": START, "step": 1}
    for job_id, row in [(job, given), *((each, new(run_at=START + at, watched=0)) for at, each in enumerate(plain))]:
        expected = blank | {name: value for name, value in asdict(row).items() if name != "delay"} | {"id": job_id}
        assert {name: getattr(bench.row(job_id), name) for name in COLUMNS} == expected
    assert bench.read([job, job + 1000]) == [replace(bench.row(job), args=UNREAD, output=UNREAD)]
    assert bench.read([]) == []


def test_a_large_batch_has_ascending_ids_that_name_its_rows(bench):
    rows = [new(args=f'"{index}{"x" * 700_000 * (index in (7, 8, 9))}"') for index in range(5200)]
    ids = bench.insert(rows)
    assert ids == sorted(set(ids))
    assert {row.id: row.args for row in bench.read(ids, payloads=True)} == {
        job: row.args for job, row in zip(ids, rows, strict=True)
    }


def test_ids_are_never_reused(bench):
    [first] = bench.insert([new()])
    bench.remove(first)
    assert bench.insert([new()])[0] > first


def test_a_key_is_taken_until_it_is_cleared_or_its_job_is_deleted(bench):
    a, b = bench.insert([new(key_hash="a"), new(key_hash="b")])
    assert bench.insert([new(key_hash="a")]) == [None]
    z, taken, plain, c = bench.insert([new(key_hash="z"), new(key_hash="b"), new(), new(key_hash="c")])
    assert taken is None and b < z < plain < c
    assert {row.key_hash: row.id for row in bench.by_key(["a", "c", "nobody"])} == {"a": a, "c": c}

    bench.change(a, key_hash=None)
    bench.remove(b)
    assert bench.by_key(["a", "b"]) == []
    again = bench.insert([new(key_hash="a"), new(key_hash="b")])
    bench.remove(a)  # no longer the holder, so the key stays taken
    assert sorted(row.id for row in bench.by_key(["a", "b"])) == again


def test_a_transaction_sees_its_own_writes_and_a_rollback_undoes_them(bench):
    [old] = bench.insert([new(key_hash="old")])
    before, added = bench.row(old), []

    def op(db):
        yield from db.begin()
        added.extend((yield from db.insert([new(key_hash="new")])))
        [row] = yield from db.lock([old])
        row.priority, row.key_hash = 9, None
        yield from db.update(["priority", "key_hash"], [row])
        yield from db.append([(old, 0, "entry")])
        yield from db.put("kind", {"name": "value"})
        assert [row.priority for row in (yield from db.read([old]))] == [9]
        assert [row.id for row in (yield from db.by_key(["old", "new"]))] == added
        raise KeyError

    with pytest.raises(KeyError):
        bench.run(op)
    assert bench.row(old) == before
    assert (bench.read(added), bench.by_key(["new"]), bench.history(old), bench.records("kind")) == ([], [], [], {})


def test_an_update_writes_each_rows_own_values_and_only_the_columns_named(bench):
    ids = bench.insert([new(meta="kept") for _ in range(600)])

    def op(db):
        rows = sorted((yield from db.lock(ids)), key=lambda row: row.id)
        for index, row in enumerate(rows):
            row.token, row.error, row.queue, row.meta = 2**62 - index, ODD if index % 2 else None, "same", "lost"
            row.extra = row.error
        yield from db.update(["token", "error", "queue", "extra"], rows)

    bench.run(op)
    rows = sorted(bench.read(ids, payloads=True), key=lambda row: row.id)
    assert [(row.token, row.error, row.queue, row.meta, row.args) for row in rows] == [
        (2**62 - index, ODD if index % 2 else None, "same", "kept", "{}") for index in range(600)
    ]
    assert [row.extra for row in rows] == [row.error for row in rows]


def test_complete_and_claim_leaves_rows_exactly_as_the_transitions_would(bench):
    extra = json.dumps({"first_args": ODD}, ensure_ascii=False)
    ids = bench.insert([new(meta=ODD, tick=5, zone="UTC", key_hash="k", job_key="k"), new(args='{"a":1}', extra=extra)])
    bench.change(ids[0], failures=2, crashes=1, attempt=3, step=4, error="{}", error_type="E", token=7, started_at=1)
    rows, journal = [bench.row(job) for job in ids], Transitions()

    journal.now = bench.time = START + 10
    for row in rows:
        journal.start(row, *CLAIMANT, None, None)
    assert bench.claim(want()) == [Claim(*(getattr(row, name) for name in CLAIM_COLUMNS)) for row in rows]
    assert [bench.row(job) for job in ids] == rows

    bench.change(ids[1], gate="g", place=KEEPS_PLACE)
    rows = [bench.row(job) for job in ids]
    journal.now = bench.time = START + 20
    for row, output in zip(rows, [f'"{ODD}"', "null"], strict=True):
        journal.complete(row, output)
    completed, claims = bench.complete_and_claim(
        [Completion(row.id, row.token, row.output) for row in rows], None, CLAIMANT
    )
    assert (sorted(completed), claims) == (ids, [])
    assert [bench.row(job) for job in ids] == rows
    assert (bench.history(ids[0]), bench.running_groups(), bench.slots_in_use(["g"]).get("g", 0)) == ([], [], 0)


def test_complete_and_claim_completes_only_claims_that_still_hold(bench):
    ours, stolen, deleted, repeated, waiting = bench.insert([new() for _ in range(5)])
    bench.claim(want(4))
    bench.change(stolen, token=1)
    bench.remove(deleted)
    bench.complete_and_claim([Completion(repeated, CLAIMANT.token, "1")], None, CLAIMANT)

    done = [Completion(job, CLAIMANT.token, "2") for job in (ours, stolen, deleted, repeated)]
    completed, claims = bench.complete_and_claim(done, want(), Claimant(5, 6, "w"))
    assert set(completed) - {repeated} == {ours}
    assert [(claim.id, claim.token) for claim in claims] == [(waiting, 5)]
    assert [bench.row(job).output for job in (ours, stolen, repeated)] == ["2", None, "1"]


@pytest.mark.parametrize("warned", [True, False])
def test_complete_and_claim_never_completes_a_blocker_without_telling_its_dependants(bench, warned):
    blocker, parent = bench.insert([new(watched=1), new("blocked")])
    bench.tie(Edge(parent, 1, 0, blocker, "wait", 1, 0))
    bench.claim(want())
    completed, _ = bench.complete_and_claim([Completion(blocker, CLAIMANT.token, "1", int(warned))], None, CLAIMANT)
    assert bool(completed) == warned
    assert bench.row(blocker).state == ("completed" if completed else "running")
    assert bench.edges(parent, 1, -1, 9)[0].closed == len(completed) == sum(mark.met for mark in bench.marks(parent))


@pytest.mark.parametrize("lanes", [None, [("t", "default"), ("t", "other"), ("u", "default")]], ids=["all", "by lane"])
def test_claims_go_by_priority_then_time_then_id(bench, lanes):
    low, late, early, twin, high = bench.insert(
        [
            new(priority=-100, run_at=1),
            new(run_at=9, queue="other"),
            new(run_at=5, task="u"),
            new(run_at=5),
            new(priority=100, queue="other"),
        ]
    )
    three = want(3, ["t", "u"], lanes=lanes)
    assert bench.peek(three) == [(-100, START, high), (0, 5, early), (0, 5, twin)]
    assert [[claim.id for claim in bench.claim(three)] for _ in range(3)] == [[high, early, twin], [late, low], []]


@pytest.mark.parametrize("lanes", [None, [("t", "default"), ("t", "other"), ("u", "default")]], ids=["all", "by lane"])
def test_a_claim_ends_with_the_job_that_fills_it(bench, lanes):
    sizes = [3000, 10, 400, 590, 10, 10, 2000, 10]
    texts = ['"' + "é" * (size // 2 - 1) + '"' for size in sizes]  # it is bytes that count
    ids = bench.insert([new(args=text) for text in texts])
    batches = [bench.claim(want(5, lanes=lanes, max_bytes=1000)) for _ in range(5)]
    assert [[claim.id for claim in batch] for batch in batches] == [ids[:1], ids[1:4], ids[4:7], ids[7:], []]
    assert [claim.args for batch in batches for claim in batch] == texts
    assert {row.attempt for row in bench.read(ids)} == {1}


def test_payloads_can_be_measured_and_left_out_of_a_page(bench):
    done, waiting = bench.insert([new(args='"é"'), new()])
    bench.change(done, output="12345")
    assert bench.payload_sizes([done, waiting, waiting + 1]) == {done: 9, waiting: 2}
    assert [row.args for row in bench.page(Filter(), None, 5, payloads=False)] == [UNREAD, UNREAD]


def test_a_claim_takes_only_what_it_asked_for(bench):
    others = [new(task="T"), new(task="t "), new(queue="Q"), new(queue="q "), new(queue="paused")]
    unready = [new(queue="q", part="line"), *(new(state, queue="q") for state in ("scheduled", "blocked"))]
    *_, ours = bench.insert([*(replace(row, queue="q") for row in others[:2]), *others[2:], *unready, new(queue="q")])
    bench.put(PAUSED, {"paused": ""})

    asked = want(queues=["q", "paused"])
    assert (bench.count_unclaimable(asked), bench.count_unclaimable(asked._replace(limit=2))) == (5, 2)
    assert [key[2] for key in bench.peek(asked._replace(lanes=[("t", "q"), ("t", "paused")]))] == [ours]
    assert [claim.id for claim in bench.claim(asked)] == [ours]
    bench.drop(PAUSED, ["paused"])
    assert [claim.queue for claim in bench.claim(asked)] == ["paused"]


def test_a_cursor_hides_nothing_that_is_past_it_or_at_another_priority(bench):
    rows = [new(priority=priority, run_at=at) for priority in (9, 5, 2, 0, -3) for at in (1, 2, 2, 3)]
    keys = [(-row.priority, row.run_at, job) for row, job in zip(rows, bench.insert(rows), strict=True)]
    passed = [*keys[4:6], *keys[12:14]]
    claims = bench.claim(want(after=[keys[5], keys[13]]))
    claimed = [(-claim.priority, claim.run_at, claim.id) for claim in claims]
    assert claimed == sorted(claimed)
    assert [key for key in claimed if key not in passed] == [key for key in keys if key not in passed]


def test_simultaneous_claims_share_no_job(bench):
    ids = bench.insert([new() for _ in range(200)])

    def drain(_):
        taken = []
        while bench.peek(want(1)):
            with suppress(Contended):
                taken += (claim.id for claim in bench.claim(want(7)))
        return taken

    with ThreadPoolExecutor(4) as threads:
        assert sorted(job for taken in threads.map(drain, range(4)) for job in taken) == ids


def test_promotion_takes_the_longest_due_first(bench):
    assert bench.next_due() == (START, None, False)
    ids = bench.insert([*(new("scheduled", delay=delay) for delay in (30, 10, 20, 31)), new("blocked", delay=1)])
    bench.change(ids[1], state="retrying")
    assert (bench.promote_due(9), bench.next_due().due_at) == ((0, []), START + 10)

    bench.time += 30
    assert bench.promote_due(2) == (2, [])
    assert bench.peek(want()) == [(0, START + 10, ids[1]), (0, START + 20, ids[2])]
    assert (bench.promote_due(9), bench.next_due()) == ((1, []), (START + 30, START + 31, False))


def test_pages_are_newest_first_and_filtered(bench):
    old = bench.insert([new(task="a", job_key="k", key_hash="h"), new(queue="q"), new(), new(), new(task="r")])
    bench.change(old[2], state="dead", error_type="Boom", finished_at=START, kept_from=START)
    bench.change(old[3], state="completed", output="1", finished_at=START, kept_from=START)
    bench.claim(want(tasks=["r"]))
    bench.time += 5
    recent = bench.insert([new("blocked", task="b") for _ in range(2200)])

    def ids(before=None, limit=3, **match):
        return [row.id for row in bench.page(Filter(**match), before, limit)]

    assert ids() == recent[:-4:-1]
    assert ids(recent[1]) == [recent[0], old[4], old[3]]
    assert ids(recent[1], since=START + 5) == [recent[0]]
    assert ids(tasks=["a", "r"]) == [old[4], old[0]]
    assert (ids(queue="q"), ids(key="k"), ids(key="K"), ids(error_type="Boom")) == ([old[1]], [old[0]], [], [old[2]])
    assert ids(states=["pending", "dead", "running"]) == [old[4], old[2], old[1]]
    assert ids(old[4], states=["pending", "dead", "running"], tasks=["t", "r"]) == [old[2], old[1]]
    assert bench.page(Filter(["completed"]), None, 3) == [bench.row(old[3])]


def test_counts(bench):
    ids = bench.insert([new(run_at=7), new(run_at=3, part="p"), new("scheduled", queue="q"), new(), new(), new()])
    for job in ids[3:5]:
        bench.change(job, state="dead", error_type="E", finished_at=START, kept_from=START)
    bench.change(ids[5], state="retrying", error_type="F")
    running = bench.insert([new(task="r") for _ in range(3)])
    for claimant in (CLAIMANT, CLAIMANT, Claimant(1, 2, "other")):
        bench.time += 1
        bench.complete_and_claim([], want(1, ["r"]), claimant)

    assert sorted(bench.count_jobs()) == [
        StateCount("dead", "t", "default", 2, None),
        StateCount("pending", "t", "default", 2, 3),
        StateCount("retrying", "t", "default", 1, None),
        StateCount("running", "r", "default", 3, None),
        StateCount("scheduled", "t", "q", 1, None),
    ]
    assert sorted(bench.failures()) == [("dead", "t", "E", 2, ids[4]), ("retrying", "t", "F", 1, ids[5])]
    assert sorted(bench.running_groups()) == [
        RunningGroup(2, "r", "default", 1, START + 3),
        RunningGroup(CLAIMANT.holder, "r", "default", 2, START + 1),
    ]
    assert (bench.claims(2), bench.claims(3)) == ([(running[2], 1, "r", START + 3)], [])


def test_the_most_urgent_of_many_due_jobs_can_be_promoted_first(bench):
    ids = bench.insert([new("scheduled", delay=n, priority=each) for n, each in enumerate([0, 0, 5, -1, 7, 9])])
    bench.time += 4
    assert (bench.urgent_due(3, 100), bench.urgent_due(2, 4)) == ([ids[4], ids[2], ids[0]], [ids[2], ids[0]])
    assert bench.urgent_due(5, 100) == []

    bench.change(ids[0], state="cancelled")
    bench.remove(ids[1])
    assert bench.promote_due(9, [ids[5], ids[4], ids[1], ids[0]]) == (1, [])
    assert [job for _, _, job in bench.peek(want())] == [ids[4]]


def test_pages_of_lanes_and_of_finished_groups_leave_none_out(bench):
    sizes = {"a": 1, "b": 150, ODD: 3, **{f"t{n}": 1 + n % 3 for n in range(30)}, "z": 25}
    lanes = {(task, f"q{n}") for task, size in sizes.items() for n in range(size)}
    rows = [new(task=task, queue=queue) for task, queue in lanes]
    bench.insert(rows)
    for state in ("completed", "cancelled"):
        ids = bench.insert(rows)

        def finish(db, ids=ids, state=state):
            finished = [replace(row, state=state, finished_at=1, kept_from=1) for row in (yield from db.lock(ids))]
            yield from db.update(["state", "finished_at", "kept_from"], finished)

        bench.run(finish)

    def walk(read):
        found, start = read("", 20)
        while start:
            page, start = read(start, 20)
            assert len(page) <= 60
            found += page
        return found

    assert sorted(each[:2] for each in walk(bench.lane_heads_page)) == sorted(lanes)
    groups = [(state, *lane) for state in ("cancelled", "completed") for lane in sorted(lanes)]
    assert sorted(each[:3] for each in walk(bench.finished_groups)) == groups


def test_claims_keep_their_order_across_many_lanes(bench):
    chance, waiting = random.Random(7), {}
    for turn in range(40):
        rows = [
            new(queue=f"q{chance.randrange(90)}", priority=chance.choice([0, 0, 3]), task=chance.choice("ttu"))
            for _ in range(150 if turn % 20 == 0 else chance.randrange(1, 4))
        ]
        waiting |= {
            job: (-row.priority, job) for job, row in zip(bench.insert(rows), rows, strict=True) if row.task == "t"
        }
        if waiting and turn % 3 == 0:
            bench.remove(first := min(waiting.values())[1])
            del waiting[first]
        request = want(chance.randrange(1, 16))
        expected = [job for _, job in sorted(waiting.values())[: request.limit]]
        assert [key[2] for key in bench.peek(request)] == [claim.id for claim in bench.claim(request)] == expected
        for job in expected:
            del waiting[job]


def test_the_heads_of_lanes_and_partitions(bench):
    lanes = [(task, queue) for task in ("a", "A", "a ", ODD, "é", "z") for queue in ("q", "Q", "r", "s", "t")]
    rows = [
        new(task=task, queue=queue, part=part, priority=priority)
        for task, queue in lanes
        for part in (["", *(f"p{n:03}" for n in range(130))] if (task, queue) == ("a", "q") else ["y", "x"])
        for priority in (0, 1, -1)
    ]
    heads = [head(row) for row in bench.read(bench.insert([*rows, new("blocked", task="b")])) if row.state == "pending"]
    heads.sort(key=lambda each: (each.part, each.key))
    firsts = sorted(next(each for each in heads if each[:2] == lane) for lane in lanes)
    assert sorted(bench.lane_heads(None)) == firsts
    assert sorted(bench.lane_heads(["a", "b", ODD])) == [each for each in firsts if each.task in ("a", ODD)]

    lines = [each for each in heads if each[:2] == ("a", "q") and each.part and each.priority == 1]
    assert bench.partition_heads("a", "q", "", 1000) == lines
    assert bench.partition_heads("a", "q", "p009", 7) == lines[10:17]
    assert bench.partition_heads("a", "q", "p129", 7) == []

    def front(line, depth):
        return [each for each in heads if each[:3] == line[:3]][:depth]

    asked = [(line, 1 + index % 4) for index, line in enumerate(lines)]
    expected = [each for line, depth in asked for each in front(line, depth)]
    assert bench.first_in_partitions([(*line[:3], depth) for line, depth in asked]) == expected
    afters = [("a", "q", "p009"), ("a", "q", "p129"), (ODD, "r", "x")]
    assert bench.next_partitions(afters) == [lines[10], *front((ODD, "r", "y"), 1)]


def test_gates(bench):
    places = [("g", 9), ("g", HOLDS_SLOT), ("g", KEEPS_PLACE), ("h", 5), ("h", 4), ("h", 4), ("i", None)]
    ids = bench.insert([new(part="p", gate=gate, place=place) for gate, place in places])
    assert {gate: count for gate, count in bench.slots_in_use(["g", "h", "i", "j"]).items() if count} == {"g": 2}
    assert bench.first_at_gates(["g", "h", "i", "j"]) == {"g": head(bench.row(ids[2])), "h": head(bench.row(ids[4]))}
    bench.change(ids[2], gate=None, place=None)
    assert (bench.slots_in_use(["g"]), bench.first_at_gates(["g"])["g"].id) == ({"g": 1}, ids[1])


def test_finished_groups(bench):
    ids = bench.insert([new(), new(), new(), new(), new(), new(queue="q")])
    finished = [
        ("completed", 30),
        ("completed", 10),
        ("completed", 20),
        ("cancelled", 5),
        ("dead", 1),
        ("completed", 2),
    ]
    for job, (state, at) in zip(ids, finished, strict=True):
        bench.change(job, state=state, finished_at=at, kept_from=at)
    group = FinishedGroup("completed", "t", "default", 10)
    assert sorted(bench.finished_groups("", 100)[0]) == [
        FinishedGroup("cancelled", "t", "default", 5),
        group,
        FinishedGroup("completed", "t", "q", 2),
    ]
    assert (bench.finished_before(group, 20, 9), bench.finished_before(group, 99, 1)) == ([ids[1], ids[2]], [ids[1]])
    bench.change(ids[1], kept_from=40)
    assert bench.finished_before(group, 99, 9) == [ids[2], ids[0], ids[1]]


def test_a_history_keeps_its_latest_entries_and_goes_with_its_job(bench):
    job, other = bench.insert([new(), new()])
    for numbers in (range(HISTORY_LIMIT), range(HISTORY_LIMIT, HISTORY_LIMIT + 3)):
        bench.under_lock([job], lambda db, n=numbers: db.append([(job, each, f"{each}{ODD}") for each in n]))
    bench.under_lock([other], lambda db: db.append([(other, 0, "other")]))
    assert bench.history(job) == [f"{each}{ODD}" for each in range(3, HISTORY_LIMIT + 3)]
    bench.change(job, entries=HISTORY_LIMIT + 3)
    bench.remove(job)
    assert (bench.history(job), bench.history(other)) == ([], ["other"])


def test_edges(bench):
    a, b, parent = bench.insert([new(watched=1), new(watched=1), new("blocked")])
    edges = [
        Edge(parent, 1, 0, b, "wait", 1, 0),
        Edge(parent, 1, 1, a, "run", 0, 1),
        Edge(parent, 2, 0, a, "wait", 1, 0),
    ]
    bench.tie(*edges)
    assert [bench.edges(parent, 1, *span) for span in [(-1, 9), (-1, 1), (0, 9)]] == [edges[:2], edges[:1], edges[1:2]]
    assert (sorted(bench.owned([parent, a])), sorted(bench.dependants([a]))) == ([a, b], edges[1:])
    bench.remove(a)
    assert (bench.dependants([a]), bench.edges(parent, 1, -1, 9)) == ([], edges[:1])
    bench.remove(parent)
    assert bench.dependants([b]) == edges[:1]


def test_blocker_results_count_each_edge_once(bench):
    a, b, waits, runs, cancels = bench.insert([new(watched=1), new(watched=1), *[new("blocked")] * 3])
    policies = {waits: "wait", runs: "run", cancels: "cancel"}
    bench.tie(*(Edge(job, 1, seq, each, policies[job], 0, 0) for job in policies for seq, each in enumerate([a, b])))

    bench.under_lock([a], lambda db: db.add_blocker_results([a], "run", met=True))
    bench.under_lock([a], lambda db: db.add_blocker_results([a], "cancel", met=False))
    assert (
        bench.with_blocker_results(0, 9),
        bench.with_blocker_results(0, 1),
        bench.with_blocker_results(runs, 9),
    ) == ([runs, cancels], [runs], [cancels])
    assert bench.next_due().has_blocker_results
    assert (bench.marks(runs), bench.marks(cancels)) == ([(runs, 1, 1, None)], [(cancels, 1, 0, a)])
    assert not bench.next_due().has_blocker_results

    for _ in range(2):
        bench.under_lock([a, b], lambda db: db.add_blocker_results([a, b], None, met=True))
    assert [sum(mark.met for mark in bench.marks(job)) for job in policies] == [2, 1, 2]
    assert all(edge.closed for edge in bench.dependants([a, b]))


def test_records(bench):
    bench.put("kind", {"a": "1", "A": ODD, "a ": "", ODD: "4"})
    bench.put("other", {"a": "5"})
    bench.time += 1
    bench.put("kind", {"a": "6"})
    assert bench.records("kind", ["a", "A", "b"]) == {"a": Record("6", START + 1), "A": Record(ODD, START)}
    assert bench.records("kind", []) == {}
    bench.drop("kind", ["a", "missing"])
    assert (set(bench.records("kind")), set(bench.records("other"))) == ({"A", "a ", ODD}, {"a"})
    assert (bench.lock_record("kind", ODD), bench.lock_record("kind", "new")) == ("4", "")


def test_some_records(bench):
    bench.put("kind", {str(n): "value" for n in range(300)})
    bench.put("other", {"a": "1"})
    assert [len(bench.some_records("kind", limit)) for limit in (1, 200, 301)] == [1, 200, 300]
    assert (bench.some_records("other", 5), bench.some_records("none", 5)) == (bench.records("other"), {})


def test_records_expire_unless_they_are_put_again(bench):
    second = 1_000_000
    bench.put("kind", dict.fromkeys("abcde", ""), 60 * second)
    bench.put("kind", {"d": ""})
    bench.put("kind", {"e": ""}, 600 * second)
    assert bench.expire(9) == 0
    bench.time += 61 * second
    assert [bench.expire(2) for _ in range(3)] == [2, 1, 0]
    assert set(bench.records("kind")) == {"d", "e"}


@pytest.mark.parametrize("what", ["record", "job"])
def test_transactions_that_lock_one_thing_lose_no_update(bench, what):
    [job] = bench.insert([new()])

    def count(db):
        if what == "record":
            value = yield from db.lock_record("kind", "name")
            yield from db.put("kind", {"name": value + "x"})
        else:
            [row] = yield from db.lock([job])
            row.runs += 1
            yield from db.update(["runs"], [row])

    def once(_):
        while True:
            with suppress(Contended):
                return bench.run(count)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(once, range(40)))
    assert (len(bench.records("kind")["name"].value) if what == "record" else bench.row(job).runs) == 40


@on_sql_servers
@pytest.mark.not_serializable("mariadb", "mysql")
def test_batches_pass_over_rows_that_others_hold(bench, url):
    *held, free = bench.insert([new() for _ in range(101)])
    held_due, free_due = bench.insert([new("scheduled", task="s"), new("scheduled", task="s")])
    with transaction(url) as tx:
        bench.run(lambda db: db.lock([*held, held_due]), tx)
        assert [row.id for row in bench.lock([held[0], free], skip=True)] == [free]
        assert (bench.promote_due(9), bench.row(free_due).state) == ((1, []), "pending")
        assert [claim.id for claim in bench.claim(want(2))] == [free]
    assert [claim.id for claim in bench.claim(want(2))] == held[:2]


@on_sql_servers
@pytest.mark.parametrize("lanes", [None, [("t", "default")]], ids=["all", "by lane"])
@pytest.mark.not_serializable("mariadb", "mysql")
def test_a_claim_locks_only_the_jobs_that_it_takes(bench, url, lanes):
    passed, taken, behind = bench.insert([new(task="u"), new(), new()])
    with transaction(url) as tx:
        _, claims = bench.run(lambda db: db.complete_and_claim([], want(1, lanes=lanes), CLAIMANT), tx)
        assert [claim.id for claim in claims] == [taken]
        assert [claim.id for claim in bench.claim(want(tasks=["t", "u"]))] == [passed, behind]
