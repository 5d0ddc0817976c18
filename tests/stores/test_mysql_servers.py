"""MySQL and MariaDB servers that are not set up as ours: other defaults, few grants, TLS, and a cold password cache."""

import json
import secrets
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pymysql
import pytest
from click.testing import CliRunner

import towline
from tests.drivers.certificates import self_signed
from tests.support import servers
from tests.support.network import with_options
from tests.support.steps import Ledger, sql, transaction
from tests.support.stores import connect, query
from towline._cli import main

pytestmark = pytest.mark.stores("mariadb", "mysql")

DOCUMENTED_GRANTS = "SELECT, INSERT, UPDATE, DELETE"
INIT_CONNECT = "SET autocommit = 0, NAMES latin1"  # It runs after the login, and not for administrators.


@pytest.fixture(scope="module")
def server_for(tmp_path_factory):
    key, certificate = self_signed(tmp_path_factory.mktemp("tls"))
    started = {}
    with ExitStack() as stack:

        def server_for(store):
            if store not in started:
                kind = {"mariadb": servers.MariaDB, "mysql": servers.MySQL}[store]
                tls = {"ssl_key": key, "ssl_cert": certificate, "tls_version": "TLSv1.2,TLSv1.3"}
                started[store] = stack.enter_context(
                    kind(settings={**kind.hostile, **tls, "init_connect": INIT_CONNECT})
                )
            return started[store]

        yield server_for


@pytest.fixture
def server(server_for, store):
    return server_for(store)


@pytest.fixture
def admin(server):
    """Root's URL for a migrated namespace."""
    url = with_options(server.url, namespace=f"t_{secrets.token_hex(5)}")
    with towline.Client(url) as client:
        client.migrate()
    return url


def new_user(admin, grants=DOCUMENTED_GRANTS):
    """The URL of a user who has never logged in, and whose password MySQL has therefore not cached."""
    name, parts = f"u{secrets.token_hex(5)}", urlsplit(admin)
    query(admin, f"CREATE USER {name}@localhost IDENTIFIED BY 'secret'")
    query(admin, f"GRANT {grants} ON test.* TO {name}@localhost")
    return parts._replace(netloc=f"{name}:secret@{parts.hostname}:{parts.port}").geturl()


def stats_blocking(url):
    with towline.Client(url) as client:
        client.stats()


def run_a_worker(url):
    with towline.Client(url) as client:
        towline.Worker(client, towline.Registry()).run(burst=True)


either_driver = pytest.mark.parametrize("use", [stats_blocking, run_a_worker])


def test_jobs_and_steps_work_under_hostile_defaults_with_the_documented_grants(admin):
    url, ledger, tasks, text = new_user(admin), Ledger(admin), towline.Registry(), "é😀 \\'\""

    @tasks.task(limit=towline.Limit(1))
    def blocking(ctx: towline.Context, n: int) -> str:
        ledger.write(ctx.begin(), n)
        return text

    @tasks.task
    async def awaiting(ctx: towline.AsyncContext, n: int) -> towline.Call[list[str]]:
        await ledger.awrite(await ctx.begin(), n)
        return gather.bind().after(*(blocking.bind(each) for each in range(5)))

    @tasks.task
    def gather(ctx: towline.Context) -> list[str]:
        return list(ctx.outputs(blocking))

    with towline.Client(url) as client, towline.Client(admin) as observer:
        job = client.enqueue(awaiting.bind(5))
        assert observer.get(job).state == "pending"
        with transaction(url) as tx:
            first = client.enqueue_many([blocking.bind(n).using(key=text + str(n)) for n in range(6, 10)], tx=tx)
            last = client.enqueue(gather.bind().after(*first), tx=tx)
            tx.commit()
        towline.Worker(client, tasks).run(burst=True)
        assert [observer.wait(each, timeout=0) for each in (job, last)] == [[text] * 5, [text] * 4]
        assert ledger.entries() == list(range(10))
        assert client.delete([job, last, *first], cascade=True) == 11
        assert list(observer.jobs()) == []


async def test_an_async_client_commits_although_init_connect_turns_autocommit_off(admin):
    async with towline.AsyncClient(new_user(admin)) as client:
        job = await client.enqueue(towline.call("anything"))
        with towline.Client(admin) as observer:
            assert observer.get(job).state == "pending"


def test_a_callers_connection_is_judged_by_its_real_autocommit(admin, server):
    with (
        towline.Client(admin) as client,
        closing(pymysql.connect(host="127.0.0.1", port=server.port, user="root", database="test")) as tx,
    ):
        client.enqueue(towline.call("anything"), tx=tx)
        tx.rollback()
        assert list(client.jobs()) == []
        sql(tx, "SET autocommit = 1")
        with pytest.raises(towline.TransactionError, match="autocommit"):
            client.enqueue(towline.call("anything"), tx=tx)


def test_the_documented_grants_are_enough_to_migrate(admin):
    url = with_options(new_user(admin, f"{DOCUMENTED_GRANTS}, CREATE, ALTER, INDEX"), namespace="t_granted")
    with towline.Client(url) as client:
        client.migrate()
        assert client.enqueue(towline.call("anything")).created


def test_doctor_names_the_unusual_defaults(admin):
    result = CliRunner().invoke(main, ["doctor", "--json", "--url", new_user(admin)], catch_exceptions=False)
    findings = json.loads(result.stdout)["findings"]
    said = " ".join(each["message"] for each in findings if each["check"] == "defaults")
    assert all(name in said for name in ("autocommit", "init_connect", "sql_safe_updates", "SERIALIZABLE"))
    assert result.exit_code == 0


@either_driver
@pytest.mark.parametrize("mode", [None, "DISABLED", "REQUIRED"])
def test_a_first_login_works(admin, use, mode):
    use(with_options(new_user(admin), ssl_mode=mode))


@either_driver
def test_tls_is_used_unless_it_is_turned_off(admin, use):
    url = new_user(admin)
    with closing(connect(admin)) as root:
        sql(root, "SET GLOBAL require_secure_transport = ON")
        try:
            use(url)
            use(with_options(url, ssl_mode="PREFERRED"))
            with pytest.raises(towline.StoreError, match=r"secure|Access denied"):
                use(with_options(url, ssl_mode="DISABLED"))
        finally:
            sql(root, "SET GLOBAL require_secure_transport = OFF")


@either_driver
def test_both_drivers_verify_alike(admin, server, use):
    url, certificate = new_user(admin), server.settings["ssl_cert"]
    by_name = url.replace("@127.0.0.1", "@localhost")  # The certificate has only the address.
    use(with_options(url, ssl_ca=certificate))
    use(with_options(by_name, ssl_ca=certificate, ssl_mode="VERIFY_CA"))
    for refused in (with_options(by_name, ssl_ca=certificate), with_options(url, ssl_mode="VERIFY_CA")):
        with pytest.raises(towline.StoreError, match="certificate verify failed"):
            use(refused)
    with pytest.raises(towline.ConfigError, match="REQUIRED or stricter"):
        use(with_options(url, ssl_ca=certificate, ssl_mode="PREFERRED"))


@either_driver
def test_a_server_without_tls_is_refused_before_the_login(url, use):
    parts = urlsplit(url)
    with closing(connect(url)) as connection:
        if connection.server_capabilities & pymysql.constants.CLIENT.SSL:
            pytest.skip("this server has TLS")
    stranger = parts._replace(netloc=f"nobody:secret@{parts.netloc.rpartition('@')[2]}").geturl()
    with pytest.raises(towline.StoreError, match="SSL is required"):  # A login would have been "Access denied".
        use(with_options(stranger, ssl_mode="VERIFY_IDENTITY"))
