"""Fixtures for every test. One that uses `store`, `url`, `client` or `async_client` runs once on each store.
`tests.support.sampling` leaves some of those runs out, unless `--store` or TOWLINE_TEST_MATRIX=full asks for them.

Servers come from TOWLINE_TEST_POSTGRES, _MARIADB, _MYSQL, _REDIS and _NATS, or are started when first needed. They are
shared, so a test that stops or reconfigures a server starts its own from `tests.support.servers`.
"""

import gc
import inspect
import os
import signal
from contextlib import ExitStack

import pytest

from tests.support import processes, servers
from tests.support.needs import missing
from tests.support.proxy import Proxy
from tests.support.sampling import sample_stores
from tests.support.stores import private_namespace

STORES = ["sqlite", "postgres", "mariadb", "mysql", "redis"]

# "pgbouncer" is PostgreSQL behind a pooler in transaction mode. It runs PostgreSQL's tests, and only when asked for.
_KNOWN_STORES = ["sqlite", "postgres", "mariadb", "mysql", "redis", "pgbouncer"]


def pytest_addoption(parser):
    parser.addoption(
        "--store", action="append", choices=_KNOWN_STORES, help="run per-store tests on this store only (repeatable)"
    )
    parser.addoption("--hostile", action="store_true", help="start the shared servers with awkward default settings")


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*names): run a per-store test on these stores only")
    config.addinivalue_line("markers", "long: MariaDB always stands for MySQL, unless TOWLINE_TEST_MATRIX=full")
    config.addinivalue_line("markers", "not_serializable(*stores): with --hostile, skip it on these stores")
    # Under nohup, each process that a test starts would ignore SIGHUP too. A handler is not inherited.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    # A developer's own settings must not lead a test to their real database.
    for name in list(os.environ):
        if name.startswith("TOWLINE_") and not name.startswith("TOWLINE_TEST_"):
            del os.environ[name]


def pytest_generate_tests(metafunc):
    if "store" not in metafunc.fixturenames:
        return
    test, asked = metafunc.definition, metafunc.config.getoption("store")
    stores, markers = asked or STORES, list(test.iter_markers("stores"))
    for marker in markers:
        if not marker.args or not set(marker.args) <= set(_KNOWN_STORES):
            pytest.fail(f"stores{marker.args} must name some of {_KNOWN_STORES}", pytrace=False)
        stores = [store for store in stores if _kind(store) in marker.args]
    if not asked:
        particular = bool(markers) or "store" in inspect.signature(metafunc.function).parameters
        stores = sample_stores(test.nodeid, stores, long=bool(test.get_closest_marker("long")), particular=particular)
    none = pytest.param("none", marks=pytest.mark.skip(reason="it is for a store that is not in this run"))
    metafunc.parametrize("store", stores or [none], indirect=True)


def pytest_collection_modifyitems(config, items):
    for item in items if config.getoption("hostile") else ():
        if (mark := item.get_closest_marker("not_serializable")) and item.callspec.params["store"] in mark.args:
            item.add_marker(pytest.mark.skip(reason="a SERIALIZABLE transaction locks or fails more: see stores.md"))
    if os.environ.get("TOWLINE_TEST_VERSIONS") == "oldest":
        for item in items:
            on_postgres = hasattr(item, "callspec") and item.callspec.params.get("store") in ("postgres", "pgbouncer")
            if on_postgres and "django" in item.nodeid:
                item.add_marker(pytest.mark.skip(reason="Django needs PostgreSQL 14 or later"))
            if "django6_python" in item.fixturenames or item.name.endswith("-3.15-django]"):
                item.add_marker(pytest.mark.skip(reason="Django 6 needs SQLite 3.37 or later"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Nearly all that is made here stays, and the garbage collector would walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def _kind(store):
    return "postgres" if store == "pgbouncer" else store


def _shared(config, server_class, variable):
    hostile = config.getoption("hostile")
    if not hostile and (url := os.environ.get(variable)):
        try:
            server_class.ping(url)
        except Exception as error:
            missing(f"the server in {variable} does not answer: {error}")
        yield url
    else:
        with server_class(settings={**server_class.lean, **(server_class.hostile if hostile else {})}) as server:
            yield server.url


@pytest.fixture(scope="session")
def postgres_url(pytestconfig):
    yield from _shared(pytestconfig, servers.Postgres, "TOWLINE_TEST_POSTGRES")


@pytest.fixture(scope="session")
def mariadb_url(pytestconfig):
    yield from _shared(pytestconfig, servers.MariaDB, "TOWLINE_TEST_MARIADB")


@pytest.fixture(scope="session")
def mysql_url(pytestconfig):
    yield from _shared(pytestconfig, servers.MySQL, "TOWLINE_TEST_MYSQL")


@pytest.fixture(scope="session")
def redis_url(pytestconfig):
    yield from _shared(pytestconfig, servers.Redis, "TOWLINE_TEST_REDIS")


@pytest.fixture(scope="session")
def nats_url(pytestconfig):
    yield from _shared(pytestconfig, servers.Nats, "TOWLINE_TEST_NATS")


@pytest.fixture
def store(request):
    """The name of the kind of store that this run of the test is on."""
    return _kind(request.param)


@pytest.fixture
def url(request, store, tmp_path):
    """An empty, unmigrated store that is this test's alone."""
    if store == "sqlite":
        yield f"sqlite:///{tmp_path / 'jobs.db'}"
    else:
        with private_namespace(request.getfixturevalue(f"{store}_url")) as url, ExitStack() as stack:
            if request.node.callspec.params["store"] == "pgbouncer":
                # One for each test, so that what it sets in a session cannot reach the next.
                url = stack.enter_context(servers.PgBouncer(url)).url
            yield url


@pytest.fixture
def client(url):
    import towline

    with towline.Client(url) as client:
        client.migrate()
        yield client


@pytest.fixture
async def async_client(url):
    import towline

    async with towline.AsyncClient(url) as client:
        await client.migrate()
        yield client


@pytest.fixture
def proxy(store, url):
    """A `Proxy` in front of `url`."""
    if store == "sqlite":
        pytest.skip("SQLite has no network to break")
    with Proxy(url) as proxy:
        yield proxy


@pytest.fixture
def start_worker(url):
    """`start_worker("tests.some.jobs", "--burst")` runs a worker process on `url`, until the test ends at most."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(processes.worker(*arguments, **{"url": url, **options}))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A lone surrogate in what a test logged would crash xdist, which sends each report as UTF-8."""
    report = yield
    report.sections = [(name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections]
    return report
