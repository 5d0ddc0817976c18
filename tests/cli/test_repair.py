"""`skip`, `retry --new-args`, `backfill` and `wait`, and ids from standard input."""

import re

import pytest

from tests.cli.app import add, echo, fail, kill


def test_skip(cli, box):
    first, second = kill(box, 2)
    waiting = box.client.enqueue(add.bind(1).after(first, second))
    assert "Did not skip job 3, which is blocked" in cli("skip", waiting.id, status=1).stderr
    assert f"Start with `towline show {waiting.id}`." in cli("doctor").stdout
    assert cli("skip", first).stdout == "Skipped 1 job.\n"
    assert ["It was skipped" in cli.json("show", job)["why"] for job in (first, second)] == [True, False]
    for listing in cli("jobs").stdout, cli("show", waiting.id).stdout:
        assert re.findall(r"(\d+) +dead \(skipped\)", listing) == [str(first)]
    assert cli.json("retry", "-", "--dry-run", input=cli("jobs", "--state", "dead").stdout)["ids"] == [first, second]
    assert cli("retry", waiting.id, status=1).stderr.startswith(
        "Did not retry job 3, which is blocked; `towline show 3` names the jobs that it waits for."
    )
    assert cli.json("skip", "--task", "fail", "--dry-run")["changed"] == 0
    assert box.client.get(waiting).state == "blocked"
    assert cli("skip", "--task", "fail").stdout == "Skipped 1 job. 1 had been skipped already.\n"
    assert box.client.get(waiting).state == "pending"


def test_retry_with_new_arguments(cli, box):
    job, other = kill(box, 2)
    assert "one job" in cli("retry", job, other, "--new-args", "{}", status=2).stderr
    assert "one job" in cli("retry", "--all", "--new-args", "{}", status=2).stderr
    assert "--new-args" in cli("retry", job, "--args", '{"message": "x"}', status=2).stderr
    assert "JSON object" in cli.error("retry", job, "--new-args", "[1]")
    cli("retry", job, "--new-args", '{"message": "first"}')
    box.drain(raise_errors=False)
    cli("retry", job, "--new-args", '{"message": "second"}')
    assert box.client.get(job).args == {"message": "second"}
    assert "its arguments were" in (shown := cli("show", job).stdout) and '"first"' in shown
    assert cli.json("show", job)["history"][-1]["old_args"] == {"message": "first"}


def test_backfill_and_wait(cli, box):
    cli("schedule", "set", "nightly", "echo", '{"value": 1}', "--cron", "@daily", "--tz", "Asia/Tokyo")
    made = cli("backfill", "nightly", "2020-03-01", "2020-03-03", "--priority", "-5")
    assert (made.stdout, made.stderr) == ("1\n2\n", "2 ticks, 2 new jobs.\n")
    assert box.client.get(1).priority == -5
    assert re.findall(r"tick ([^;\n]+)", cli("jobs").stdout) == ["2020-03-02 00:00:00 JST", "2020-03-01 00:00:00 JST"]
    assert re.search(r"Tick +2020-03-02 00:00:00 JST", cli("show", 2).stdout)
    assert cli.json("show", 2)["why"] == "It waits its turn in a backfill, behind job 1 (echo, pending)."
    assert cli.json("backfill", "nightly", "2020-03-01T15:00Z", "2020-03-02T15:00:01Z") == [
        {"id": 2, "created": False},
        {"id": 3, "created": True},
    ]
    assert "must be a date" in cli("backfill", "nightly", "2020-03-01T00:00", "2020-03-03", status=2).stderr
    assert "has not finished" in cli("wait", "-", "--timeout", "0", input=made.stdout, status=1).stderr
    box.drain()
    assert cli("wait", "-", 3, input=made.stdout).stdout == "1\n1\n1\n"


def test_wait_prints_what_completed_and_fails_for_the_rest(cli, box):
    jobs = [ref.id for ref in box.client.enqueue_many([echo.bind("a\nb"), fail.bind(), add.bind(1)])]
    assert "no job 99" in cli.error("wait", jobs[0], 99)  # at once, though the first has not run
    box.drain(raise_errors=False)
    result = cli("wait", *reversed(jobs), status=1)
    assert result.stdout == '2\n"a\\nb"\n'
    assert "job 2 (fail) is dead: ValueError: no" in result.stderr


@pytest.mark.parametrize(
    "text", ["1\n3\n", "\ufeff 1,\r\n\r\n3\t1", "[1, 3]", '{"id": 1}\n{"id": 3}', '"1"\n"3"', '"id",\n1,\n3,']
)
def test_ids_from_standard_input(cli, box, text):
    kill(box, 3)
    assert cli.json("retry", "-", input=text)["ids"] == [1, 3]


def test_a_listing_can_be_piped_in(cli, box):
    box.client.enqueue_many([fail.bind("7 8"), add.bind(7), fail.bind()])
    box.drain(raise_errors=False)
    for flags in [], ["--json"]:
        for state, ids in ("dead", [1, 3]), ("cancelled", []):
            listing = cli("jobs", "--state", state, *flags).stdout
            assert cli.json("delete", "-", "--dry-run", input=listing)["ids"] == ids


def test_an_empty_or_bad_input_chooses_no_job(cli, box):
    kill(box, 2)
    assert cli.json("delete", "-", "--state", "dead", input="")["matched"] == 0
    cli("delete", "-", "--all", input="", status=2)
    assert "line 2: 'x' is not a job's id" in cli.error("delete", "-", input="1\nx\n")
    assert "may be one id or several" in cli.error("delete", "-", input="1,002")
    assert "item 2" in cli.error("delete", "-", input="[1, true]")
    assert len(list(box.client.jobs())) == 2


def test_commands_that_take_one_id_read_it_too(cli, box):
    job = box.client.enqueue(add.bind(1))
    cli("complete", "-", "5", input=f"{job.id}\n")
    assert cli.json("show", "-", input=f"{job.id}\n")["output"] == 5
    assert "standard input has 2" in cli("show", "-", input="1 2", status=2).stderr
