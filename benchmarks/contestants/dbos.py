"""DBOS: a queued workflow of one transaction, which writes the same row as the others at the same isolation.

Its sync workflows are faster here than its async ones.
"""

import asyncio
import threading

from dbos import DBOS, DBOSClient, SQLAlchemyDatasource
from sqlalchemy import text

from . import writes
from .protocol import hit, settings

CONFIG = {  # no Conductor key, no telemetry, no self-upgrade: nothing leaves the machine
    "name": "bench",
    "system_database_url": settings.url,
    "application_version": "1",
    "enable_otlp": False,
    "auto_upgrade": False,
    "log_level": "ERROR",
}
INSERT = text("insert into effects values (:job)")


async def setup():
    DBOS(config=CONFIG)
    DBOS.launch()
    await asyncio.to_thread(DBOS.destroy)


async def producer():
    client = DBOSClient(system_database_url=settings.url)

    def one(sent):
        client.enqueue({"queue_name": "bench", "workflow_name": "write", "app_version": "1"}, sent)

    yield one, lambda count: [one(0) for _ in range(count)]
    client.destroy()


def worker():
    source = SQLAlchemyDatasource.create(writes.sqlalchemy_url(), engine_kwargs={"pool_size": settings.concurrency})

    @source.transaction(isolation_level="READ COMMITTED")
    def insert(number):
        if settings.task == "sqlalchemy":
            source.sql_session().add(writes.sqlalchemy_model()(number=number))
        else:
            source.sql_session().execute(INSERT, {"job": str(number)})

    @DBOS.workflow(name="write")
    def write(sent):
        insert(hit(sent))

    DBOS(config=CONFIG)
    DBOS.launch()
    # At its default of a second, polling and not the work would set the rate.
    DBOS.register_queue("bench", worker_concurrency=settings.concurrency, polling_interval_sec=0.01)
    threading.Event().wait()
