"""Tasks and canvas through a real worker. They are in one module so as to share it."""

import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psutil
import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, Reject, TaskRevokedError, TimeLimitExceeded, TimeoutError, WorkerLostError
from kombu.exceptions import ContentDisallowed

import towline
from tests.celery import shop
from tests.celery.shop import add, errback, fail, grow, held, quiet, replaced, total, write
from tests.support.stores import connect
from tests.support.waiting import until

one_store = pytest.mark.stores("sqlite")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_a_task_is_a_job_under_its_own_name(app, job_of):
    result = add.delay(2, y=3)
    assert result.get(30) == 5
    job = job_of(result)
    assert (job.task, job.queue, job.args["args"], job.args["kwargs"], job.output) == (
        "add",
        "celery",
        [2],
        {"y": 3},
        5,
    )
    assert app.AsyncResult(result.id).date_done == job.finished_at
    result.forget()
    assert app.AsyncResult(result.id).state == "PENDING"


@one_store
@pytest.mark.parametrize(
    "value", [datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.10"), b"\xff", "nul\0 é", {"_celery": 1}, float("inf"), None]
)
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_values_arrive_as_celerys_json_keeps_them(app, value, options):
    assert app.send_task("shop.echo", [value], **options).get(30) == value


@one_store
def test_routes_and_options_reach_the_request(app, job_of):
    result = shop.mail.apply_async(task_id=(name := f"mail-{uuid.uuid4()}"), priority=7, headers={"tenant": "a"})
    request = result.get(30)
    assert (request["id"], request["routing_key"], request["priority"]) == (name, "mail", 7)
    assert request["headers"]["tenant"] == "a"
    assert (job_of(result).queue, job_of(result).priority) == ("mail", 7)


@one_store
def test_hidden_arguments_are_not_shown(app, job_of):
    result = add.apply_async(("hun", "ter2"), argsrepr="(hidden)")
    assert result.get(30) == "hunter2"
    assert job_of(result).args["args"] == "(hidden)"
    assert "ter2" not in str(job_of(result).args)


def test_a_failure_is_dead_with_its_own_error_and_is_not_retried(app, job_of, tmp_path):
    result = fail.delay(failures=str(tmp_path / "signals"))
    with pytest.raises(KeyError, match="no such order"):
        result.get(30)
    job = job_of(result)
    assert (job.state, job.attempt, job.error.type) == ("dead", 1, "KeyError")
    assert "shop.py" in job.error.traceback and "shop.py" in result.traceback
    assert lines(tmp_path / "signals") == ["KeyError"]


def test_retries_are_the_jobs_history(app, job_of):
    mended, hopeless = shop.flaky.delay(2), shop.flaky.delay(9)
    assert mended.get(30) == 2
    with pytest.raises(OSError, match="try 2"):
        hopeless.get(30)
    for result, last in (mended, ("job.completed", None)), (hopeless, ("job.dead", "try 2")):
        events = [each for each in app.client.history(job_of(result)) if each.name != "job.started"]
        history = [(each.name, each.error and each.error.message) for each in events]
        assert history[1:] == [("job.failed", "try 0"), ("job.failed", "try 1"), last]


def test_a_delayed_task_or_retry_is_a_row_and_can_be_revoked(app, job_of):
    delayed, retried = add.apply_async((1, 1), countdown=30 * 86_400), shop.later.delay()
    until(lambda: retried.state == "RETRY")
    for result, state, wait in (delayed, "scheduled", timedelta(days=30)), (retried, "retrying", timedelta(hours=1)):
        job = job_of(result)
        assert job.state == state
        assert abs(job.run_at - job.created_at - wait) < timedelta(minutes=1)
        result.revoke()
        assert (result.state, job_of(result).state) == ("REVOKED", "cancelled")


@one_store
def test_an_expired_task_is_revoked(app, job_of):
    result = add.apply_async((1, 1), expires=datetime.now(UTC) - timedelta(seconds=1))
    with pytest.raises(TaskRevokedError, match="expired"):
        result.get(30)
    assert job_of(result).error.type == "Expired"


@one_store
def test_a_revoked_stamp_stops_only_the_tasks_that_have_it(app):
    app.control.revoke_by_stamped_headers({"batch": ["old"]})
    old, new = add.s(1, 1), add.s(1, 1)
    old.stamp(batch="old")
    new.stamp(batch="new")
    with pytest.raises(TaskRevokedError):
        old.delay().get(30)
    assert new.delay().get(30) == 2


def test_a_running_task_shows_its_state_and_outlives_a_plain_revoke(app, tmp_path):
    result = held.delay(1, str(path := tmp_path / "held"))
    until(path.exists)
    assert (result.state, result.info) == ("PROGRESS", {"done": 1})
    assert [task["id"] for tasks in app.control.inspect().active().values() for task in tasks] == [result.id]
    with pytest.raises(TimeoutError):
        result.get(0.01)
    result.revoke()
    path.unlink()
    assert result.get(30) == 1


@one_store
def test_terminate_kills_the_child(app, tmp_path):
    result = held.delay(1, str(path := tmp_path / "held"))
    [pid] = until(lambda: lines(path))
    result.revoke(terminate=True)
    assert result.state == "REVOKED"
    until(lambda: not psutil.pid_exists(int(pid)))


@one_store
def test_ignored_results_ignore_and_reject(app, job_of):
    silent, ignored = quiet.delay(1), shop.ignore.delay()
    until(lambda: job_of(silent).state == job_of(ignored).state == "completed")
    assert (app.AsyncResult(silent.id).state, ignored.state) == ("PENDING", "SKIPPED")
    assert shop.reject.delay(True).get(30) == "again"
    with pytest.raises(Reject):
        shop.reject.delay(False).get(30)


@one_store
def test_an_id_that_is_sent_again_runs_again(app):
    name = str(uuid.uuid4())
    assert [add.apply_async((n, n), task_id=name).get(30) for n in (1, 2)] == [2, 4]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shop.note, (self.path, "unpickled")


@one_store
def test_pickle_is_refused_unless_accepted(app, tmp_path, job_of):
    result = app.send_task("shop.echo", [Trap(str(tmp_path / "trap"))], serializer="pickle")
    with pytest.raises(ContentDisallowed):
        result.get(30)
    assert job_of(result).state == "dead"
    assert not (tmp_path / "trap").exists()


@one_store
def test_time_limits(app, tmp_path):
    assert shop.slow.apply_async(soft_time_limit=0.05).get(30) == "tidied up"
    path = tmp_path / "heard"
    result = shop.slow.apply_async((), {"failures": str(path)}, time_limit=0.05, link_error=errback.s(path=str(path)))
    with pytest.raises(TimeLimitExceeded):
        result.get(30)
    until(lambda: lines(path) == ["TimeLimitExceeded"] * 2)


@one_store
def test_a_killed_child_runs_again_only_if_the_task_asks(app, tmp_path):
    for task in shop.die, shop.die_late:
        heard = tmp_path / f"{task.name}.heard"
        with pytest.raises(WorkerLostError):
            task.delay(str(tmp_path / task.name), failures=str(heard)).get(30)
        assert until(lambda heard=heard: lines(heard)) == ["WorkerLostError"]
    assert shop.die_again.delay(str(tmp_path / "again")).get(30) == "survived"


def test_a_rate_limit_holds_tasks_back_in_the_store(app, job_of):
    first, second = shop.limited.delay(), shop.limited.delay()
    assert first.get(30) == "ran"
    assert add.delay(1, 1).get(30) == 2
    assert job_of(second).state == "pending"


@one_store
def test_celery_and_native_tasks_enqueue_each_other(app):
    native = shop.to_native.delay(4).get(30)
    assert app.AsyncResult(app.client.wait(native, timeout=30)).get(30) == 5
    assert app.client.wait(app.client.enqueue(towline.call("add", {"x": 1, "y": 2})), timeout=30) == 3


def test_what_a_task_sends_after_begin_commits_with_it(app):
    kept, dropped = str(uuid.uuid4()), str(uuid.uuid4())
    shop.in_transaction.delay(kept, False).get(30)
    with pytest.raises(ValueError, match="rolled back"):
        shop.in_transaction.delay(dropped, True).get(30)
    assert app.AsyncResult(kept).get(30) == 2
    assert not list(app.client.jobs(key=dropped))


@pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql")
def test_tx_keeps_a_task_or_a_canvas_only_if_it_commits(url, use_store):
    app = use_store(url)
    with closing(connect(url, autocommit=False)) as db:
        for end, expected in (db.rollback, []), (db.commit, ["add", "add", "add", "celery.chord_unlock"]):
            add.apply_async((1, 1), tx=db)
            with app.producer_or_acquire(tx=db):
                chord([add.s(1, 1), add.s(2, 2)])(total.s())
            end()
            assert sorted(job.task for job in app.client.jobs()) == expected


@pytest.mark.stores("postgres")
def test_a_store_that_is_down_raises_what_a_broker_would(proxy, use_store):
    use_store(proxy.url).client.close()
    proxy.close()
    with pytest.raises(add.OperationalError):
        add.delay(1, 1)


def test_each_of_several_retries_from_one_attempt_runs(app, tmp_path):
    shop.retries_each.delay(["a", "b", "c"], str(path := tmp_path / "done"))
    until(lambda: sorted(lines(path)) == ["a", "b", "c"])


SHAPES = {
    "chain": (lambda: chain(add.s(1, 1), add.s(2), add.s(3)), 7),
    "group": (lambda: group(add.s(n, n) for n in range(3)), [0, 2, 4]),
    "chord of a generator": (lambda: chord((add.s(n, n) for n in range(20)), total.s()), 380),
    "chord of chains": (lambda: chord([add.s(1, 1) | add.s(1), add.s(2, 2) | add.s(2)], total.s()), 9),
    "chord in a chord": (lambda: chord([chord([add.s(1, 1), add.s(2, 2)], total.s()), add.s(5, 5)], total.s()), 16),
    "chord in a chain": (lambda: add.s(1, 1) | group(add.s(1), add.s(2)) | total.s() | add.s(1), 8),
    "ignored results": (lambda: chord([quiet.s(1), quiet.s(2)], total.s()), 3),
    "replaced members": (lambda: chord([replaced.s("task"), replaced.s("chain")], total.s()), 6),
    "replaced by a group": (lambda: replaced.s("group") | total.s(), 10),
    "added member": (lambda: chord([grow.s(), add.s(1, 1)], total.s()), 23),
    "chunks": (lambda: add.chunks([(1, 1), (2, 2), (3, 3)], 2), [[2, 4], [6]]),
}


def test_every_shape_gives_its_result(app):
    results = {name: make().apply_async() for name, (make, _) in SHAPES.items()}
    assert {name: result.get(30) for name, result in results.items()} == {name: it[1] for name, it in SHAPES.items()}
    assert not list(app.client.jobs(task="celery.placeholder", state="scheduled"))


def test_a_chord_is_blocked_until_its_members_end(app, tmp_path):
    result = chord([held.s(1, str(path := tmp_path / "held")), add.s(1, 1)])(total.s())
    [job] = app.client.jobs(task="celery.chord_unlock", state="blocked")
    until(lambda: path.exists() and app.client.get(job).progress.done == 1)
    path.unlink()
    assert result.get(30) == 3
    report = app.client.report(job)
    assert (report.steps, report.attempts) == (1, 1)  # so it never polled


def test_a_failure_ends_its_chain_and_its_chord(app, tmp_path):
    ran, errors = tmp_path / "ran", tmp_path / "errors"
    body = write.s(path=str(ran)).on_error(errback.s(path=str(errors)))
    result = chord([add.s(1, 1), fail.s() | write.s(path=str(ran))])(body)
    with pytest.raises(ChordError, match="KeyError"):
        app.AsyncResult(result.id).get(30)
    with pytest.raises(KeyError):  # with its parents, a result raises the member's own error
        result.get(30)
    assert errors.read_text() == "ChordError\n"
    assert not ran.exists()


def test_revoking_a_task_that_has_not_been_sent_yet(app, tmp_path):
    result = (held.s(1, str(path := tmp_path / "held")) | write.s(path=str(tmp_path / "ran")))()
    until(path.exists)
    result.revoke()
    path.unlink()
    assert result.parent.get(30) == 1
    with pytest.raises(TaskRevokedError):
        result.get(30)
    assert [job.state for job in app.client.jobs(key=result.id)] == ["cancelled"]


def test_links_children_and_saved_groups(app):
    [callback] = (result := add.apply_async((1, 1), link=add.s(5))).get(30) and result.children
    assert callback.get(30) == 7
    (saved := group(add.s(1, 1), add.s(2, 2))()).save()
    assert app.GroupResult.restore(saved.id, app=app).get(30) == [2, 4]
    saved.delete()
    assert app.GroupResult.restore(saved.id, app=app) is None
