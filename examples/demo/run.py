"""Index Python's standard library, kill the worker half-way, and check that nothing was lost or done twice."""

import os
import signal
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jobs import SCHEMA, index_definitions, index_imports
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

import towline

TASKS = {"index_definitions": index_definitions, "index_imports": index_imports}
PATIENCE = 120  # seconds

console = Console(highlight=False)


def main() -> None:
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(str(path) for path in library.rglob("*.py") if "site-packages" not in path.parts)

    with tempfile.TemporaryDirectory() as directory:
        database = Path(directory, "index.db")
        url = f"sqlite:///{database}"
        with towline.Client(url) as client, closing(sqlite3.connect(database, timeout=30)) as db:
            client.migrate()
            db.executescript(SCHEMA)

            jobs = client.enqueue_many([task.bind(path) for path in files for task in TASKS.values()])
            console.print(f"Enqueued [bold]{len(jobs):,} jobs[/] to index the standard library's {len(files):,} files.")

            work(client, db, url, total=len(jobs))
            summarise(client, db)
            check(db, files)


def work(client: towline.Client, db: sqlite3.Connection, url: str, total: int) -> None:
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "[yellow]{task.description}"
    with Progress("Indexing", *columns, console=console) as progress:
        bar = progress.add_task("", total=total)

        def watch(worker: subprocess.Popen[bytes], until: int) -> None:
            deadline = time.monotonic() + PATIENCE
            while worker.poll() is None and time.monotonic() < deadline:
                [done] = db.execute("SELECT count(*) FROM indexed").fetchone()
                retrying = count(client, "retrying")
                progress.update(bar, completed=done, description=f"{retrying} retrying" if retrying else "")
                if done >= until:
                    return
                time.sleep(0.05)
            raise RuntimeError("the worker exited or made too little progress")

        with start_worker(url) as worker:
            watch(worker, until=total // 2)
            kill_in_the_act(client, worker)
        console.print(f"[red]Killed the worker[/] with SIGKILL while it held {count(client, 'running')} jobs.")

        with start_worker(url) as worker:
            console.print("Started another. It takes those jobs over when their leases end.")
            watch(worker, until=total)


def kill_in_the_act(client: towline.Client, worker: subprocess.Popen[bytes]) -> None:
    """The jobs are so short that a worker often holds none, so freeze it and look first."""
    for _ in range(200):
        worker.send_signal(signal.SIGSTOP)
        os.waitpid(worker.pid, os.WUNTRACED)
        if count(client, "running"):
            break
        worker.send_signal(signal.SIGCONT)
        time.sleep(0.002)
    worker.kill()
    worker.wait()


@contextmanager
def start_worker(url: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run `towline worker jobs`. Its log is shown only if something goes wrong."""
    command = [sys.executable, "-m", "towline", "worker", "jobs"]
    environment = {**os.environ, "TOWLINE_URL": url}
    with tempfile.TemporaryFile("w+") as log:
        worker = subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=log, stderr=log)
        try:
            yield worker
        except Exception:
            log.seek(0)
            console.out(log.read()[-4000:])
            raise
        finally:
            worker.terminate()
            worker.wait()


def count(client: towline.Client, state: str) -> int:
    return sum(1 for _ in client.jobs(state=state))


def summarise(client: towline.Client, db: sqlite3.Connection) -> None:
    [definitions] = db.execute("SELECT count(*) FROM definitions").fetchone()
    favourites = db.execute("SELECT module FROM imports GROUP BY module ORDER BY count(*) DESC LIMIT 5")
    attempts = [job.attempt for job in client.jobs(state="completed")]
    console.print(f"\nFound {definitions:,} classes and functions.")
    console.print(f"The most imported modules: {', '.join(module for (module,) in favourites)}.")
    console.print(f"{len(attempts):,} jobs completed, {sum(n > 1 for n in attempts)} of them on a later attempt.")


def check(db: sqlite3.Connection, files: list[str]) -> None:
    expected = Counter((path, task) for path in files for task in TASKS)
    found = Counter(db.execute("SELECT path, task FROM indexed"))
    if found != expected:
        sys.exit(f"The index is wrong: {(expected - found).total()} missing, {(found - expected).total()} repeated.")
    console.print(f"[bold green]Each of the {len(files):,} files was indexed exactly once.")


if __name__ == "__main__":
    main()
