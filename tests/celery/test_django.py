"""A Django project whose Celery application has had its import changed."""

import textwrap

import pytest

from tests.support.needs import need_module
from tests.support.processes import Process

FILES = {
    "manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line
        os.environ["DJANGO_SETTINGS_MODULE"] = "site_config.settings"
        execute_from_command_line(sys.argv)
    """,
    "site_config/__init__.py": "from .celery import app",
    "site_config/settings.py": """
        from importlib.util import find_spec
        SECRET_KEY = "test"
        INSTALLED_APPS = ["django.contrib.contenttypes", "towline.django", "orders"]
        INSTALLED_APPS += ["django_celery_beat"] if find_spec("django_celery_beat") else []
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
        CELERY_TASK_DEFAULT_QUEUE = "orders"
        CELERY_WORKER_CONCURRENCY = 1
    """,
    "site_config/celery.py": """
        import os
        from towline.celery import Celery
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_config.settings")
        app = Celery("site")
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
    """,
    "orders/__init__.py": "",
    "orders/tasks.py": """
        import contextlib
        from celery import shared_task
        from django.db import IntegrityError
        from django.contrib.contenttypes.models import ContentType
        import towline.celery, towline.django

        @shared_task
        def confirm(name):
            towline.celery.context().begin(towline.django.atomic)
            ContentType.objects.create(app_label="confirmed", model=name)

        @shared_task
        def record(name, forgiving=False):
            with contextlib.suppress(IntegrityError if forgiving else ()):
                ContentType.objects.create(app_label="recorded", model=name)
            return name
    """,
    "orders/tests.py": """
        import warnings
        from celery import chain
        from celery.exceptions import TimeoutError
        from django.db import IntegrityError
        from django.test import TestCase, override_settings
        import towline.django
        from orders.tasks import record

        class Sandboxed(towline.django.TestCase):
            def test_a_database_error_is_the_tasks_own(self):
                first, second = record.delay("a"), record.delay("a")
                self.assertRaises(IntegrityError, self.towline.drain)
                self.assertEqual(first.result, "a")
                self.assertIsInstance(second.result, IntegrityError)

            def test_one_that_is_caught_fails_the_task(self):
                record.delay("a")
                chain(record.si("a", forgiving=True), record.si("b"))()
                self.assertRaisesRegex(towline.TransactionError, "caught a database error", self.towline.drain)
                self.assertEqual([job.state for job in self.towline.enqueued(record.name)], ["completed", "dead"])

            async def test_async_code_sends_inside_the_tests_transaction(self):
                result = record.delay("a")
                await self.towline.adrain()
                self.assertEqual(result.get(0), "a")

            def test_waiting_inside_a_transaction_warns_unless_the_result_is_there(self):
                result = record.delay("a")
                with self.assertWarnsRegex(RuntimeWarning, "ATOMIC_REQUESTS"), self.assertRaises(TimeoutError):
                    result.get(0.001)
                self.towline.drain()
                with warnings.catch_warnings(action="error"):
                    self.assertEqual(result.get(), "a")

        @override_settings(TOWLINE={"EAGER": True})
        class Eager(TestCase):
            def test_the_application_is_found_while_settings_are_overridden(self):
                self.assertEqual(record.delay("a").result, "a")

            async def test_async_code_is_eager_too(self):
                self.assertEqual(record.delay("a").result, "a")
    """,
    "story.py": """
        import asyncio, contextlib
        from django.core.management import CommandError, call_command
        from django.contrib.contenttypes.models import ContentType
        from django.db import transaction
        from django_celery_beat.models import *
        from orders.tasks import confirm
        from towline.django import client

        call_command("migrate", verbosity=0)
        with contextlib.suppress(ZeroDivisionError), transaction.atomic():
            confirm.delay("rolled back")
            confirm.delay_on_commit("rolled back too")
            1 / 0
        assert not list(client.jobs())
        with transaction.atomic():
            result = confirm.delay("kept")
        assert [job.queue for job in client.jobs()] == ["orders"]

        async def view():
            return confirm.delay("async").state
        assert asyncio.run(view()) == "PENDING"

        row = {"task": confirm.name, "args": '["tick"]'}
        nightly = CrontabSchedule.objects.create(minute="30", hour="2", day_of_month="1", timezone="Europe/Paris")
        hourly = IntervalSchedule.objects.create(every=1, period="hours")
        PeriodicTask.objects.create(name="monthly", crontab=nightly, **row)
        PeriodicTask.objects.create(name="off", interval=hourly, enabled=False, **row)
        PeriodicTask.objects.create(name="once", interval=hourly, one_off=True, **row)
        for _ in range(2):
            with contextlib.suppress(CommandError):
                call_command("towline", "celery", "import-beat")
                raise AssertionError("a row was not imported, so it should have failed")
        found = [(each.name, each.timing, each.tz, each.paused) for each in client.schedules()]
        assert found == [("monthly", "30 2 1 * *", "Europe/Paris", False), ("off", "every 3600 s", "UTC", True)], found
        client.run_schedule("monthly")

        call_command("towline", "worker", "--burst", "--queue", "orders")
        assert result.successful()
        confirmed = ContentType.objects.filter(app_label="confirmed")
        assert sorted(each.model for each in confirmed) == ["async", "kept", "tick"]
    """,
}


@pytest.fixture(autouse=True)
def _project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))


def test_its_tasks_in_a_test_case_and_in_eager_mode(tmp_path):
    with Process("manage.py", "test", "orders", cwd=tmp_path) as process:
        assert process.wait(90) == 0
        assert "Found 6 test(s)" in process.output


def test_atomic_the_worker_and_import_beat(tmp_path):
    need_module("django_celery_beat")
    with Process("manage.py", "shell", "-v", "0", "-c", "import story", cwd=tmp_path) as process:
        assert process.wait(90) == 0
        assert "once: NOT imported" in process.output
