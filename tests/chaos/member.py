"""How a producer or a worker, of either release, sets itself up from the environment that the harness gave it."""

import faulthandler
import importlib
import json
import logging
import os
import signal
import threading
import time

import towline
from tests.chaos import journal

#: The exit status of a worker that could not reach the store as it started. A supervisor would start it again.
COULD_NOT_START = 75


def url():
    return os.environ["TOWLINE_URL"]


def set_up(name):
    """Returns its settings."""
    log, settings = journal.directory() / f"{name}.log", json.loads(os.environ["CHAOS_SETTINGS"])
    logging.basicConfig(filename=log, level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    faulthandler.register(signal.SIGUSR1, log.open("a"))  # after a stall, the harness asks where each thread is
    threading.Thread(target=_die_with, args=[os.getppid()], daemon=True).start()
    assert settings["released"] != hasattr(towline, "Topic"), f"it has the wrong release: {towline.__file__}"
    if settings["celery"]:
        importlib.import_module("tests.chaos.canvas")
    if settings["mutation"]:
        importlib.import_module("tests.chaos.mutations").MUTATIONS[settings["mutation"]].plant()
    return settings


def client():
    return towline.Client(url(), notify=os.environ.get("CHAOS_NOTIFY") or None)


def _die_with(harness):
    while os.getppid() == harness:
        time.sleep(1)
    os._exit(1)
