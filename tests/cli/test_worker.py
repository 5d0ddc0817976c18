"""The flags of `towline worker` that scripts and debugging need."""

import pytest

import towline
from tests.cli.app import add, fail, flaky
from tests.manager.gates import JOBS
from tests.manager.jobs import pid

pytestmark = pytest.mark.stores("sqlite")

APP = "tests.cli.app"


@pytest.mark.parametrize("flags", [[], ["--processes", "1"]], ids=["alone", "managed"])
def test_a_burst_can_fail_if_a_job_died(client, start_worker, flags):
    client.enqueue_many([add.bind(1), flaky.bind()])
    dead = client.enqueue(fail.bind())
    worker = start_worker(APP, "--burst", "--fail-on-dead", *flags)
    assert worker.wait() == 1
    assert f"Error: 1 job died ({dead.id}); `towline show ID` says why" in worker.output

    client.enqueue(add.bind(1))
    assert start_worker(APP, "--burst", "--fail-on-dead", *flags).wait() == 0  # that one died in an earlier burst


def test_a_job_that_dies_with_its_worker_counts_too(client, start_worker, tmp_path):
    source = "import os, towline\ntasks = towline.Registry(retry=towline.Retry(max_crashes=1))\n"
    (tmp_path / "shop.py").write_text(f"{source}@tasks.task\ndef leave(): os._exit(3)")
    client.enqueue(towline.call("leave"))
    worker = start_worker("shop", "--burst", "--fail-on-dead", "--processes", "1", cwd=tmp_path)
    assert worker.wait() == 1 and "1 job died" in worker.output


def test_no_manager_outranks_the_settings(client, start_worker, tmp_path):
    (tmp_path / "towline.toml").write_text("[manager]\nprocesses = 2\nmax_jobs = 1\n")
    refs = client.enqueue_many([pid.bind(), pid.bind()])
    client.enqueue(towline.call("pid", {"seconds": "no"}))  # without the flag, a death is no failure of the burst
    worker = start_worker(JOBS, "--burst", "--no-manager", cwd=tmp_path, env={"GATES": tmp_path})
    assert worker.wait() == 0
    assert [client.get(ref).output for ref in refs] == [worker.pid] * 2


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--fail-on-dead"], "add --burst"),
        (["--no-manager", "--reload"], "--reload needs a manager"),
        (["--no-manager", "--max-jobs", "5"], "--max-jobs needs a manager"),
    ],
)
def test_flags_that_contradict(bare, flags, expected):
    assert expected in bare("worker", APP, *flags, status=2).stderr
