"""A WSGI application that uses Towline as it is imported, and from many greenlets in a request."""

import os

from tests.green.patching import patch

if os.environ["PATCH"] == "early":
    patch()

import asyncio
import json
import threading
import time

import towline

client = towline.Client()
client.enqueue(towline.call("idle"), key=f"import {os.getpid()}")  # opens a pool and starts the helper threads

if os.environ["DJANGO"]:
    import django
    from django.conf import settings
    from django.db import connection

    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
    django.setup()


def application(environ, start_response):
    ids = []

    def enqueue(number):
        ids.append(client.enqueue(towline.call("idle"), key=f"request {number}").id)

    crowd = [threading.Thread(target=enqueue, args=[number]) for number in range(30)]  # more than the pool holds
    for each in crowd:
        each.start()
    for each in crowd:
        each.join()

    # A keyed job's wake-up is sent in the background. The worker does not poll, so this returns only if it arrives.
    job = client.enqueue(towline.call("double", {"n": 21}), key="answer")
    answer = client.wait(job, timeout=30)
    time.sleep(0)  # every other greenlet gets a turn

    if os.environ["DJANGO"]:
        connection.cursor().execute("SELECT 1")  # refused if an event loop seems to be running
    asyncio.run(asyncio.sleep(0))  # likewise

    try:
        towline.Worker(client, towline.Registry()).run(burst=True)
        refusal = None
    except towline.ConfigError as error:
        refusal = str(error)
    start_response("200 OK", [])
    return [json.dumps({"jobs": len(set(ids)), "answer": answer, "refusal": refusal}).encode()]
