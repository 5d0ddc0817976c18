"""A Celery application, whose tasks write through `context().begin()`. Each task's id is the name of its step."""

from celery import chord

from tests.chaos import tasks
from tests.chaos.kinds import kind, writers
from towline.celery import Celery, context

app = Celery("chaos")
app.conf.update(worker_pool="threads")


@app.task(name="link", bind=True, acks_late=True, autoretry_for=[Exception], max_retries=None, default_retry_delay=0.05)
def link(self, given):
    """It passes on the end of its name, after whatever it was given."""
    name, given = self.request.id, ",".join(given) if isinstance(given, list) else given
    tasks.write(context(), name, given)
    if name.endswith("/1") and not self.request.retries:
        raise tasks.PlannedError
    return f"{given}>{name.rpartition('/')[2]}"


def _send(client, order, signatures):
    for each in signatures:
        each.apply_async()
    return []


@kind(send=_send, new=True)
def canvas(order, producer):
    """A task, then a chord, then a task."""
    first, *header, body, last = writers(order, producer.chance.randint(5, 8))
    order.after |= {**{name: [first] for name in header}, body: header, last: [body]}
    gathered = ",".join(f"go>0>{number}" for number, _ in enumerate(header, 1))
    order.results = {**dict.fromkeys(header, "go>0"), body: gathered, last: f"{gathered}>{len(header) + 1}"}

    def step(name, *args):
        return link.s(*args).set(task_id=name)

    return [step(first, "go") | chord([step(name) for name in header], step(body)) | step(last)]
