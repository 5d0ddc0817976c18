"""Celery on Redis with late acknowledgement. The solo pool is its fastest for no-op jobs. It stores no results."""

from celery import Celery

from .protocol import hit, settings

app = Celery("bench", broker=settings.url)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_enable_remote_control=False)


@app.task(name="noop")
def noop(sent):
    hit(sent)


async def producer():
    yield noop.delay, lambda count: [noop.delay(0) for _ in range(count)]


def worker():
    pool = ["--pool=solo", "--concurrency=1", f"--prefetch-multiplier={settings.concurrency}"]
    quiet = ["--loglevel=ERROR", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["worker", *pool, *quiet])
