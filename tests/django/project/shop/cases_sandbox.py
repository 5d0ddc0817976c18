import math
import threading
from datetime import UTC, datetime

from django.db import DatabaseError, IntegrityError, connection, transaction

import towline
from shop import jobs
from shop.models import Note
from towline.django import TestCase, async_client, atomic, client


def notes():
    return sorted(Note.objects.values_list("text", flat=True))


class SandboxTests(TestCase):
    towline_now = datetime(2028, 2, 29, tzinfo=UTC)

    def setUp(self):  # without super(), on purpose
        jobs.committed.clear()
        self.assertEqual(self.towline.enqueued(), [])

    def test_a_step_commits_with_its_writes_and_its_jobs(self):
        job = client.enqueue(jobs.write.bind("a"))
        self.towline.drain()
        self.assertEqual((client.wait(job), notes(), jobs.committed), ("a", ["a"], ["a"]))
        self.assertEqual([each.output for each in self.towline.enqueued(jobs.echo)], ["a"])

    def test_a_failed_step_leaves_nothing(self):
        for then, error, message in [
            ("raise", ValueError, "a"),
            ("mark", towline.TransactionError, "marked for rollback"),
            ("swallow", towline.TransactionError, "marked for rollback"),
        ]:
            with self.subTest(then):
                job = client.enqueue(jobs.write.bind("a", then))
                with self.assertRaisesMessage(error, message):
                    self.towline.drain()
                self.assertEqual(client.get(job).state, "dead")
                self.assertEqual((notes(), jobs.committed, self.towline.enqueued(jobs.echo)), ([], [], []))

    def test_what_was_prepared_stays(self):
        client.enqueue(jobs.staged.bind())
        self.towline.drain(raise_errors=False)
        self.assertEqual(notes(), ["prepared"])

    def test_a_failed_statement_does_not_spoil_the_test(self):
        Note.objects.create(text="kept")
        job = client.enqueue(jobs.bad_sql.bind())
        with self.assertRaises(DatabaseError):
            self.towline.drain()
        self.assertEqual((client.get(job).state, notes()), ("dead", ["kept"]))

    def test_a_job_does_not_complete_without_the_writes_that_a_worker_would_keep(self):
        for raw in (False, True):
            job = client.enqueue(jobs.catch_an_error.bind(raw))
            if raw and connection.vendor != "postgresql":  # only there does the failure spoil the transaction
                self.towline.drain()
                self.assertEqual((client.get(job).state, notes()), ("completed", ["a"]))
            else:
                with self.assertRaisesMessage(towline.TransactionError, "undoes its earlier writes"):
                    self.towline.drain()
                self.assertEqual((client.get(job).state, notes()), ("dead", []))

    def test_handlers_run_on_the_tests_thread_even_process_tasks(self):
        job = client.enqueue(jobs.thread.bind())
        client.enqueue(jobs.in_child.bind("child"))
        self.towline.drain()
        self.assertEqual((client.wait(job), notes()), (threading.get_ident(), ["child"]))

    def test_the_clock_moves_delays_and_schedules(self):
        job = client.enqueue(jobs.echo.bind("later"), delay=4 * 3600)
        self.towline.advance(3 * 3600)
        self.towline.drain()
        self.assertEqual([each.state for each in self.towline.enqueued()], ["scheduled", "completed"])
        self.towline.advance(3600)
        self.towline.drain()
        self.assertEqual(client.wait(job, timeout=0), "later")

    def test_an_async_task_is_refused_atomic(self):
        client.enqueue(jobs.begin_async.bind())
        with self.assertRaisesMessage(towline.TransactionError, "make the task a plain `def`"):
            self.towline.drain()

    async def test_an_async_test_with_an_async_task(self):
        await async_client.enqueue(jobs.write_async.bind("a"))
        await self.towline.adrain()
        self.assertEqual(await Note.objects.acount(), 1)
        self.assertEqual([job.state async for job in async_client.jobs()], ["completed", "completed"])

    def test_a_refusal_leaves_the_transaction_usable(self):
        job = client.enqueue(jobs.echo.bind("a"), delay=math.inf)
        with transaction.atomic():
            with self.assertRaises(towline.WrongStep):
                client.complete(job, expect=jobs.write)
            with self.assertRaises(towline.JobNotFound):
                client.get(job.id + 1000)
            self.assertFalse(connection.needs_rollback)
            client.complete(client.get(job, lock=True), "b")
        self.assertEqual(client.wait(job), "b")


functions = towline.Registry()
approval = towline.Topic("approval", str)


@functions.task
def noted(ctx: towline.Context) -> str:
    def note(text: str) -> None:
        ctx.begin(atomic)
        Note.objects.create(text=text)  # it is unique, so a repeat would fail

    ctx.once("asked", note, "asked")
    ctx.once("answered", note, ctx.receive(approval))
    return ctx.run(jobs.echo.bind("done"))


@functions.task
def in_a_block(ctx: towline.Context) -> None:
    with transaction.atomic():  # parking would roll the note back, and leave the checkpoint saying that it was made
        ctx.once("note", lambda: Note.objects.create(text="lost").text)
        ctx.sleep(1)


@functions.task(retry=towline.Retry(max_attempts=1))
def begun_in_with(ctx: towline.Context, in_once: bool) -> None:
    def note() -> None:
        with ctx.begin(atomic):
            Note.objects.create(text="never")

    ctx.once("note", note) if in_once else note()


class FunctionTests(TestCase):
    towline_registries = (functions, jobs.tasks)
    towline_replay = True

    def test_begin_in_a_with_statement_is_told_that_it_is_a_plain_call(self):
        for in_once in (False, True):
            job = client.enqueue(begun_in_with.bind(in_once))
            self.towline.drain(raise_errors=False)
            self.assertIn("ctx.begin() is a plain call", client.get(job).error.message)

    def test_a_checkpoint_inside_the_handlers_own_atomic_block_is_refused(self):
        job = client.enqueue(in_a_block.bind())
        with self.assertRaisesMessage(towline.TransactionError, "inside transaction.atomic()"):
            self.towline.drain()
        self.assertEqual(client.get(job).state, "dead")

    def test_checkpoints_commit_with_the_orms_writes_and_a_message_with_the_senders(self):
        job = client.enqueue(noted.bind())
        self.towline.drain()
        with transaction.atomic():
            client.send(job, approval, "rolled back")
            transaction.set_rollback(True)
        client.send(job, approval, "yes")
        self.towline.drain()
        self.assertEqual((client.wait(job, timeout=0), notes()), ("done", ["asked", "yes"]))


batches = towline.Registry(retry=towline.Retry(max_attempts=1))


@batches.batch(wait=0)
def note_all(ctx: towline.BatchContext, texts: list[str]) -> list[str | Exception]:
    ctx.begin(atomic)
    Note.objects.bulk_create(Note(text=text) for text in texts)
    transaction.on_commit(lambda: jobs.committed.append(texts))
    return [text or towline.Fatal("it is empty") for text in texts]


@batches.batch(wait=0)
def note_each(texts: list[str]) -> list[str | Exception]:
    def note(text):
        try:
            return Note.objects.create(text=text).text
        except IntegrityError as error:
            return error

    return [note(text) for text in texts]


class BatchTests(TestCase):
    towline_registries = (batches,)

    def states_after(self, task, *texts):
        members = client.enqueue_many(map(task.bind, texts))
        self.towline.drain(raise_errors=False)
        return [client.get(job).state for job in members]

    def test_only_the_call_that_commits_leaves_rows_and_runs_its_callbacks(self):
        jobs.committed.clear()
        self.assertEqual(self.states_after(note_all, "a", "", "b"), ["completed", "dead", "completed"])
        self.assertEqual((notes(), jobs.committed), (["a", "b"], [["a", "b"]]))

    def test_a_database_error_that_is_one_items_result_does_not_cost_the_others_their_writes(self):
        self.assertEqual(self.states_after(note_each, "a", "b", "a"), ["completed", "completed", "dead"])
        self.assertEqual(notes(), ["a", "b"])
