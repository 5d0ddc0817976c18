"""The tests on one store share a worker, since starting its child processes is most of what they would cost."""

from contextlib import ExitStack

import pytest

from tests.celery import shop
from tests.support import processes
from tests.support.stores import private_namespace
from towline.celery import Celery

TARGETS = ("tests.celery.shop:app", "tests.celery.shop:natives")


@pytest.fixture(scope="module")
def _workers():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def use_store(monkeypatch):
    """Points the application in this process at a URL, until the test ends."""

    def use(url):
        monkeypatch.setenv("TOWLINE_URL", url)
        shop.app.client.close()
        shop.app.client.migrate()
        return shop.app

    yield use
    shop.app.client.close()


@pytest.fixture
def app(request, store, _workers, use_store, tmp_path_factory):
    """The application, on a store where a worker with two child processes is running it."""
    stack, urls = _workers
    if is_new := store not in urls:
        if store == "sqlite":
            urls[store] = f"sqlite:///{tmp_path_factory.mktemp('celery') / 'jobs.db'}"
        else:
            urls[store] = stack.enter_context(private_namespace(request.getfixturevalue(f"{store}_url")))
    use_store(urls[store])
    if is_new:
        stack.enter_context(processes.worker(*TARGETS, "--concurrency", 2, "--log-level", "warning", url=urls[store]))
    return shop.app


@pytest.fixture
def new_app(url):
    """Makes an application of its own on an empty store. Its tasks run in threads."""
    with ExitStack() as stack:

        def make(**settings):
            app = stack.enter_context(Celery("own", set_as_current=False))
            app.conf.update(towline_url=url, worker_pool="threads", **settings)
            app.client.migrate()
            return app

        yield make


@pytest.fixture
def job_of():
    def find(result):
        [job] = result.app.client.jobs(key=result.id)
        return job

    return find
