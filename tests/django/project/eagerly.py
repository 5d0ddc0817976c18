"""TOWLINE["EAGER"] as it is under `runserver`, with real commits."""

import time
from datetime import UTC, datetime

import django
from django.db import connection, transaction

django.setup()
# The server is shared, so the tables go in a database of their own.
name = connection.settings_dict["NAME"]
connection.creation.create_test_db(verbosity=0, autoclobber=True)
try:
    from shop import jobs
    from shop.models import Note

    from towline.django import client

    with transaction.atomic():
        assert client.get(client.enqueue(jobs.write.bind("a"))).state == "completed"
        assert jobs.committed == []
    assert jobs.committed == ["a"]

    Note.objects.create(text="b")
    for note in Note.objects.iterator(chunk_size=1):  # its cursor must outlive each job
        assert client.wait(client.enqueue(jobs.echo.bind(note.text)), timeout=0) == note.text

    client.schedule("often", jobs.nightly.bind(), every=1)
    while next(client.schedules(prefix="often")).next_tick > datetime.now(UTC):
        time.sleep(0.05)
    assert client.get(client.enqueue(jobs.write.bind("c", "raise"))).state == "dead"
    assert list(client.jobs(task=jobs.nightly)) == []
    print("all as expected")
    client.close()  # its connection for wake-ups would keep the database from being dropped
finally:
    connection.creation.destroy_test_db(name, verbosity=0)
