"""Looking at a store with millions of jobs."""

import html
import http.client
import re
import time
from contextlib import closing, suppress

import towline

from ..cases import PAGES
from ..harness import environments, servers
from ..harness.trial import PATIENCE, check
from . import fills


def _open_history(trial):
    """Point the trial at the filled store itself: reading it needs no copy."""
    size = trial.settings.crowd
    trial.store = trial.enter_context(closing(fills.kept(trial, size, fills.history)))
    check("jobs in the store", trial.store.value("select count(*) from towline_jobs"), size)
    return trial.enter_context(towline.Client(trial.store.url))


def _slowest_ms(action):
    """The slowest of three tries, so that a cache cannot hide the first."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return max(seconds) * 1000


def stats(trial):
    client = _open_history(trial)
    client.workers()  # connect before the clock starts
    milliseconds = _slowest_ms(client.stats)
    check("jobs counted", sum(client.stats().states.values()), trial.settings.crowd)
    return {"ms": milliseconds}


def pages(trial):
    client = _open_history(trial)
    [dead], [parent] = client.jobs(state="dead", limit=1), client.jobs(task="parent", limit=1)
    [function] = client.jobs(task="lengthy", state="scheduled", limit=1)
    # A live worker with nothing to run gives the pages a worker, limits and a schedule to show.
    trial.start("worker", task="yearly", also=["throttled", "limited"])
    port = servers.free_port()
    program = environments.home("towline") / "bin/towline"
    trial.spawn([program, "serve", "--url", trial.store.url, "--host", servers.HOST, "--port", str(port)])

    def get(path):
        with closing(http.client.HTTPConnection(servers.HOST, port, timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            text = response.read().decode()
            check(f"the status of {path}", response.status, 200)
            return text

    def search(path):
        """Follow the page's own link, as its script does, until the search is over."""
        seconds, found = [], []
        while path:
            began = time.perf_counter()
            text = get(path)
            seconds.append(time.perf_counter() - began)
            found += re.findall(r'<tr data-id="(\d+)"', text)
            path = (link := re.search(r'rel="next" href="([^"]+)"', text)) and html.unescape(link[1])
        check("the jobs found", found, ["1"])
        return {"whole_search_s": sum(seconds), "search_request_ms": max(seconds) * 1000}

    def is_up():
        with suppress(ConnectionRefusedError):
            get("/health")
            return bool(client.workers())

    trial.wait_until(is_up, "the dashboard and a worker")
    paths = {page: path.format(id=dead.id, parent=parent.id, function=function.id) for page, path in PAGES.items()}
    times = {f"{page}_ms": _slowest_ms(lambda path=path: get(path)) for page, path in paths.items()}
    return times | search(f"/jobs?search=number%3D{fills.OLDEST}")
