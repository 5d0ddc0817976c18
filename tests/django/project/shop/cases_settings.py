"""TOWLINE["EAGER"] and TOWLINE["MIDDLEWARE"]."""

from contextlib import suppress

from django import test
from django.db import transaction
from django.test import override_settings

import towline
from shop import hooks, jobs, tasks
from shop.models import Note
from towline.django import TestCase, async_client, client


@override_settings(TOWLINE={"EAGER": True})
class EagerWithoutASandboxTests(test.TestCase):
    def test_a_job_and_those_that_it_enqueues_run_at_once(self):
        client.enqueue(jobs.echo.bind("later"), delay=3600)
        client.enqueue(jobs.write.bind("a"))
        self.assertEqual([job.state for job in client.jobs()], ["completed", "completed", "scheduled"])
        self.assertEqual(Note.objects.get().text, "a")

    def test_a_rollback_takes_its_writes_too(self):
        with suppress(KeyError), transaction.atomic():
            client.enqueue(jobs.write.bind("a"))
            self.assertEqual(Note.objects.count(), 1)
            raise KeyError
        self.assertEqual((Note.objects.count(), list(client.jobs())), (0, []))

    def test_a_handlers_exception_reaches_the_test(self):
        with self.assertRaisesMessage(ValueError, "a"):
            client.enqueue(jobs.write.bind("a", "raise"))
        self.assertEqual([job.state for job in client.jobs()], ["dead"])

    async def test_from_async_code(self):
        await async_client.enqueue(jobs.write_async.bind("a"))
        self.assertEqual([job.state async for job in async_client.jobs()], ["completed", "completed"])

    def test_one_of_djangos_tasks(self):
        self.assertEqual(tasks.add.get_result(tasks.add.enqueue(1, 2).id).return_value, 3)


class EagerSandboxTests(TestCase):
    def test_it_follows_the_setting(self):
        self.assertEqual(client.get(client.enqueue(jobs.echo.bind("a"))).state, "pending")
        with self.settings(TOWLINE={"EAGER": True}):
            self.assertEqual(client.get(client.enqueue(jobs.write.bind("b"))).state, "completed")


@override_settings(TOWLINE={"EAGER": True})
class NotEagerTests(TestCase):
    towline_eager = False

    def test_the_class_outranks_the_setting(self):
        self.assertEqual(client.get(client.enqueue(jobs.echo.bind("a"))).state, "pending")


class MiddlewareTests(TestCase):
    @override_settings(TOWLINE={"MIDDLEWARE": [hooks.tenant, "shop.hooks.Audit"]})
    def test_it_wraps_the_tasks_of_every_registry_and_djangos_own(self):
        hooks.wrapped.clear()
        client.enqueue(jobs.charge.bind())
        tasks.add.enqueue(1)
        self.towline.drain()
        audit = ("audit", True)
        self.assertEqual(hooks.wrapped, [("tenant", "billing.charge"), audit, ("tenant", "shop.tasks.add"), audit])

    @override_settings(TOWLINE={"MIDDLEWARE": ["shop.hooks.tenant"]})
    def test_it_runs_once_for_a_registry_that_lists_it_too(self):
        hooks.wrapped.clear()
        registry = towline.Registry(middleware=[hooks.tenant])
        once = registry.task(name="once")(lambda: None)
        with type(self.towline)(registry) as box:
            client.enqueue(once.bind())
            box.drain()
        self.assertEqual(hooks.wrapped, [("tenant", "once")])

    def test_mistakes_are_named(self):
        for key, value in [("MIDDLEWARE", ["shop.hooks.meta"]), ("MIDDLEWARE", "shop.hooks.Audit"), ("EAGER", "False")]:
            with self.assertRaisesMessage(towline.ConfigError, f"TOWLINE['{key}']"):
                self.settings(TOWLINE={key: value}).enable()
