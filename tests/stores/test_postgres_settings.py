"""PostgreSQL servers and environments that are not set up as ours."""

import itertools
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

import towline
from tests.cli.test_doctor import examine
from tests.drivers.certificates import self_signed
from tests.support import servers
from tests.support.network import HOST
from tests.support.stores import connect, query
from tests.support.waiting import until

TEXT = 'é € 🚢 \\ "'

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))
numbers = itertools.count()


@tasks.task
def echo(text: str) -> str:
    return text


@tasks.task
def fail(text: str) -> None:
    raise ValueError(text)


@tasks.task
def setting(ctx: towline.Context, name: str) -> str:
    return ctx.begin().execute(f"SHOW {name}").fetchone()[0]


@tasks.task
async def async_setting(ctx: towline.AsyncContext, name: str) -> str:
    return await (await ctx.begin()).fetchval(f"SHOW {name}")


@tasks.batch(wait=0, limit=towline.Limit(1))
def limited(texts: list[str]) -> list[str]:
    return texts


@tasks.task(process=True)
def in_a_child(ctx: towline.Context, url: str) -> None:
    ctx.begin(lambda: connect(f"{url}?options=-csearch_path%3Delsewhere", autocommit=False))


@pytest.fixture(scope="module")
def server():
    """With hostile defaults, and a role `app` that needs a password and TLS."""
    server = servers.Postgres(settings=servers.Postgres.hostile)
    key, server.certificate = self_signed(server.directory)
    rules = server.directory / "hba.conf"
    rules.write_text("host all postgres all trust\nhostssl all app all scram-sha-256\n")
    owner = server.directory.stat()
    os.chown(key, owner.st_uid, owner.st_gid)
    server.settings.update(ssl="on", ssl_key_file=key, ssl_cert_file=server.certificate, hba_file=rules)
    with server:
        query(server.url, "CREATE ROLE app LOGIN PASSWORD 'hunter2'")
        yield server


def new_database(server, encoding="UTF8", *, migrated=True):
    name = f"shop{next(numbers)}"
    query(server.url, f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    url = f"{server.url.rpartition('/')[0]}/{name}"
    if migrated:
        with towline.Client(url) as client:
            client.migrate()
    return url


def alter(url, change):
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {change}")


def as_app(url):
    """With the grants that the manual lists."""
    query(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app")
    return url.replace("postgres@", "app:hunter2@")


def run(client, *calls, tx=None):
    jobs = client.enqueue_many(calls, tx=tx)
    if tx:
        tx.commit()
    towline.Worker(client, tasks).run(burst=True)
    return [client.get(job) for job in jobs]


def test_towline_sets_what_it_relies_on_and_a_handler_keeps_the_defaults(server):
    url = new_database(server)
    alter(url, "array_nulls = off")
    with towline.Client(url) as client:
        keyed, plain, *shown = run(
            client,
            echo.bind(TEXT).using(key="one"),
            echo.bind("plain"),
            async_setting.bind("transaction_isolation"),
        )
    assert (keyed.output, keyed.key, plain.key) == (TEXT, "one", None)
    assert [job.output for job in shown] == ["serializable"]
    found = examine("--url", url)
    assert "array_nulls" in found["server"] and "synchronous_commit is off" in found["durability"]
    assert "SERIALIZABLE" in found["isolation"]


def test_the_servers_timeouts_do_not_cut_our_waits_short(server):
    url = new_database(server)
    with towline.Client(url) as client:
        job = client.enqueue(echo.bind(""))
    with closing(connect(url, autocommit=False)) as holder, ThreadPoolExecutor(1) as thread:
        holder.execute("SELECT * FROM towline_jobs FOR UPDATE")
        alter(url, "lock_timeout = '200ms'")
        alter(url, "statement_timeout = '200ms'")
        with towline.Client(url) as client:
            cancelling = thread.submit(client.cancel, job)
            waited = """SELECT 1 FROM pg_stat_activity
                        WHERE wait_event_type = 'Lock' AND query_start < now() - interval '400 ms'"""
            until(lambda: cancelling.done() or query(server.url, waited))
            holder.commit()
            assert cancelling.result() == 1


def test_a_database_that_is_read_only_by_default_is_refused_by_name(server):
    url = new_database(server)
    alter(url, "default_transaction_read_only = on")
    with towline.Client(url) as client:
        assert client.stats()["pending"] == 0
        with pytest.raises(towline.StoreError, match="default_transaction_read_only"):
            client.enqueue(echo.bind(""))
    assert "default_transaction_read_only is on" in examine("--url", url)["server"]


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1251", "SQL_ASCII"])
def test_any_text_is_stored_whatever_the_encoding(server, encoding):
    url = new_database(server, encoding)
    with towline.Client(url) as client, closing(connect(url, autocommit=False)) as tx:
        echoed, failed = run(client, echo.bind(TEXT).using(meta={"note": TEXT}), fail.bind(TEXT), tx=tx)
        assert (echoed.output, echoed.meta) == (TEXT, {"note": TEXT})
        assert (failed.error.type, failed.error.message) == ("ValueError", TEXT)
        assert client.history(failed)[-1].error.message == TEXT

        first, again = (client.enqueue(echo.bind(TEXT), key="once", delay=60, tx=tx) for _ in range(2))
        assert (again.id, again.created) == (first.id, False)
        assert client.get(first, tx=tx).args == {"text": TEXT}
        assert client.cancel(first, tx=tx) == 1
    assert (encoding in examine("--url", url).get("server", "")) == (encoding != "SQL_ASCII")


def test_what_a_narrow_encoding_can_hold_is_stored_as_it_is(server):
    with towline.Client(new_database(server, "LATIN1")) as client:
        job = client.enqueue(echo.bind("café"), key="é")
        assert [found.id for found in client.jobs(contains="café", key="é")] == [job.id]
        with pytest.raises(towline.StoreError, match="LATIN1"):
            client.enqueue(echo.bind(""), key="€")


def test_a_role_with_only_the_documented_grants_on_a_server_that_requires_tls(server):
    owner = new_database(server)
    url = as_app(owner)
    with towline.Client(url) as client, closing(connect(url, autocommit=False)) as tx:
        client.migrate()
        taken = client.enqueue(echo.bind("first"), key="b")
        jobs = run(client, *(echo.bind(key).using(key=key) for key in "cba"))
        jobs += run(client, *(echo.bind(key).using(key=key) for key in "zy"), tx=tx)
        assert [job.output for job in jobs] == ["c", "first", "a", "z", "y"]
        assert [job.id for job in client.jobs()] == [jobs[4].id, jobs[3].id, jobs[2].id, jobs[0].id, taken.id]
    assert "server" not in examine("--url", url)
    query(owner, "REVOKE DELETE ON towline_history FROM app")
    assert "towline_history" in examine("--url", url)["server"]


def test_a_role_may_call_a_workers_routines_where_new_ones_are_private(server):
    owner = new_database(server, migrated=False)
    query(owner, "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC")
    with towline.Client(owner) as client:
        client.migrate()
    url = as_app(owner)
    assert "server" not in examine("--url", url)
    with towline.Client(url) as client:
        assert [job.output for job in run(client, limited.bind("a"), setting.bind("role"))] == ["a", "none"]
    for routine in ("towline_lock_gates", "towline_complete", "towline_check_completed"):
        query(owner, f"REVOKE EXECUTE ON ROUTINE {routine} FROM PUBLIC")
        assert f'GRANT EXECUTE ON ROUTINE "{routine}"' in examine("--url", url)["server"]
        query(owner, f"GRANT EXECUTE ON ROUTINE {routine} TO app")


def test_tls_without_negotiation(server):
    url = as_app(new_database(server))
    if min(int(query(server.url, "SHOW server_version_num")[0][0]), psycopg.pq.version()) < 170000:
        pytest.skip("direct TLS needs PostgreSQL 17 and its libpq")
    with towline.Client(f"{url}?sslmode=require&sslnegotiation=direct") as client:
        assert [job.output for job in run(client, echo.bind("direct"))] == ["direct"]


def test_a_child_process_finds_the_tables_from_another_search_path(server):
    url = new_database(server)
    with towline.Client(url) as client:
        assert [job.state for job in run(client, in_a_child.bind(url))] == ["completed"]


def settings_of_both_drivers(url, name):
    with towline.Client(url) as client:
        client.migrate()
        return [run(client, task.bind(name))[0].output for task in (setting, async_setting)]


def test_workers_obey_the_environment_as_clients_do(server, monkeypatch):
    url = new_database(server, migrated=False)
    query(url, "CREATE SCHEMA app")
    monkeypatch.setenv("PGOPTIONS", "-c search_path=app")
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    assert settings_of_both_drivers(url, "timezone") == ["Asia/Tokyo"] * 2
    assert query(url, "SELECT COUNT(*) FROM app.towline_jobs") == [(2,)]


@pytest.mark.parametrize(
    ("variable", "file", "named_in"), [("PGSERVICEFILE", "mine", "url"), ("PGSYSCONFDIR", "pg_service.conf", "env")]
)
def test_workers_obey_a_service_file_as_clients_do(server, monkeypatch, tmp_path, variable, file, named_in):
    database = new_database(server, migrated=False).rpartition("/")[2]
    lines = ["[other]", "dbname=absent", "[shop]", "# 100% ours", f"host={HOST}", f"  port={server.port}"]
    lines += ["user=postgres", f"dbname={database}", "dbname=absent", "options=-c work_mem=77kB", "[last]", "x=y"]
    (tmp_path / file).write_text("\n".join(lines))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path if variable == "PGSYSCONFDIR" else tmp_path / file))
    monkeypatch.setenv("PGHOST", str(tmp_path))  # the service outranks these
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=88kB")
    if named_in == "env":
        monkeypatch.setenv("PGSERVICE", "shop")
    url = "postgresql:///" + "?service=shop" * (named_in == "url")
    assert settings_of_both_drivers(url, "work_mem") == ["77kB"] * 2


@pytest.mark.parametrize(
    ("service", "error", "says"),
    [
        ("[other]", towline.ConfigError, "no service 'shop'.*PGSYSCONFDIR"),
        ("[shop]\nrequire_auth=scram-sha-256", towline.ConfigError, "'require_auth' from the service shop"),
        ("[shop]\npassword hunter2", towline.ConfigError, "must be name=value"),
        ("[shop]\nchannel_binding=require", towline.StoreError, "certificate verify failed"),
    ],
)
async def test_nothing_in_a_service_is_dropped_in_silence(server, monkeypatch, tmp_path, service, error, says):
    (tmp_path / "services").write_text(service)
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    async with towline.AsyncClient(f"{server.url}?service=shop", notify=False) as client:
        with pytest.raises(error, match=says) as refusal:
            await client.migrate()
    assert "hunter2" not in str(refusal.value)


def test_the_doctor_names_an_option_that_only_clients_can_honour(server, monkeypatch):
    monkeypatch.setenv("PGHOSTADDR", HOST)
    found = examine("--url", new_database(server), "--notify", "false")
    assert "'hostaddr' from PGHOSTADDR" in found["connection"]


class Neighbour(servers.Postgres):
    """A read-only server on another server's port, at a second loopback address."""

    address = "127.0.0.2"

    def __init__(self, other):
        super().__init__(settings={"listen_addresses": self.address, "default_transaction_read_only": "on"})
        self.port = other.port

    @property
    def url(self):
        return super().url.replace(HOST, self.address)


def test_workers_find_the_primary_among_the_addresses_of_one_name(server, monkeypatch, tmp_path):
    with socket.socket() as probe:
        try:
            probe.bind((Neighbour.address, 0))
        except OSError:
            pytest.skip("this system has only one loopback address")
    if server.version == "oldest":
        pytest.skip("on PostgreSQL 13, asyncpg passes over a real standby but not a server that is only set read-only")
    resolve = socket.getaddrinfo

    def both(host, *arguments, **options):
        hosts = [Neighbour.address, HOST] if host == "db.test" else [host]
        return [found for each in hosts for found in resolve(each, *arguments, **options)]

    with towline.Client(server.url) as client:
        client.migrate()
    url = as_app(server.url).replace(f":hunter2@{HOST}", "@db.test") + "?target_session_attrs=read-write"
    (tmp_path / "passwords").write_text("db.test:*:*:app:hunter2\n")  # by the name, and not by an address
    (tmp_path / "passwords").chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "passwords"))
    monkeypatch.setattr(socket, "getaddrinfo", both)
    with Neighbour(server) as neighbour:
        query(f"{neighbour.url}?options=-cdefault_transaction_read_only%3Doff", "CREATE ROLE app LOGIN")
        with towline.Client(url) as client:
            assert [job.output for job in run(client, echo.bind("found"))] == ["found"]
