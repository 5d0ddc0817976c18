"""The test's side of `jobs.gate` and `jobs.note`."""

import json
import re
import urllib.error
import urllib.request

import psutil

from tests.support.processes import is_alive
from tests.support.waiting import until

JOBS = "tests.manager.jobs:tasks"


class Gates:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"GATES": str(folder)}

    def open(self, name):
        (self.folder / name).touch()

    def notes(self, name):
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    def pids(self, name, count=1):
        until(lambda: len(self.notes(name)) >= count, 60, what=f"{count} notes of {name}")
        return [int(each) for each in self.notes(name)]


def alive(pid):
    try:
        return is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


class Port:
    """The health port of a worker that was started with `--health-port 0`."""

    def __init__(self, process):
        process.wait_for_log("/health")
        self.url = re.search(r"(http://127\.0\.0\.1:\d+)/health", process.output)[1]

    def get(self, path):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                self.url + path, timeout=10
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    @property
    def status(self):
        return self.get("/health")[0]

    def workers(self, *states):
        return [each for each in json.loads(self.get("/health")[1])["workers"] if not states or each["state"] in states]

    def metric(self, name, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics")[1]) for each in family.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
