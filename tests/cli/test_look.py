import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

import towline
from tests.cli.app import add, echo, fail, kill, tasks
from tests.cli.conftest import Cli
from towline._cli import main
from towline.testing import Sandbox


def test_filters(cli, box):
    [dead] = kill(box)
    slow = box.client.enqueue(add.bind(12345), queue="slow", key="k", meta={"a": "b"}).id
    for flags, expected in {
        "": [slow, dead],
        "--state dead": [dead],
        "--state dead --state pending": [slow, dead],
        "--task add": [slow],
        "--queue slow": [slow],
        "--key k": [slow],
        "--error-type ValueError": [dead],
        "--contains 2345": [slow],
        '--args {"a":12345}': [slow],
        '--args {"a":2345}': [],
        '--meta {"a":"b"}': [slow],
        "--origin fail": [dead],
        "--since 1h": [slow, dead],
        "--since 2999-01-01T00:00Z": [],
        "--until 1h": [],
        "--since 1h --until 2999-01-01T00:00Z": [slow, dead],
        "--limit 1": [slow],
        "--limit 1 --all": [slow, dead],
    }.items():
        assert [job["id"] for job in cli.json("jobs", *flags.split())] == expected, flags
    assert cli.json("cancel", "--args", '{"a": 12345}', "--dry-run")["ids"] == [slow]
    assert "at least one member" in cli("cancel", "--args", "{}", status=2).stderr
    assert "--all shows more" in cli("jobs", "--limit", 1).stderr
    assert "zone" in cli("jobs", "--since", "2030-01-01", status=2).stderr
    assert "Did you mean 'dead'?" in cli("jobs", "--state", "deaf", status=2).stderr


def test_show_has_history_blockers_and_the_traceback(cli, box):
    [dead] = kill(box)
    printed = cli("show", dead).stdout
    assert re.search(r"enqueued.*started.*dead.*Traceback.*raise ValueError", printed, re.S)
    blocked = box.client.enqueue(add.bind(1).after(dead)).id
    assert "ValueError: no" in cli("show", blocked).stdout.partition("Blockers")[2]
    assert [each["id"] for each in cli.json("show", blocked)["blockers"]] == [dead]


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_stays_text(cli, box, terminal):
    nasty = "[/b]:smile:\x1b]0;x\x07\x9b\u202e"
    dead = box.client.enqueue(fail.bind(nasty), queue="[/q]", key=nasty, meta={nasty: nasty}).id
    done = box.client.enqueue(echo.bind(nasty)).id
    box.drain(raise_errors=False)
    env = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "400"} if terminal else {}
    for command in (["jobs"], ["show", dead], ["show", done], ["jobs", "--json"], ["show", dead, "--json"]):
        printed = cli(*command, env=env).stdout
        assert "[/b]:smile:" in printed
        assert not re.search("\x1b]|[\x07\x9b\u202e]", printed)
    assert "[/q]" in cli("stats", env=env).stdout


def test_a_legacy_code_page(box):
    for command in (["pause", "é日"], ["stats"]):
        assert "é\\u65e5" in CliRunner(charset="cp1252").invoke(main, command, obj=box.client).stdout


def test_watching_outlasts_an_outage(cli, box, monkeypatch):
    def outage():
        raise towline.StoreError("gone")

    def interrupt():
        raise KeyboardInterrupt

    steps = [
        lambda: vars(box.client).update(stats=outage),
        lambda: (vars(box.client).pop("stats"), box.client.enqueue(add.bind(1))),
        interrupt,
    ]
    monkeypatch.setattr("towline._cli.overview.time", type("Time", (), {"sleep": lambda seconds: steps.pop(0)()}))
    result = cli("stats", "--watch", "--json")
    assert [json.loads(line)["states"]["pending"] for line in result.stdout.splitlines()] == [0, 1]
    assert "gone" in result.stderr


@pytest.mark.stores("sqlite")
def test_workers(client):
    cli = Cli(client)
    assert cli.json("workers") == []
    with towline.Worker(client, tasks, id="w1", concurrency=3, queues=["mail"]):
        assert re.search(r"w1 .* 0/3 +mail", cli("workers").stdout)
        assert cli.json("workers")[0]["pid"] == os.getpid()


def test_schedules():
    nightly = towline.Registry()
    nightly.cron("30 2 * * *", add.bind(1), tz="Europe/Berlin", name="night")
    with Sandbox(tasks, nightly, now=datetime(2030, 1, 1, tzinfo=UTC)) as box:
        box.advance(7200)
        box.drain()
        [found] = Cli(box.client).json("schedules")
        assert (found["last_tick"][:16], found["next_tick"][:16]) == ("2030-01-01T01:30", "2030-01-02T01:30")
        assert "2030-01-01 02:30:00 CET (30 minutes ago)" in Cli(box.client)("schedules").stdout


def test_migrate(bare, store, url):
    if store != "redis":
        assert "CREATE TABLE" in bare("migrate", "--sql", "--url", url).stdout
    if store != "redis":
        assert "towline migrate" in bare.error("jobs", "--url", url)
    bare("migrate", "--url", url)
    assert bare.json("jobs", "--url", url) == []


@pytest.mark.parametrize(
    "command",
    [
        *("jobs", "show 1", "stats", "workers", "schedules", "check tests.cli.app"),
        *("retry --all", "cancel --all", "delete --all", "complete 1", "resume mail"),
    ],
)
def test_a_mistyped_path_is_not_taken_for_an_empty_store(bare, tmp_path, command):
    assert f"there is no store at {tmp_path / 'typo.db'}" in bare.error(*command.split(), "--url", "sqlite:///typo.db")
    assert not os.path.exists("typo.db")

    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (id)")
        assert "no Towline tables" in bare.error(*command.split(), "--url", "sqlite:///other.db")
        assert other.execute("SELECT name FROM sqlite_master").fetchall() == [("theirs",)]


@pytest.mark.parametrize("command", ["migrate", "enqueue add", "pause mail", "load --jobs 1 --no-wait"])
def test_commands_that_add_something_create_the_store(bare, command):
    bare(*command.split(), "--url", "sqlite:///new.db")
    assert bare.json("workers", "--url", "sqlite:///new.db") == []


def test_help_and_mistakes(bare):
    for name in main.list_commands(None):
        subcommands = getattr(main.get_command(None, name), "commands", ())
        for words in [(name, each) for each in subcommands] or [(name,)]:
            assert "--url" in bare(*words, "--help").stdout
    assert "Did you mean 'stats'?" in bare("stat", status=2).stderr
    assert "sqlite:///jobs.db" in bare.error("stats")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "towline", "config", *flags]
    with open(writer) as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE).stderr == b""


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [(["config", "--json"], {"click"}), (["enqueue", "add"], {"click", "asyncio"})],  # the drivers import asyncio
)
def test_a_command_imports_only_what_it_needs(arguments, needed):
    command = [sys.executable, "-X", "importtime", "-m", "towline", *arguments, "--url", "sqlite:///jobs.db"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert {"click"} <= set(re.findall(r"\| +(click|rich|asyncio|psycopg|fastapi)$", imports, re.M)) <= needed
