"""The release's demo, example applications and documented examples run on today's code."""

import os
import shutil

import pytest

from tests.docs.test_examples import blocks, run_examples
from tests.support import servers
from tests.support.processes import ROOT, Process
from tests.support.waiting import until

# The examples on these pages take their store from TOWLINE_URL and assume nothing about it.
ON_ANY_STORE = ["README.md", "docs/chains.md", "docs/flow.md"]
if os.environ.get("TOWLINE_TEST_MATRIX") == "full":
    _MORE = "catalog celery cli client events guarantee metrics middleware observability processes tasks testing"
    ON_ANY_STORE += [f"docs/{name}.md" for name in [*_MORE.split(), "keys", "schedules", "waiting", "web", "workers"]]


def examples(page):
    return [(block.language, block.title, block.marker, block.code) for block in blocks(page)] if page.exists() else []


@pytest.mark.stores("sqlite", "redis")
def test_documented_examples_that_have_changed_since(release, store, tmp_path):
    """tests/docs runs those that are the same today."""
    pages = [release / "README.md", *sorted(release.glob("docs/**/*.md"))]
    assert len(pages) > 20
    for page in pages:
        name = page.relative_to(release)
        if (page.name == "redis.md") == (store == "redis") and examples(page) != examples(ROOT / name):
            directory = tmp_path / name
            directory.mkdir(parents=True)
            if store == "redis":
                with servers.Redis() as server:  # its own, since the example's keys are in no namespace
                    run_examples(page, directory, server.url)
            else:
                run_examples(page, directory)


@pytest.mark.long
@pytest.mark.stores("postgres", "mariadb", "mysql", "redis")
@pytest.mark.parametrize("name", ON_ANY_STORE)
def test_documented_examples_on_a_server(release, name, client, url, tmp_path):
    run_examples(release / name, tmp_path, url)


def test_the_demo(release):
    with Process(release / "examples/demo/run.py") as demo:
        assert demo.wait(170) == 0
    assert "indexed exactly once" in " ".join(demo.output.split())


@pytest.mark.long
def test_the_demos_shop(release, client, url):
    """`scripts/demo --dashboard` runs these tasks on SQLite."""
    script = "import shop, towline; towline.Client().enqueue_many([shop.order(n) for n in range(1000, 1005)])"
    with Process("-c", script, url=url, cwd=release / "examples/demo") as producer:
        assert producer.wait() == 0
    orders = list(client.jobs())
    with Process("-m", "towline", "worker", "shop", url=url, cwd=release / "examples/demo"):
        until(lambda: any(client.get(job).state == "completed" for job in orders), 90)


def test_the_example_shop(release, tmp_path):
    for part in ("examples/shop", "tests/examples", "tests/support"):
        shutil.copytree(release / part, tmp_path / part)
    options = ["-q", "-o", "asyncio_mode=auto", "--import-mode=importlib"]
    with Process("-m", "pytest", *options, "tests/examples", cwd=tmp_path, env={"PYTHONPATH": tmp_path}) as tests:
        assert tests.wait(170) == 0


def test_the_example_gallery(release, tmp_path):
    gallery = shutil.copytree(release / "examples/gallery", tmp_path / "gallery")
    with Process("manage.py", "test", cwd=gallery, env={"DJANGO_SETTINGS_MODULE": "config.settings"}) as tests:
        assert tests.wait(170) == 0
    assert "Ran 0 tests" not in tests.output
