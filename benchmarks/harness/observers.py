"""How the runner learns, from the store and not from the contestant, what became of the jobs.

`busy()` is polled only after the last handler has started. The counts are taken off the clock.
"""

import json
import subprocess
import sys

from . import environments


class Tables:
    """A queue in SQL, given as the rows that are not done and, if it keeps them, those that succeeded."""

    def __init__(self, store, unfinished, succeeded=None):
        self.store, self._unfinished, self._succeeded = store, unfinished, succeeded

    def busy(self):
        return bool(self.store.query(f"select 1 from {self._unfinished} limit 1"))

    def unfinished(self):
        return self.store.value(f"select count(*) from {self._unfinished}")

    def succeeded(self):
        return self._succeeded and self.store.value(f"select count(*) from {self._succeeded}")

    def close(self):
        pass


class Keys:
    """A queue in Redis, given as functions that count the same."""

    def __init__(self, store, unfinished, succeeded=None):
        self.store, self._unfinished, self._succeeded = store, unfinished, succeeded

    def busy(self):
        return self.unfinished() > 0

    def unfinished(self):
        return self._unfinished(self.store.connection)

    def succeeded(self):
        return self._succeeded and self._succeeded(self.store.connection)

    def close(self):
        pass


class Towline:
    """Towline on any store, through its public client. Jobs that only crowd the store are not counted."""

    BYSTANDERS = ("filler", "throttled", "stranger", "trickle")

    def __init__(self, url):
        import towline

        self.client = towline.Client(url)

    def busy(self):
        def running(**limit):
            return [job.task not in self.BYSTANDERS for job in self.client.jobs(state="running", **limit)]

        newest = running(limit=1)  # one row nearly always settles it
        return any(newest) or (bool(newest) and any(running()))

    def _count(self, *states):
        tasks = self.client.stats().tasks
        return sum(tasks[task][state] for task in tasks.keys() - self.BYSTANDERS for state in states)

    def unfinished(self):
        return self._count("blocked", "scheduled", "pending", "running", "retrying", "dead", "cancelled")

    def succeeded(self):
        return self._count("completed")

    def close(self):
        self.client.close()


class Released:
    """The same questions, put to the released client, which needs a process of its own."""

    def __init__(self, url):
        command, pipe = [sys.executable, "-m", __name__, url], subprocess.PIPE
        variables = environments.variables("released")
        self._process = subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True)

    def _ask(self, question):
        print(question, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def busy(self):
        return self._ask("busy")

    def unfinished(self):
        return self._ask("unfinished")

    def succeeded(self):
        return self._ask("succeeded")

    def close(self):
        self._process.communicate()


def _unacknowledged(db):
    return sum(group["pending"] + group["lag"] for group in db.xinfo_groups("taskiq"))


def _by_state(table, column, success):
    return f"{table} where {column} <> '{success}'", f"{table} where {column} = '{success}'"


_BARE = "jobs where state = 'ready' or state = 'running'", "jobs where state = 'done' and output is not null"
# One row for each job with no receipt of success. Its view `jobs` takes longer to read than the jobs take to run.
_AWA = """generate_series(1, (select count(*) from awa.ready_entries)
    - (select coalesce(sum(completed_count), 0)::bigint from awa.receipt_completion_batches))"""
TABLES = {
    "awa": (_AWA,),
    "bare.postgres": _BARE,
    "bare.sqlite": _BARE,
    "bare.mariadb": _BARE,
    "dbos": _by_state("dbos.workflow_status", "status", "SUCCESS"),
    "django_tasks": _by_state("django_tasks_database_dbtaskresult", "status", "SUCCESSFUL"),
    "graphile": ("graphile_worker._private_jobs",),
    "huey": ("task",),
    "oban": _by_state("oban_jobs", "state", "completed"),
    "pgqueuer": ("pgqueuer", "pgqueuer_log where status = 'successful'"),
    "procrastinate": _by_state("procrastinate_jobs", "status", "succeeded"),
}
KEYS = {
    "bare.redis": (lambda db: db.zcard("ready") + db.zcard("running"), lambda db: db.zcard("done")),
    "bullmq": (
        lambda db: db.llen("bull:bench:wait") + db.llen("bull:bench:active"),
        lambda db: db.zcard("bull:bench:completed"),
    ),
    "celery": (lambda db: db.llen("celery") + db.hlen("unacked"),),
    "dramatiq": (lambda db: db.hlen("dramatiq:default.msgs"),),
    "taskiq": (_unacknowledged,),
}


def observe(contestant, store):
    if contestant in TABLES:
        return Tables(store, *TABLES[contestant])
    if contestant in KEYS:
        return Keys(store, *KEYS[contestant])
    return (Released if contestant == "released" else Towline)(store.url)


if __name__ == "__main__":
    observer = Towline(sys.argv[1])
    for question in sys.stdin:
        print(json.dumps(getattr(observer, question.strip())()), flush=True)
    observer.close()
