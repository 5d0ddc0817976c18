import json

import pytest
from click.testing import CliRunner

from tests.cli.app import tasks
from towline._cli import main
from towline.testing import Sandbox


class Cli:
    """Runs commands in this process, and checks their exit status."""

    def __init__(self, client=None):
        self.client = client

    def __call__(self, *arguments, status=0, **options):
        result = CliRunner().invoke(main, [*map(str, arguments)], obj=self.client, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def error(self, *arguments, **options):
        [line] = self(*arguments, status=1, **options).stderr.splitlines()
        return line


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def bare():
    """With no client of its own, so that settings decide."""
    return Cli()


@pytest.fixture
def box():
    with Sandbox(tasks) as box:
        yield box


@pytest.fixture
def cli(box):
    return Cli(box.client)
