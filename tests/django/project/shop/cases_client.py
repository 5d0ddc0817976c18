import asyncio
import json
import math
import os
import subprocess
import sys
from contextlib import suppress
from io import StringIO
from unittest import skipIf
from unittest.mock import patch

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import TransactionTestCase

import towline
from shop import hooks, jobs, tasks
from shop.models import Note
from towline.django import async_client, client
from towline.testing import Sandbox

IN_MEMORY = connection.vendor == "sqlite" and not connection.settings_dict["TEST"]["NAME"]


def texts():
    return sorted(job.args["text"] for job in client.jobs())


class ClientTests(TransactionTestCase):
    def setUp(self):
        self.assertEqual(texts(), [])  # each flush took the jobs, and left the schema
        hooks.events.clear()

    def test_a_job_shares_the_fate_of_the_atomic_block(self):
        with transaction.atomic():
            client.enqueue(jobs.echo.bind("outer"))
            with suppress(KeyError), transaction.atomic():
                client.enqueue(jobs.echo.bind("inner"))
                self.assertEqual(texts(), ["inner", "outer"])
                raise KeyError
        with suppress(KeyError), transaction.atomic():
            client.enqueue(jobs.echo.bind("undone"))
            raise KeyError
        self.assertEqual(texts(), ["outer"])
        self.assertTrue(all(event.provisional for event in hooks.events))

    def test_outside_one_it_is_all_or_nothing(self):
        with self.assertRaises(towline.JobNotFound):
            client.enqueue_many([jobs.echo.bind("a"), jobs.echo.bind("b").after(10**9)])
        job = client.enqueue(jobs.echo.bind("c"))
        self.assertEqual((texts(), client.get(job).meta), (["c"], {"site": "shop"}))
        self.assertEqual([(event.name, event.provisional) for event in hooks.events], [("job.enqueued", False)])

    def test_it_joins_a_manual_transaction(self):
        transaction.set_autocommit(False)
        try:
            client.enqueue(jobs.echo.bind("undone"))
        finally:
            transaction.rollback()
            transaction.set_autocommit(True)
        self.assertEqual(texts(), [])

    @skipIf(connection.vendor == "sqlite", "it has no connection to lose")
    def test_a_lost_connection_is_replaced(self):
        connection.connection.close()
        with self.assertRaises(towline.StoreError):
            client.stats()
        self.assertEqual(texts(), [])

    @skipIf(IN_MEMORY, "it cannot be out of reach")
    def test_an_outage_is_a_store_error_for_reads_and_writes(self):
        job = client.enqueue(jobs.echo.bind("a"))
        connection.close()
        gone = connection.get_connection_params() | {"dbname" if connection.vendor == "postgresql" else "database": "/"}
        with patch.object(connection, "get_connection_params", lambda: gone):
            for act in (client.get, client.cancel, lambda _: client.enqueue(jobs.echo.bind("b"))):
                with self.assertRaises(towline.StoreError):
                    act(job)
        self.assertEqual(texts(), ["a"])

    def test_a_lost_table_is_a_schema_error(self):
        client.stats()
        with connection.cursor() as cursor:
            cursor.execute("ALTER TABLE towline_jobs RENAME TO moved")
            try:
                with self.assertRaises(towline.SchemaError):
                    client.enqueue(jobs.echo.bind("a"))
            finally:
                cursor.execute("ALTER TABLE moved RENAME TO towline_jobs")

    def test_a_plain_sandbox_captures_reads_and_writes_alike(self):
        client.enqueue(jobs.echo.bind("real"))
        with Sandbox(jobs.tasks, capture=[client]) as box, transaction.atomic():
            job = client.enqueue(jobs.echo.bind("captured"))
            box.drain()
            self.assertEqual((client.wait(job, timeout=0), texts()), ("captured", ["captured"]))
        self.assertEqual(texts(), ["real"])

    def test_the_wake_up_waits_for_the_commit(self):
        sent, notifier = [], client._core.backend.notifier
        notifier.send = sent.append
        self.addCleanup(delattr, notifier, "send")
        with transaction.atomic():
            client.enqueue(jobs.echo.bind("a"))
            self.assertEqual(sent, [])
        self.assertEqual(len(sent), 1)

    async def test_waiting_leaves_djangos_thread_free(self):
        job = await async_client.enqueue(jobs.echo.bind("a"), delay=math.inf)
        waiting = asyncio.create_task(async_client.wait(job, timeout=30))
        await asyncio.sleep(0)
        await async_client.complete(job, "done")
        self.assertEqual(await waiting, "done")

    def test_the_migration_goes_back_and_forth(self):
        call_command("migrate", "towline", "zero", verbosity=0)
        with self.assertRaisesMessage(towline.SchemaError, "manage.py migrate"):
            client.enqueue(jobs.echo.bind("a"))
        call_command("migrate", verbosity=0)
        client.enqueue(jobs.echo.bind("b"))
        call_command("migrate", verbosity=0)
        self.assertEqual(texts(), ["b"])

    def test_commands_can_be_called(self):
        call_command("towline", "enqueue", "echo", '{"text": "a"}', stdout=(out := StringIO()))
        self.assertEqual(client.get(int(out.getvalue())).args, {"text": "a"})
        call_command("towline", "check", stdout=StringIO())
        client.enqueue(towline.call("gone", {}))
        with self.assertRaises(CommandError):
            call_command("towline", "check", stdout=(out := StringIO()))
        self.assertIn("gone", out.getvalue())

    @skipIf(not IN_MEMORY, "it is for a database in memory")
    def test_a_worker_is_refused_a_database_in_memory(self):
        with self.assertRaisesMessage(towline.ConfigError, "in memory"):
            towline.Worker(client, jobs.tasks).run(burst=True)


@skipIf(IN_MEMORY, "a worker needs a file")
class WorkerTests(TransactionTestCase):
    def work(self, *flags):
        databases = {"default": {**settings.DATABASES["default"], "NAME": connection.settings_dict["NAME"]}}
        command = [sys.executable, "-m", "django", "towline", "worker", "--settings", "settings", "--burst", *flags]
        env = {**os.environ, "DATABASES": json.dumps(databases)}
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
        self.assertEqual(ended.returncode, 0, ended.stderr)
        self.assertIn("the project's listener heard the worker stop", ended.stdout)

    def test_the_command_runs_every_kind_of_task(self):
        broken = client.enqueue_many([jobs.break_connection.bind(), jobs.break_connection_async.bind()] * 2)
        good, marked = client.enqueue_many([jobs.write.bind("good"), jobs.write.bind("marked", "mark")])
        children = client.enqueue_many([jobs.in_child.bind("c1"), jobs.in_child.bind("c2")])
        charge = client.enqueue(jobs.charge.bind())
        results = [tasks.note.enqueue("async"), tasks.elsewhere.using(backend="default").enqueue()]

        self.work("--concurrency", "1")

        self.assertEqual([client.wait(job, timeout=0) for job in (*broken, good)], [0, 0, 0, 0, "good"])
        self.assertEqual(client.wait(charge, timeout=0), "charged")
        self.assertIn("marked for rollback", client.get(marked).error.message)
        first, second = (client.wait(job, timeout=0) for job in children)
        self.assertEqual(second, (first[0], True))  # the same child, without the first job's connection
        self.assertEqual({note.text for note in Note.objects.all()}, {"async", "good", "c1", "c2"})
        for result in results:
            result.refresh()
        self.assertEqual([result.return_value for result in results], ["async", "here"])

    def run_here(self, call):
        job = client.enqueue(call)
        towline.Worker(client, jobs.tasks, poll_interval=0.05).run(burst=True)
        return client.wait(job, timeout=0)

    def test_one_async_job_does_not_close_the_cursor_of_another(self):
        Note.objects.bulk_create(Note(text=number) for number in range(10))
        self.assertEqual(self.run_here(jobs.export.bind()), 10)

    @skipIf(connection.vendor == "sqlite", "it has no connection to lose")
    def test_a_broken_connection_is_replaced_while_async_jobs_overlap(self):
        self.assertEqual(self.run_here(jobs.outlast_a_broken_connection.bind()), 0)

    @skipIf(connection.vendor != "sqlite", "one store is enough")
    def test_the_workers_flags_apply(self):
        with self.assertRaisesMessage(CommandError, "notify: it must be"):
            call_command("towline", "worker", "--burst", "--notify", "nonsense://")

    @skipIf(connection.vendor != "sqlite", "one store is enough")
    def test_a_managers_children_set_django_up(self):
        job = client.enqueue(jobs.write.bind("a"))
        self.work("--processes", "1")
        self.assertEqual((client.wait(job, timeout=0), Note.objects.get().text), ("a", "a"))
