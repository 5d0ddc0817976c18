"""Redis has no lock to wait behind, so each race is run once for every point at which the rival could cut in."""

import itertools
import math
from functools import partial

import pytest

import towline
from tests.support.steps import names
from towline import Limit, Registry, Worker, WrongStep, call
from towline._jobs.outcome import Ending, Outcome
from towline._ops import settle
from towline._ops.flow import admission
from towline._ops.flow.survey import Memory, Request
from towline._store.redis.connection import BlockingConnection
from towline._store.values import Claimant, ClaimRequest

pytestmark = pytest.mark.stores("redis")

MANUAL = call("manual", delay=math.inf)


@pytest.fixture
def races(monkeypatch):
    """Yields functions that run `rival` whole before the first request of `slow`, the second, and so on to the end."""
    send, waiting = BlockingConnection.send, []

    def racing(connection, commands):
        if commands[0][0] != "PUBLISH" and waiting and (rival := waiting.pop()):
            rival()
        return send(connection, commands)

    def each_point():
        over = False

        def race(slow, rival):
            nonlocal over
            waiting[:] = [rival, *[None] * point]
            try:
                slow()
            finally:
                over, waiting[:] = bool(waiting), []
            if over:
                rival()

        for point in itertools.count():  # noqa: B007
            yield race
            if over:
                break
        assert point >= 2  # so one of them came between a read and the commit

    monkeypatch.setattr(BlockingConnection, "send", racing)
    return each_point()


def runs_of_join(client):
    registry, runs = Registry(), []
    registry.task(lambda: runs.append(1), name="join")
    Worker(client, registry).run(burst=True)
    assert client.stats()["blocked"] == 0
    return len(runs)


def test_the_last_two_blockers_finish_at_once(client, races):
    def run(race):
        one, two = client.enqueue_many([MANUAL] * 2)
        client.enqueue(call("join").after(one, two))
        race(lambda: client.complete(one), lambda: client.complete(two))
        return runs_of_join(client)

    assert set(map(run, races)) == {1}


@pytest.mark.parametrize("order", [1, -1], ids=["the blocker is slower", "the dependant is slower"])
def test_a_blocker_is_completed_while_its_dependant_is_being_created(client, races, order):
    def run(race):
        blocker = client.enqueue(MANUAL)
        race(*[lambda: client.complete(blocker), lambda: client.enqueue(call("join").after(blocker))][::order])
        return runs_of_join(client)

    assert set(map(run, races)) == {1}


@pytest.mark.parametrize("order", [1, -1], ids=["the worker is slower", "complete is slower"])
def test_a_worker_and_complete_race_on_one_step(client, races, order):
    def run(race):
        job, core, told = client.enqueue(call("decide")), client._core, []
        client._do(
            core.read(
                None, lambda db: db.complete_and_claim([], ClaimRequest(1, ["decide"], None), Claimant(1, 1, "w"))
            )
        )

        def by_the_worker():
            outcome = Outcome(job.id, 1, Ending.CONTINUED, step=call("worker")._step)
            if client._do(core.write(None, settle.settle, [outcome])) == [settle.Verdict.LOST]:
                told.append("worker")

        def by_hand():
            try:
                client.complete(job, call("hand"), expect="decide")
            except WrongStep:
                told.append("hand")

        race(*[by_the_worker, by_hand][::order])
        winner = client.get(job)
        assert (sorted([winner.task, *told]), winner.step) == (["hand", "worker"], 2)
        assert names(client, job).count("continued") == 1
        return winner.task

    assert set(map(run, races)) == {"hand", "worker"}


@pytest.mark.parametrize("spent", [False, True], ids=["new key", "spent key"])
def test_two_clients_enqueue_one_key(client, races, spent):
    for number, race in enumerate(races):
        keyed, refs = towline.call("job", key=str(number)), []
        if spent:
            client.complete(client.enqueue(keyed))
        race(*[lambda keyed=keyed, refs=refs: refs.append(client.enqueue(keyed))] * 2)
        [job] = client.jobs(key=str(number), state="pending")
        assert sorted((ref.id, ref.created) for ref in refs) == [(job.id, False), (job.id, True)]


@pytest.mark.parametrize("locks_first", [False, True], ids=["a stale plan", "no room"])
def test_an_admission_that_starts_nothing_does_not_make_another_start_again(client, races, locks_first):
    work = Registry().task(lambda: None, name="work", limit=Limit(99))
    flow, claimant = work._flow({}), Claimant(1, 1, "w")
    request = Request({"work": flow}, ClaimRequest(1, [], None))

    def run(op, *args):
        return client._do(client._core.write(None, op, *args))

    def plan_for_a_new_job():
        client.enqueue(work.bind())
        return run(lambda jobs: admission.prepare(jobs.db, request, Memory(), claimant.token))

    def start(jobs, plan, tries):
        tries.append((yield from admission.carry_out(jobs, plan, claimant)))

    def start_nothing():
        if locks_first:
            full = request._replace(plain=ClaimRequest(0, [], None))
            assert run(admission.under_locks, flow.locks, full, Memory(), claimant)[1] == []
        else:
            assert run(admission.carry_out, stale, claimant) is None

    run(admission.carry_out, stale := plan_for_a_new_job(), claimant)
    for race in races:
        tries = []
        race(partial(run, start, plan_for_a_new_job(), tries), start_nothing)
        assert list(map(len, tries)) == [1]
