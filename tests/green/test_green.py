"""Towline in processes that gevent or eventlet has patched."""

import itertools
import os
import re

import httpx
import pytest

import towline
from tests.support.needs import need_module
from tests.support.network import HOST
from tests.support.processes import Process

tasks = towline.Registry()


@tasks.task(name="double")
def double(n: int) -> int:
    return 2 * n


#: The library, when it patches, whether the application is imported before the fork, and whether Django is there.
EVERY_SETUP = list(itertools.product(["gevent", "eventlet"], ["early", "late"], ["preload", ""], ["django", ""]))
#: Between them these have each order of patch, import and fork with each library.
USUAL_SETUPS = {
    "sqlite": [("eventlet", "early", "", "")],
    "postgres": [
        ("gevent", "early", "preload", ""),  # its wake-up thread is still connecting at the fork
        ("gevent", "late", "preload", "django"),
        ("eventlet", "early", "preload", ""),
    ],
    "mariadb": [("gevent", "late", "", "")],
    "redis": [("gevent", "early", "preload", ""), ("eventlet", "late", "preload", "django")],
}


@pytest.fixture
def setups(store):
    return EVERY_SETUP if os.environ.get("TOWLINE_TEST_MATRIX") == "full" else USUAL_SETUPS[store]


@pytest.mark.stores(*USUAL_SETUPS)
def test_a_client_under_gunicorn_leaves_the_process_as_it_was(store, url, client, setups, subtests):
    # MySQL has no wake-ups. Elsewhere the worker would not poll before the test's deadline.
    with towline.Worker(client, tasks, poll_interval=0.05 if store == "mariadb" else 600):
        for setup in setups:
            with subtests.test(" ".join(setup)):
                reply = serve_one_request(url, *setup)
                assert (reply["jobs"], reply["answer"]) == (30, 42)
                assert f"{setup[0]} has patched this process" in reply["refusal"]
            client.delete(list(client.jobs()))


def serve_one_request(url, library, when, preload, django):
    need_module("gunicorn")
    options = ["--bind", f"{HOST}:0", "--no-control-socket", "--config", "python:tests.green.patching"]
    options += ["--worker-class", "gevent" if library == "gevent" else "sync", *["--preload"] * bool(preload)]
    env = {"LIBRARY": library, "PATCH": when, "DJANGO": django}
    with Process("-m", "gunicorn", *options, "tests.green.app", url=url, env=env) as server:
        server.wait_for_log("Booting worker", 60)
        response = httpx.get(re.search(r"Listening at: (\S+)", server.output)[1], timeout=60, trust_env=False)
        server.terminate()
        assert (response.status_code, server.wait()) == (200, 0)
        assert "Traceback" not in server.output
    return response.json()
