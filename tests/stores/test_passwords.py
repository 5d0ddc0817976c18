"""Passwords that come from a function, on servers of the tests' own."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

import towline
from tests.stores import rotating
from tests.support import servers
from tests.support.processes import Process
from tests.support.stores import query
from tests.support.waiting import until

pytestmark = pytest.mark.stores("postgres", "mariadb", "redis")

TASKS = [rotating.in_thread, rotating.on_loop, rotating.in_child]


class Account:
    """The user `app`, who must give a password."""

    def __init__(self, server, file):
        self.server, self.file = server, file
        self.url = f"{server.url.partition('://')[0]}://app@{server.url.partition('://')[2].rpartition('@')[2]}"
        if isinstance(server, servers.Postgres):
            rules = server.data / "pg_hba.conf"
            rules.write_text(f"host all app all scram-sha-256\n{rules.read_text()}")
            query(server.url, "CREATE ROLE app LOGIN SUPERUSER")
            server.restart()
        elif isinstance(server, servers.MariaDB):
            query(server.url, "CREATE USER app@'127.0.0.1'")
            query(server.url, "GRANT ALL ON test.* TO app@'127.0.0.1'")

    def change(self, password):
        """Change it, and hang up on everyone who logged in with the old one."""
        url = self.server.url
        self.file.with_suffix(".new").write_text(password, "utf-8")
        self.file.with_suffix(".new").replace(self.file)
        if isinstance(self.server, servers.Postgres):
            query(url, f"ALTER ROLE app PASSWORD '{password}'")
            query(url, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")
        elif isinstance(self.server, servers.MariaDB):
            query(url, f"ALTER USER app@'127.0.0.1' IDENTIFIED BY '{password}'")
            query(url, "KILL USER app")
        else:
            self.server.command("ACL", "SETUSER", "app", "reset", "on", f">{password}", "~*", "&*", "+@all")
            self.server.command("CLIENT", "KILL", "USER", "app")

    def is_listened_to(self):
        if isinstance(self.server, servers.Postgres):
            listening = "usename = 'app' AND (query LIKE 'LISTEN%' OR query = 'SELECT 1')"  # the latter is its ping
            return query(self.server.url, f"SELECT pid FROM pg_stat_activity WHERE {listening}")
        return isinstance(self.server, servers.MariaDB) or self.server.command("PUBSUB", "CHANNELS")


@pytest.fixture
def account(store, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD_FILE", str(tmp_path / "password"))
    with {"postgres": servers.Postgres, "mariadb": servers.MariaDB, "redis": servers.Redis}[store]() as server:
        account = Account(server, tmp_path / "password")
        account.change("first @:/%&+é")
        yield account


def test_every_kind_of_connection_follows_a_change_of_password(account, caplog):
    async def count_workers():
        async with towline.AsyncClient(account.url, password=rotating.password) as client:
            return len(await client.workers())

    def run_jobs():
        with towline.Client(account.url, password=rotating.password) as client:
            jobs = client.enqueue_many(task.bind() for task in TASKS)
            assert [client.wait(job, timeout=60) for job in jobs] == [1, 1, 1]
            until(account.is_listened_to)
            seen = client.workers()[0].last_seen
            until(lambda: client.workers()[0].last_seen > seen)
        assert asyncio.run(count_workers()) == 1

    quick = towline.Retry(delay=0.05)
    with towline.Client(account.url, password=rotating.password) as client:
        client.migrate()
        with towline.Worker(client, rotating.tasks, heartbeat_interval=0.2, recovery=quick, retry=quick):
            run_jobs()
            account.change("second")
            run_jobs()

    account.file.write_text("mistaken")
    with (
        towline.Client(account.url, password=rotating.password) as client,
        pytest.raises(towline.StoreError, match="cannot connect") as refusal,
    ):
        client.stats()
    assert "mistaken" not in str(refusal.value) and "first @" not in caplog.text


@pytest.mark.stores("postgres")
def test_the_command_line_and_the_manager_import_the_variables_function(account, tmp_path):
    (tmp_path / "vault.py").write_text("def password():\n    return open('password', encoding='utf-8').read()\n")
    (tmp_path / "app.py").write_text(
        "import os, towline\ntasks = towline.Registry()\n"
        "@tasks.task\ndef crash(ctx: towline.Context):\n    return 'recovered' if ctx.attempt > 1 else os._exit(1)\n"
    )
    env = {"TOWLINE_PASSWORD_FUNCTION": "vault:password", "TOWLINE_URL": account.url}
    script = Path(sys.executable).with_name("towline")  # unlike `python -m`, it does not import from the directory
    subprocess.run([script, "migrate"], env=os.environ | env, cwd=tmp_path, check=True)
    arguments = "-P", "-m", "towline", "worker", "app", "--processes", "1", "--lease", "1h", "--notify", account.url
    with Process(*arguments, env=env, cwd=tmp_path), towline.Client(account.url, password=rotating.password) as client:
        # The lease is long, so only the manager, on a connection of its own, can hand this job back.
        assert client.wait(client.enqueue(towline.call("crash")), timeout=60) == "recovered"
        until(account.is_listened_to)


@pytest.mark.stores("redis")
def test_a_child_finds_a_function_in_the_main_script(account, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import towline\nfrom tests.stores import rotating\n"
        "def password():\n    return rotating.password()\n"
        "if __name__ == '__main__':\n"
        "    with towline.Client(password=password) as client, towline.Worker(client, rotating.tasks):\n"
        "        print('output', client.wait(client.enqueue(rotating.in_child.bind()), timeout=30))\n"
    )
    with Process(script, url=account.url) as process:
        process.wait_for_log("output 1", 60)


async def test_a_function_that_fails_is_named(store, url):
    for function, complaint in (rotating.broken, "raised OSError: the vault"), (rotating.nothing, "returned NoneType"):
        pattern = f"rotating:{function.__name__} {complaint}"
        with towline.Client(url, password=function) as client, pytest.raises(towline.StoreError, match=pattern):
            client.stats()
        async with towline.AsyncClient(url, password=function) as client:
            with pytest.raises(towline.StoreError, match=pattern):
                await client.stats()


@pytest.mark.stores("redis")
def test_the_variable_yields_to_a_password_in_the_url(account, monkeypatch):
    account.change("fixed")
    monkeypatch.setenv("TOWLINE_PASSWORD_FUNCTION", "hunter2")
    with towline.Client(account.url.replace("@", ":fixed@")) as client:
        assert client.workers() == []
    with towline.Client(account.url.replace("@", ":stale@"), password=rotating.password) as client:
        assert client.workers() == []
    with pytest.raises(towline.ConfigError, match="TOWLINE_PASSWORD_FUNCTION must name a function") as refusal:
        towline.Client(account.url).workers()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [("hunter2", "put a fixed one in the URL"), (lambda: "x", "top level of a module"), (rotating.awaited, "plain")],
)
def test_a_function_that_other_processes_could_not_call_is_refused(given, complaint):
    with pytest.raises(towline.ConfigError, match=complaint) as refusal:
        towline.Client(password=given)
    assert "hunter2" not in str(refusal.value)
