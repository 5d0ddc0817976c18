"""How much of the source a reader must open in order to follow one plain job."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import towline
from tests.support.stores import connect
from tests.support.waiting import until

SOURCE = Path(towline.__file__).parent
MOST_FILES = 28

tasks = towline.Registry()


@tasks.task
def blocking(number: int) -> int:
    return number


@tasks.task
async def awaiting(number: int) -> int:
    return number


@contextmanager
def files_entered():
    """The names of the files that run in this thread, and in each thread that starts from now on."""
    names = set()

    def note(frame, event, argument):
        if event == "call":
            names.add(frame.f_code.co_filename)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("task", [blocking, awaiting], ids=["def", "async def"])
def test_a_plain_job_enters_few_files(url, task):
    namespace = url.partition("namespace=")[2]
    samples = []
    with (
        files_entered() as names,
        towline.Client(url) as client,
        connect(url) as database,
        ThreadPoolExecutor(1) as threads,
    ):

        def run_job():
            job = client.enqueue(task.bind(1))
            completed = f"SELECT 1 FROM {namespace}_jobs WHERE id = {job.id} AND state = 'completed'"
            until(lambda: database.execute(completed).fetchone())  # `client.wait` would enter files of its own.

        client.migrate()
        worker = towline.Worker(client, tasks, concurrency=1)
        running = threads.submit(worker.run)
        try:
            for _ in range(20):
                names.clear()
                run_job()
                run_job()  # It needs the only slot, so the sample has all that the worker did for the first.
                paths = map(Path, names.copy())
                samples.append(sorted(str(path.relative_to(SOURCE)) for path in paths if path.is_relative_to(SOURCE)))
        finally:
            worker.stop()
            running.result(30)

    files = min(samples, key=len)  # The others include warming up, or a periodic chore.
    assert {"_client", "_store", "_worker"} <= {Path(name).parts[0] for name in files}
    assert len(files) <= MOST_FILES, "\n".join([f"it entered {len(files)} files:", *files])
