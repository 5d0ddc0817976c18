"""DBOS's adapter for the `durable` suite: the workflows of `durable_tasks`, on a queue as in `dbos`."""

import threading
import time

from dbos import DBOS, DBOSClient, SQLAlchemyDatasource

from .dbos import CONFIG, INSERT
from .dbos import setup as setup
from .protocol import hit, pauses, say, settings


def enqueue(client, sent=0):
    return client.enqueue({"queue_name": "bench", "workflow_name": settings.task, "app_version": "1"}, sent)


async def producer():
    client = DBOSClient(system_database_url=settings.url)
    yield lambda sent: enqueue(client, sent), lambda count: [enqueue(client) for _ in range(count)]
    client.destroy()


def send():
    client = DBOSClient(system_database_url=settings.url)
    ids = [enqueue(client).workflow_id for _ in range(settings.samples + 1)]
    while client.list_workflows(status="ENQUEUED"):
        time.sleep(0.05)
    time.sleep(1)  # for each to reach its recv
    for workflow_id, pause in zip(ids, pauses(len(ids)), strict=True):
        time.sleep(pause)
        client.send(workflow_id, time.monotonic(), "times")
    time.sleep(0.05)
    client.destroy()


def follow():
    client = DBOSClient(system_database_url=settings.url, use_listen_notify=True)
    for sent in client.read_stream(enqueue(client).workflow_id, "times"):
        say("woke", time.monotonic() - sent)
    client.destroy()


MODES = {"message": send, "chunk": follow}


def worker():
    url = settings.url.replace("postgresql:", "postgresql+psycopg:")
    source = SQLAlchemyDatasource.create(url, engine_kwargs={"pool_size": settings.concurrency})

    @DBOS.step()
    def echo(number):
        return number

    @source.transaction(isolation_level="READ COMMITTED")
    def insert(number):
        source.sql_session().execute(INSERT, {"job": f"{DBOS.workflow_id} {number}"})
        return number

    @DBOS.step()
    def speak():
        for pause in pauses(settings.samples + 1):
            time.sleep(pause)
            DBOS.write_stream("times", time.monotonic())

    @DBOS.workflow(name="steps")
    def steps(sent):
        hit(sent)
        return sum(map(echo, range(settings.checkpoints)))

    @DBOS.workflow(name="rows")
    def rows(sent):
        hit(sent)
        return sum(map(insert, range(settings.checkpoints)))

    @DBOS.workflow(name="message")
    def message(sent):
        sent = DBOS.recv("times", timeout_seconds=3_600)
        say("woke", time.monotonic() - sent)

    @DBOS.workflow(name="chunk")
    def chunk(sent):
        speak()
        DBOS.close_stream("times")

    DBOS(config=CONFIG)
    DBOS.launch()
    DBOS.register_queue("bench", worker_concurrency=settings.concurrency, polling_interval_sec=0.01)
    threading.Event().wait()
