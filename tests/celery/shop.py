"""The Celery application that these tests run. Its store is TOWLINE_URL, and no broker is ever named."""

import os
import signal
import threading
import time
from pathlib import Path

from celery import Task, chain, group, shared_task, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded

import towline
from towline.celery import Celery, context

app = Celery("shop", set_as_current=False)
app.conf.update(
    accept_content=["json"],
    task_routes={"mail": {"queue": "mail"}},
    worker_pool=os.environ.get("SHOP_POOL", "prefork"),
    worker_max_tasks_per_child=int(os.environ.get("SHOP_MAX_TASKS", 0)),
    task_acks_late=bool(os.environ.get("SHOP_ACKS_LATE")),
)
natives = towline.Registry()
initialised = []


def note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def hold(path):
    """Say that it has started, and wait until the file is removed."""
    note(path, os.getpid())
    while Path(path).exists():
        time.sleep(0.01)


@signals.worker_process_init.connect
def on_process(**_):
    initialised.append(os.getpid())


@signals.task_failure.connect
def on_failure(exception, kwargs, **_):
    if "failures" in kwargs:
        note(kwargs["failures"], type(exception).__name__)


@app.task(name="add", shared=False)
def add(x, y):
    return x + y


@shared_task(name="shop.echo")
def echo(value):
    return value


@app.task(name="total", shared=False)
def total(values):
    return sum(values)


@app.task(name="mail", bind=True, shared=False)
def mail(self):
    request = self.request
    return {"id": request.id, "headers": request.headers, **request.delivery_info}


@app.task(name="fail", shared=False)
def fail(*_, failures=None):
    raise KeyError("no such order")


@app.task(name="quiet", ignore_result=True, shared=False)
def quiet(value):
    return value


@app.task(name="flaky", bind=True, autoretry_for=[OSError], max_retries=2, default_retry_delay=0, shared=False)
def flaky(self, works_on):
    if self.request.retries < works_on:
        raise OSError(f"try {self.request.retries}")
    return self.request.retries


@app.task(name="later", bind=True, shared=False)
def later(self):
    raise self.retry(countdown=3600)


@app.task(name="retries_each", bind=True, shared=False)
def retries_each(self, items, path):
    for item in items:
        if self.request.retries:
            note(path, item)
        else:
            self.retry([[item], path], countdown=0, throw=False)


@app.task(name="write", shared=False)
def write(*values, path):
    note(path, values)
    return values[0] if values else None


@app.task(name="errback", shared=False)
def errback(request, error, traceback, path):
    note(path, type(error).__name__)


@app.task(name="held", bind=True, shared=False)
def held(self, value, path, failures=None):
    self.update_state(state="PROGRESS", meta={"done": 1})
    hold(path)
    return value


@app.task(name="held_late", acks_late=True, shared=False)
def held_late(value, path):
    hold(path)
    return value


@app.task(name="replaced", bind=True, shared=False)
def replaced(self, how):
    shapes = {"task": add.s(1, 2), "chain": chain(add.s(1, 1), add.s(1)), "group": group(add.s(1, 2), add.s(3, 4))}
    return self.replace(shapes[how])


@app.task(name="grow", bind=True, shared=False)
def grow(self):
    self.add_to_chord(add.s(10, 10))
    return 1


@app.task(name="ignore", bind=True, shared=False)
def ignore(self):
    self.update_state(state="SKIPPED")
    raise Ignore


@app.task(name="reject", bind=True, acks_late=True, shared=False)
def reject(self, requeue):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("not now", requeue=requeue)
    return "again"


@app.task(name="limited", rate_limit="1/h", shared=False)
def limited():
    return "ran"


@app.task(name="slow", shared=False)
def slow(failures=None):
    try:
        time.sleep(600)
    except SoftTimeLimitExceeded:
        return "tidied up"


def _die(path, failures=None):
    if not Path(path).exists():
        Path(path).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


die = app.task(name="die", shared=False)(_die)
die_late = app.task(name="die_late", acks_late=True, shared=False)(_die)
die_again = app.task(name="die_again", acks_late=True, reject_on_worker_lost=True, shared=False)(_die)


@app.task(name="process", shared=False)
def process():
    return {
        "pid": os.getpid(),
        "initialised": initialised,
        "main": threading.current_thread() is threading.main_thread(),
    }


@app.task(name="in_transaction", shared=False)
def in_transaction(task_id, then_fail):
    context().begin()
    add.apply_async((1, 1), task_id=task_id)
    if then_fail:
        raise ValueError("rolled back")


class Pauses(Task):
    """Stops after Celery has sent what follows the task, where a killed worker could send that twice."""

    def on_success(self, value, task_id, args, kwargs):
        if not Path(done := f"{kwargs['path']}.once").exists():
            Path(done).touch()
            hold(kwargs["path"])


@app.task(name="pauses", base=Pauses, shared=False)
def pauses(value, path):
    return value


@natives.task
def native(value: int) -> str:
    return add.delay(value, 1).id


@app.task(name="to_native", shared=False)
def to_native(value):
    return context().client.enqueue(native.bind(value)).id
