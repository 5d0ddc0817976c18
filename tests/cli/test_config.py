import subprocess
import sys
from pathlib import Path

import pytest


def test_each_source_outranks_the_next(bare):
    Path("pyproject.toml").write_text("[tool.towline.worker]\nconcurrency = 1\nlease = 1\nreap = false\n")
    Path("towline.toml").write_text("[store]\nurl = 'sqlite:///a.db'\n[worker]\nconcurrency = 2\nlease = '2m'\n")
    env = {"TOWLINE_CONCURRENCY": "3", "TOWLINE_URL": "sqlite:///b.db"}
    found = bare.json("config", "--url", "sqlite:///c.db", env=env)
    assert found["store"]["url"] == {"value": "sqlite:///c.db", "source": "--url"}
    assert found["worker"]["concurrency"] == {"value": 3, "source": "TOWLINE_CONCURRENCY"}
    assert found["worker"]["lease"] == {"value": 120, "source": "towline.toml"}
    assert found["worker"]["reap"] == {"value": False, "source": "pyproject.toml"}
    assert found["worker"]["reap_interval"] == {"value": 5, "source": "default"}


def test_a_named_file_takes_the_place_of_the_usual_one(bare):
    Path("towline.toml").write_text("[worker]\nconcurrency = 2\n")
    Path("other.toml").write_text("[manager]\nprocesses = 'auto'\nmax-memory = '1.5 GB'\n")
    found = bare.json("config", "--config", "other.toml")
    given = {key: it["value"] for section in found.values() for key, it in section.items() if it["source"] != "default"}
    assert given == {"processes": "2..8", "max_memory": 3 * 2**29}
    assert "cannot read nowhere.toml" in bare.error("config", "--config", "nowhere.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(bare, encoding):
    Path("towline.toml").write_bytes("[worker]\r\nqueues = ['é']\r\n".encode(encoding))
    assert bare.json("config")["worker"]["queues"]["value"] == ["é"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[worker]\nconcurency = 2", "worker.concurency is not a setting. Did you mean 'concurrency'?"),
        ("[wroker]", "wroker is not a section. Did you mean 'worker'?"),
        ("url = 'sqlite:///a.db'", "Put url under [store]."),
        ("[worker]\nprocesses = 2", "Put processes under [manager]."),
        ("[worker]\nconcurrency = true", "worker.concurrency must be a whole number from 1 up, not True"),
        ("[worker]\nlease = 0", "worker.lease must be more than zero"),
        ("[worker]\nlease = nan", "worker.lease must be a number of seconds"),
        ("[worker]\nqueues = []", "worker.queues must be one or more names"),
        ("[worker]\nlog_level = 'info'\nlog-level = 'debug'", "is set twice"),
        ("[manager]\nprocesses = '8..2'", "manager.processes must be"),
        ("[manager]\nmax_memory = 512", "a size such as 512MB"),
        ("[worker]\nlease =\xa030", "a no-break space"),
        ("[[worker]]", "must be a table"),
        ("[worker]\nlease = 30s", "line 2"),
    ],
)
def test_a_mistake_names_its_file_and_key(bare, text, words):
    Path("towline.toml").write_text(text, encoding="utf-8")
    line = bare.error("config")
    assert "towline.toml" in line and words in line


def test_variables(bare):
    assert "TOWLINE_REAP must be true or false" in bare.error("config", env={"TOWLINE_REAP": "maybe"})
    assert "Did you mean 'TOWLINE_QUEUES'?" in bare("config", env={"TOWLINE_QUEUE": "a"}).stderr
    found = bare.json("config", env={"TOWLINE_PORT": "tcp://10.0.0.1:80", "TOWLINE_QUEUES": "a, b"})
    assert found["server"]["port"]["source"] == "default"
    assert found["worker"]["queues"]["value"] == ["a", "b"]


@pytest.mark.parametrize(
    "env",
    [
        {"TOWLINE_URL": "postgresql://me:hunter2@db/shop"},
        {"TOWLINE_URL": "postgresql://db/shop?password=hunter2"},
        {"TOWLINE_NOTIFY": "redis://:hunter2@cache"},
        {"TOWLINE_NOTIFY": "nats://hunter2@bus"},
        {"TOWLINE_TOKEN": "hunter2"},
    ],
)
def test_secrets_are_masked(bare, env):
    for flags in ([], ["--json"]):
        printed = bare("config", *flags, env=env).output
        assert "***" in printed and "hunter2" not in printed


def test_a_malformed_url_is_not_quoted(bare):
    assert "hunter2" not in bare.error("config", "--url", "postgresql://me:hunter2/x@db/shop")
    assert "hunter2" not in bare.error("config", env={"TOWLINE_NOTIFY": "redis://me:hunter2/x@cache"})


def test_every_setting_is_documented(bare):
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert [key for section in bare.json("config").values() for key in section if f"| `{key}` |" not in page] == []


def test_a_queue_name_that_reads_as_a_pattern_or_a_list_is_warned_about():
    def warnings(*arguments):
        command = [sys.executable, "-m", "towline", *arguments, "--url", "sqlite:///jobs.db"]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        return [line.partition(" is taken as the exact name")[0] for line in lines]

    assert warnings("enqueue", "add", "--queue", "a,b") == ["Warning: 'a,b'"]
    Path("towline.toml").write_text("[worker]\nqueues = ['*', 'a,b']")
    assert warnings("config") == ["Warning: '*'", "Warning: 'a,b'"]
