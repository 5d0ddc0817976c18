"""Settings, beat and eager mode, each on an application of its own."""

import inspect
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import celery
import pytest
from celery import group, schedules
from celery.backends.base import BaseBackend
from celery.fixups.django import DjangoFixup
from kombu.exceptions import EncodeError

import towline
from towline.celery import Celery, context
from towline.testing import Sandbox

pytestmark = pytest.mark.stores("sqlite")


def define(app, name, function, **options):
    def task(*args):
        return function(*args)

    return app.task(name=name, shared=False, **options)(task)


def burst(app):
    towline.Worker(app.client, app.registry).run(burst=True)


def test_the_private_names_that_towline_uses_are_still_there():
    """If one has moved, src/towline/celery/_internals.py is the file to change."""
    with celery.Celery(set_as_current=False, broker="memory://") as app:
        used = {
            app: ["_tasks", "_fixups"],
            celery._state: ["_set_task_join_will_block"],
            celery.result.AsyncResult: ["_maybe_set_cache"],
            BaseBackend: ["_get_result_meta"],
            DjangoFixup: ["worker_fixup"],
        }
        assert [name for owner, names in used.items() for name in names if not hasattr(owner, name)] == []
    calls = inspect.getsource(BaseBackend.__mro__[1])
    filled_in = ("_store_result", "_get_task_meta_for", "_forget", "_save_group", "_restore_group", "_delete_group")
    assert [name for name in filled_in if f"self.{name}" not in calls] == []


def test_pickle_works_where_it_is_asked_for(new_app):
    app = new_app(task_serializer="pickle", result_serializer="pickle", accept_content=["pickle"])
    halve = define(app, "halve", lambda value: value / 2)
    result = celery.chord([halve.s(Fraction(1, 3))], define(app, "sum", sum).s())()
    burst(app)
    assert result.get(0) == Fraction(1, 6)


def test_what_is_too_large_or_has_no_json_is_refused_with_its_whole_group(new_app):
    app = new_app(towline_max_payload=2000)
    grow = define(app, "grow", lambda text: text * 3000)
    for bad, error in ("x" * 2000, towline.InvalidJob), (object(), EncodeError):
        with pytest.raises(error):
            group(grow.s("fine"), grow.s(bad))()
    assert not list(app.client.jobs())
    result = grow.delay("x")
    burst(app)
    with pytest.raises(EncodeError, match="the result"):
        result.get(0)


def test_priorities_keep_the_meaning_that_the_broker_gave_them(new_app):
    for broker, expected in (None, 3), ("redis://never-reached.invalid", -3):
        app = new_app(broker_url=broker)
        [job] = app.client.jobs(key=app.send_task("any", priority=3).id)
        assert job.priority == expected


def test_settings_that_cannot_be_honoured_are_named_at_start_up(new_app, caplog):
    class Lunar(schedules.BaseSchedule):
        pass

    app = new_app(worker_state_db="state", beat_schedule={"tide": {"task": "any", "schedule": Lunar()}})
    define(app, "bounded", print, time_limit=5)
    burst(app)
    burst(app)  # only once, or every drain in a test suite would repeat them
    said = [record.getMessage() for record in caplog.records if record.getMessage().startswith("Celery: ")]
    assert len(said) == 3
    assert all(any(name in line for line in said) for name in ("worker_state_db", "'tide'", "bounded"))


def test_what_cannot_work_is_refused_with_its_cure(new_app):
    app = new_app()
    with pytest.raises(towline.ConfigError, match="towline worker"):
        app.Worker()
    with pytest.raises(towline.ConfigError, match="pool_grow"):
        app.control.pool_grow()
    with pytest.raises(towline.ConfigError, match="inside a task"):
        context()


def test_with_no_store_it_names_each_way_to_choose_one(monkeypatch):
    monkeypatch.delenv("TOWLINE_URL", raising=False)
    with Celery(set_as_current=False) as app:
        for use in lambda: app.send_task("any"), lambda: app.AsyncResult("any").state, lambda: burst(app):
            with pytest.raises(towline.ConfigError, match=r"towline_url.*INSTALLED_APPS.*TOWLINE_URL"):
                use()


def test_beat_schedule_sends_each_tick_in_the_applications_zone():
    with Celery(set_as_current=False) as app:
        ticks = []
        define(app, "tick", lambda name: ticks.append((name, context().now().strftime("%d %H:%M"))))
        friday_13th = schedules.crontab(minute=0, hour=9, day_of_month=13, day_of_week="fri")
        app.conf.update(
            timezone="Asia/Tokyo", beat_schedule={"odd": {"task": "tick", "schedule": friday_13th, "args": ["13"]}}
        )
        app.add_periodic_task(timedelta(days=3650), app.signature("tick", ["decade"]))
        with Sandbox(app.registry, capture=[app.client], now=datetime(2030, 8, 12, tzinfo=UTC)) as box:
            box.drain()
            for days in (1, 31):  # a Tuesday, and then a Friday
                box.advance(timedelta(days=days))
                box.drain()
                assert ticks == ([] if days == 1 else [("13", "13 00:00")])
            assert len(list(box.client.schedules())) == 2


def test_eager_mode_needs_no_store():
    with Celery(set_as_current=False, task_always_eager=True) as app:

        @app.task(bind=True, shared=False)
        def double(self, value):
            self.update_state(state="PROGRESS")
            return value * 2

        assert (double.s(2) | double.s())().get() == 8
