import pytest

from tests.conftest import STORES
from tests.support import sampling
from tests.support.processes import ROOT


@pytest.fixture(autouse=True)
def default_run(monkeypatch):
    monkeypatch.setattr(sampling, "FULL", False)


def samples(path, stores=STORES, *, long=False, particular=False):
    """Each choice of stores that some test in that file gets."""
    tests = (f"tests/{path}::test_{n}" for n in range(100))
    return {" ".join(sampling.sample_stores(test, stores, long=long, particular=particular)) for test in tests}


def test_the_conformance_suite_runs_on_every_family():
    assert samples("conformance/test_flow.py") == {"sqlite postgres mariadb redis", "sqlite postgres mysql redis"}
    assert samples("conformance/test_flow.py", long=True) == {"sqlite postgres mariadb redis"}


def test_mysql_runs_where_it_may_differ_from_mariadb():
    assert samples("conformance/test_store.py") == {" ".join(STORES)}
    assert samples("conformance/test_flow.py", ["mariadb", "mysql"], particular=True) == {"mariadb mysql"}


def test_servers_take_turns_above_the_stores_unless_a_test_tells_them_apart():
    assert samples("web/test_api.py") == {f"sqlite {server}" for server in STORES[1:]}
    assert samples("web/test_api.py", particular=True) == samples("conformance/test_flow.py")


def test_a_full_run_leaves_nothing_out(monkeypatch):
    monkeypatch.setattr(sampling, "FULL", True)
    assert samples("web/test_api.py", long=True) == {" ".join(STORES)}


def test_every_listed_path_exists():
    assert [path for path in sampling.ON_BOTH_MYSQLS + sampling.ON_TWO_STORES if not (ROOT / path).exists()] == []
