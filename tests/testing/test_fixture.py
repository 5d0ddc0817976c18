"""The fixture `towline_sandbox`, in projects that run under a pytest of their own."""

import json
import os
from pathlib import Path

import pytest

from tests.django.test_projects import PROJECT, database
from tests.support.processes import Process

HERE = Path(__file__).parent


def run_pytest(*arguments, env):
    # Only the plugins that are named, so that it is the same whether or not Towline is installed.
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **env}
    plugins = ["-p", "_towline_pytest", "-p", "pytest_asyncio.plugin", "-p", "no:cacheprovider"]
    options = ["-c", os.devnull, "--noconftest", "--strict-markers", "-o", "asyncio_mode=auto"]
    with Process("-m", "pytest", *plugins, *options, "-o", "python_files=cases_*.py", *arguments, env=env) as process:
        return process.wait(150), process.output


def test_a_plain_project(tmp_path):
    status, output = run_pytest(HERE / "project", env={"TOWLINE_URL": f"sqlite:///{tmp_path / 'real.db'}"})
    assert status == 0 and "5 passed" in output
    assert not (tmp_path / "real.db").exists()


@pytest.mark.stores("postgres")
def test_a_django_project(request, store, tmp_path):
    databases = json.dumps({"default": database(request, store, tmp_path)})
    env = {"DJANGO_SETTINGS_MODULE": "settings", "DATABASES": databases, "PYTHONPATH": PROJECT}
    status, output = run_pytest("-p", "pytest_django.plugin", HERE / "django_project", env=env)
    assert status == 0 and "6 passed in" in output  # with no warning that the database could not be dropped
    assert not (tmp_path / "real.db").exists()
