"""Tasks for the tests of the API and the dashboard, and a way to serve an application."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

import towline
from tests.support.waiting import until

#: It would run, steer a terminal or reverse a line if it were ever taken for more than text.
MARKUP = "\"'><img src=x onerror=alert(1)></pre></title><script>alert(1)</script>"
CONTROLS = "\x1b[31m\u202e"

TOKEN = "a-secret-of-some-length"

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task
def echo(value):
    return value


@tasks.task
def fail(message="out of stock", kind="ValueError"):
    raise type(kind, (Exception,), {})(message)


@tasks.task(retry=towline.Retry(max_attempts=3, delay=60))
def flaky(ctx: towline.Context):
    if ctx.attempt == 1:
        raise ConnectionError("hung up")
    return echo.bind("second step")


@tasks.task(limit=towline.Limit(2), rate=towline.Rate(5, seconds=60))
def limited():
    pass


def run(client):
    """Work until nothing is due, with a worker that then leaves."""
    towline.Worker(client, tasks).run(burst=True)


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)
