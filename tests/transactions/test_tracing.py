"""Tracing libraries wrap the drivers: our own connections, and the application's `tx` and `source`."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.needs import need_module
from tests.support.processes import Process

pytestmark = pytest.mark.long


def check(tracer, url, env=None):
    """In a process of its own, since instrumentation is for good."""
    with Process("-m", "tests.transactions.traced", tracer, url=url, env=env) as process:
        process.wait(120)
        assert process.returncode == 0
        assert "all ran" in process.output


def test_opentelemetry(url):
    need_module("opentelemetry.instrumentation.dbapi")
    check("otel", url)


@pytest.fixture(scope="module")
def ddtrace_folder(tmp_path_factory):
    """It is kept out of the tests' environment, where its pytest plugin would load in every run."""
    if os.environ.get("TOWLINE_TEST_MATRIX") != "full":
        pytest.skip("it installs ddtrace: set TOWLINE_TEST_MATRIX=full")
    folder = tmp_path_factory.mktemp("ddtrace")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-compile", "-t", folder, "ddtrace"], check=True)
    return folder


class Agent(BaseHTTPRequestHandler):
    """Stands where Datadog's agent would, so that nothing is sent elsewhere."""

    def answer(self):
        self.send_error(404)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *arguments):
        pass


def test_datadog(url, ddtrace_folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Agent) as agent:
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        off = ("INSTRUMENTATION_TELEMETRY", "REMOTE_CONFIGURATION", "CRASHTRACKING", "TRACE_STATS_COMPUTATION")
        env = {
            "PYTHONPATH": ddtrace_folder,
            "DD_TRACE_AGENT_URL": f"http://127.0.0.1:{agent.server_port}",
            "DD_DOGSTATSD_URL": f"unix://{ddtrace_folder}/statsd",
            **{f"DD_{name}_ENABLED": "false" for name in off},
        }
        try:
            check("datadog", url, env)
        finally:
            agent.shutdown()
