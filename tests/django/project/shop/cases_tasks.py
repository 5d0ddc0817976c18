import sys
from contextlib import suppress
from datetime import timedelta

import django
from django.db import transaction

from shop import jobs, tasks
from shop.models import Note
from towline.django import TestCase, client

if django.VERSION >= (6, 0):
    from django.tasks import default_task_backend, signals
    from django.tasks.exceptions import TaskResultDoesNotExist
else:
    from django_tasks import default_task_backend, signals
    from django_tasks.exceptions import TaskResultDoesNotExist


class BackendTests(TestCase):
    def setUp(self):
        self.heard = []
        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(self.hear)
            self.addCleanup(signal.disconnect, self.hear)

    def hear(self, task_result, **_):
        self.heard.append(task_result.status)
        self.exception = sys.exception()

    def test_a_result_follows_its_task(self):
        result = tasks.add.enqueue(1, b=2)
        self.towline.drain()
        result.refresh()
        self.assertEqual((result.return_value, result.attempts, result.worker_ids), (3, 1, ["sandbox"]))
        self.assertEqual({result.started_at, result.finished_at}, {self.towline.now})
        self.assertEqual(self.heard, ["READY", "RUNNING", "SUCCESSFUL"])
        self.assertEqual(tasks.add.get_result(result.id).kwargs, {"b": 2})

    def test_a_failure_keeps_its_class_and_a_retry_its_past(self):
        for builtin, kind in [(True, KeyError), (False, tasks.OutOfStock)]:
            self.heard.clear()
            result = tasks.fail.enqueue(builtin)
            self.towline.drain(raise_errors=False)
            self.assertEqual(self.heard, ["READY", "RUNNING", "FAILED"])
            self.assertIsInstance(self.exception, kind)
            client.retry(int(result.id))
            self.towline.drain(raise_errors=False)
            result.refresh()
            self.assertEqual((result.status, result.attempts), ("FAILED", 2))
            self.assertEqual([error.exception_class for error in result.errors], [kind, kind])

    def test_the_signal_tells_what_was_stored_and_not_what_the_function_returned(self):
        for task, last in [(tasks.cancel_itself, []), (tasks.too_large, ["FAILED"])]:
            self.heard.clear()
            result = task.enqueue()
            self.towline.drain(raise_errors=False)
            result.refresh()
            self.assertEqual((result.status, self.heard), ("FAILED", ["READY", "RUNNING", *last]))

    def test_priority_and_run_after(self):
        tasks.note.using(run_after=self.towline.now + timedelta(hours=1), priority=9).enqueue("deferred")
        tasks.note.enqueue("plain")
        tasks.note.using(priority=5).enqueue("urgent")
        self.towline.drain()
        self.towline.advance(3600)
        self.towline.drain()
        self.assertEqual([note.text for note in Note.objects.order_by("id")], ["urgent", "plain", "deferred"])

    async def test_the_async_methods_and_the_context(self):
        result = await tasks.introspect.aenqueue()
        await self.towline.adrain()
        await result.arefresh()
        self.assertEqual(result.return_value, [1, result.id, "RUNNING"])

    def test_what_has_no_result(self):
        with suppress(KeyError), transaction.atomic():
            undone = tasks.add.enqueue(1)
            raise KeyError
        with self.assertRaises(TypeError):
            tasks.add.enqueue(object())
        self.assertEqual(self.towline.enqueued(), [])
        for id in (undone.id, "tea", "9" * 30, str(client.enqueue(jobs.echo.bind("a")).id)):
            with self.subTest(id), self.assertRaises(TaskResultDoesNotExist):
                default_task_backend.get_result(id)
