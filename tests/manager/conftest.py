import pytest

from tests.manager.gates import Gates


@pytest.fixture
def gates(tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    return Gates(tmp_path)
