import json
from datetime import timedelta
from pathlib import Path

import pytest

import towline
from tests.cli.app import tasks


def test_options_and_keys(cli, box):
    flags = ["--delay", "2m", "--queue", "slow", "--priority", "-3", "--key", "k"]
    job = box.client.get(int(cli("enqueue", "add", '{"a": 1}', *flags).stdout))
    assert (job.args, job.queue, job.priority) == ({"a": 1}, "slow", -3)
    assert job.run_at == box.now + timedelta(minutes=2)
    assert cli.json("enqueue", "add", "--key", "k") == {"id": job.id, "created": False}


def test_an_expiry_is_a_duration_or_a_time(cli, box):
    for expires in ("1m", "2020-01-01T00:00Z", "1h"):
        cli("enqueue", "add", '{"a": 1}', "--expires", expires)
    cli("enqueue", "--file", "-", input='{"task": "add", "args": {"a": 1}, "expires": "1m"}')
    box.advance(60)
    box.drain()
    assert [job.state for job in box.enqueued()] == ["cancelled", "cancelled", "completed", "cancelled"]
    assert "above zero" in cli("enqueue", "add", "--expires", "0", status=2).stderr


@pytest.mark.parametrize("args", ["{a: 1}", "[1]", '{"a": NaN}', '{"a": 1, "a": 2}', "[" * 100_000])
def test_bad_arguments(cli, box, args):
    cli.error("enqueue", "add", args)
    assert box.enqueued() == []


RECORDS = [{"a": 1}, {"a": "é\u2028"}]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\r\n\r\n" for record in RECORDS)


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.encode("utf-16-le"),
        LINES.encode("utf-32"),
        json.dumps(RECORDS, indent=2).encode(),
        json.dumps(RECORDS).replace("}]", "},\n]").encode(),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    ],
)
def test_files_and_standard_input(cli, box, data):
    Path("jobs.json").write_bytes(data)
    ids = cli("enqueue", "add", "--file", "jobs.json").stdout + cli("enqueue", "add", "--file", "-", input=data).stdout
    assert [box.client.get(int(number)).args for number in ids.split()] == RECORDS * 2


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{"a": 1}\n\n{"a": \n{"a": 3}\n', "line 3: not valid JSON"),
        (b'{"a": 1}\n7\n', "line 2: each record must be a JSON object"),
        (b'{"a": 1}\n{"a": 1e999}\n', "line 2"),
        (b'{"a": 1}\n{"a": "\xe9"}\n', "line 2: this is not UTF-8"),
        (b'{"a": 1}\n{"a": "' + b"x" * 2**20 + b'"}', "line 2"),
        (b'[{"a": 1},\n null]', "item 2: each record must be"),
        (b'[{"a": 1},', "never closed"),
        (b'[{"a": 1}]\n[{"a": 2}]', "line 2: something follows"),
    ],
    ids=range(8),
)
def test_a_bad_record_is_named_and_nothing_is_enqueued(cli, box, data, words):
    line = cli.error("enqueue", "add", "--file", "-", input=data)
    assert words in line and line.endswith("Nothing was enqueued.")
    assert box.enqueued() == []


def test_records_may_name_their_own_task(cli, box):
    lines = '{"task": "add", "args": {"a": 1}, "queue": "own"}\n{"task": "echo", "run_at": "2099-01-01T00:00Z"}'
    cli("enqueue", "--file", "-", "--queue", "shared", "--delay", 5, input=lines)
    first, second = box.enqueued()
    assert (first.task, first.queue, first.run_at) == ("add", "own", box.now + timedelta(seconds=5))
    assert (second.task, second.queue, second.run_at.year) == ("echo", "shared", 2099)
    assert "Did you mean 'queue'?" in cli.error("enqueue", "--file", "-", input='{"task": "add", "qeue": "x"}')


def test_one_key_for_a_whole_file_is_refused(cli):
    cli("enqueue", "add", "--file", "-", "--key", "k", input="{}\n{}", status=2)


def test_waiting(bare, client, url):
    with towline.Worker(client, tasks):
        assert bare("enqueue", "add", '{"a": 41}', "--wait", "--url", url).stdout.split()[1:] == ["42"]
        assert bare.json("enqueue", "add", '{"a": 1}', "--wait", "--url", url)["output"] == 2
        assert "ValueError: no" in bare.error("enqueue", "fail", "--wait", "--url", url)
        bare("enqueue", "unknown", "--wait", "--timeout", "10ms", "--url", url, status=3)


def test_a_priority_as_a_spreadsheet_writes_it(cli, box):
    cli("enqueue", "--file", "-", input='{"task": "a", "priority": 2.0}\n{"task": "a", "priority": "-3"}')
    assert [job.priority for job in box.enqueued()] == [2, -3]
    assert "whole number" in cli.error("enqueue", "--file", "-", input='{"task": "a", "priority": 2.5}')
