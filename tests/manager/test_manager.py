"""`towline worker`, alone and as a manager."""

import json
import os
import signal
import socket

import pytest

import towline
from tests.manager import jobs
from tests.manager.gates import JOBS, Port, alive
from tests.support import processes
from tests.support.waiting import until
from towline import catalog

one_store = pytest.mark.stores("sqlite")


@one_store
def test_the_catalog_takes_the_fleet_up_to_eight_and_back_to_two(client, url, start_worker):
    manager = start_worker("towline.catalog", "--processes", "auto", "--concurrency", "1", "--scale-down-after", "2")
    until(lambda: len(client.workers()) == 2)
    # These hold the depth up for as long as a slow machine takes to start the processes.
    ballast = client.enqueue_many([catalog.KINDS["slow"].call(scale=100)] * 8)
    until(lambda: len(client.workers()) == client.stats()["running"] == 8, 90)
    with processes.Process(
        "-m", "towline", "load", "--jobs=120", "--rate=0", "--scale=0.02", "--json", url=url
    ) as load:
        until(lambda: client.stats()["pending"] >= 100)
        client.cancel(ballast)
        assert load.wait(90) == 0
        report = json.loads(load.output.splitlines()[-1])
    assert sum(kind["as_expected"] for kind in report["kinds"].values()) == 120
    until(lambda: len(client.workers()) == 2, 60)
    for job in client.jobs():
        kind = catalog.KINDS.get(job.origin.removeprefix("catalog."))
        starts = sum(event.name == "job.started" for event in client.history(job))
        assert starts == (kind.attempts * kind.steps if kind else 1), job
    manager.terminate()
    assert manager.wait() == 0


@one_store
def test_a_burst_recycles_its_workers_and_ends(client, gates, start_worker):
    refs = client.enqueue_many([jobs.pid.bind()] * 7)
    manager = start_worker(JOBS, "--burst", "--max-jobs", "3", "--concurrency", "1", "--id", "w")
    assert manager.wait() == 0
    done = [client.get(ref) for ref in refs]
    pids = [job.output for job in done]
    assert sorted(map(pids.count, set(pids))) == [1, 3, 3]
    assert {job.attempt for job in done} == {1}
    assert done[0].worker == "w-1"


@one_store
def test_a_worker_that_grows_is_replaced_without_interrupting_its_jobs(client, gates, start_worker):
    start_worker(JOBS, "--max-memory", "150MB", "--shutdown-timeout", "0")
    held = client.enqueue(jobs.held.bind("a"))
    (first,) = gates.pids("a.started")
    assert client.wait(client.enqueue(jobs.grow.bind(200)), timeout=30) == first
    until(lambda: client.wait(client.enqueue(jobs.pid.bind(0.05)), timeout=30) != first)
    gates.open("a")
    assert client.wait(held, timeout=30) == first
    until(lambda: not alive(first))


@one_store
def test_one_signal_drains_and_a_second_hands_the_jobs_back(client, gates, start_worker):
    manager = start_worker(JOBS, "--processes", "1", "--shutdown-timeout", "1h")
    quick, stuck = client.enqueue_many([jobs.held_apart.bind("a"), jobs.held.bind("b")])
    family = gates.pids("a.started") + gates.pids("b.started")
    manager.terminate()
    manager.wait_for_log("stopping: waiting for 2")
    for pid in family:  # as a service manager may
        os.kill(pid, signal.SIGTERM)
    gates.open("a")
    client.wait(quick, timeout=30)
    assert client.get(stuck).state == "running"
    manager.terminate()
    assert manager.wait() == 0
    assert [event.name for event in client.history(stuck)][-1] == "job.released"
    assert not any(map(alive, family))


@one_store
def test_a_stop_keeps_to_the_shutdown_timeout(client, gates, start_worker):
    manager = start_worker(JOBS, "--processes", "1", "--shutdown-timeout", "100ms")
    stuck = client.enqueue(jobs.held_apart.bind("a"))
    gates.pids("a.started")
    manager.terminate()
    assert manager.wait() == 0
    assert [event.name for event in client.history(stuck)][-1] == "job.released"


@one_store
def test_a_manager_whose_workers_cannot_start_says_why_and_fails(start_worker):
    manager = start_worker("no.such.module", "--processes", "2")
    assert manager.wait() == 1
    assert manager.output.count("there is no module no.such.module") == 1


@one_store
@pytest.mark.parametrize("cause", ["edit", "SIGHUP"])
def test_workers_go_on_until_the_new_code_can_start(client, start_worker, tmp_path, cause):
    if cause == "SIGHUP" and not hasattr(signal, "SIGHUP"):
        pytest.skip("there is no SIGHUP here")

    def write(body):
        (tmp_path / "shop.py").write_text(f"import towline\ntasks = towline.Registry()\n@tasks.task\ndef v(): {body}\n")

    def deploy(body):
        write(body)
        if cause == "SIGHUP":
            os.kill(manager.pid, signal.SIGHUP)

    def version():
        return client.wait(client.enqueue(towline.call("v", {})), timeout=30)

    def pids():
        return {worker.pid for worker in client.workers()}

    write("return 1")
    flags = ["--processes", "2", "--health-port", "0", *(["--reload"] if cause == "edit" else [])]
    manager = start_worker("shop", *flags, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": 1})
    until(lambda: len(Port(manager).workers("serving")) == 2, 60)  # the store lists them before that
    old = pids()
    assert version() == 1

    deploy("return (")
    manager.wait_for_log("SyntaxError")
    assert version() == 1
    assert pids() == old

    deploy("return 22")
    until(lambda: len(pids() - old) == 2 and not any(map(alive, old)), 90)
    assert version() == 22


@one_store
def test_flags_override_a_named_worker_only_where_given(client, start_worker):
    start_worker("tests.manager.jobs:configured", "--concurrency", "5", "--lease", "9")
    (info,) = until(client.workers)
    assert (info.id, info.concurrency, info.queues) == ("mine", 5, ("default",))


@one_store
def test_json_logs_name_the_job(client, gates, start_worker):
    job = client.enqueue(jobs.facts.bind())
    worker = start_worker(JOBS, "--burst", "--processes", "1", "--log-format", "json")
    assert worker.wait() == 0
    lines = [json.loads(line) for line in worker.output.splitlines()]
    (line,) = [each for each in lines if each["logger"] == "shop"]
    assert line.items() >= {"message": "hello from a child", "job_id": job.id, "task": "facts", "order": 7}.items()


@one_store
@pytest.mark.parametrize("managed", [[], ["--processes", "1"]], ids=["alone", "managed"])
def test_health_fails_while_the_loop_is_stuck(client, gates, start_worker, managed):
    port = Port(start_worker(JOBS, "--health-port", "0", "--heartbeat-interval", "0.2", *managed))
    until(lambda: port.status == 200)
    client.enqueue(jobs.block_the_loop.bind("a"))
    until(lambda: port.status == 503)
    gates.open("a")
    until(lambda: port.status == 200)
    assert port.get("/other")[0] == 404


@pytest.mark.stores("postgres")
def test_health_fails_while_the_store_is_unreachable(client, gates, proxy, start_worker):
    port = Port(start_worker(JOBS, "--health-port=0", "--heartbeat-interval=0.2", "--processes=1..2", url=proxy.url))
    until(lambda: port.status == 200)
    proxy.refuse()
    until(lambda: port.status == 503)
    assert "store" in json.loads(port.get("/health")[1])["reason"]
    proxy.resume()
    until(lambda: port.status == 200)


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("managed", [[], ["--processes", "1"]], ids=["alone", "managed"])
def test_a_worker_that_starts_during_an_outage_waits_for_the_store(client, gates, proxy, start_worker, managed):
    job = client.enqueue(jobs.pid.bind())
    proxy.refuse()
    assert start_worker(JOBS, "--burst", *managed, url=proxy.url).wait() == 1
    patient, stopped = (start_worker(JOBS, "--health-port=0", *managed, url=proxy.url) for _ in range(2))
    for port in (Port(stopped), Port(patient)):
        until(lambda port=port: "waiting for the store" in json.loads(port.get("/health")[1])["reason"])
        assert port.status == 503
    stopped.terminate()
    assert stopped.wait() == 0
    proxy.resume()
    until(lambda: port.status == 200)
    client.wait(job, timeout=30)


@pytest.mark.stores("postgres")
def test_a_missing_schema_ends_a_manager_at_once(gates, start_worker):
    manager = start_worker(JOBS, "--processes", "1")
    assert manager.wait() == 1
    assert "run `towline migrate`" in manager.output


@one_store
def test_a_health_port_that_is_taken_is_a_clear_error(gates, start_worker):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = start_worker(JOBS, "--health-port", taken.getsockname()[1])
        assert worker.wait() == 1
    assert "the health port cannot listen" in worker.output


@one_store
def test_metrics_are_summed_over_workers_and_outlive_them(client, gates, start_worker):
    def completed():
        return port.metric("towline_job_events_total", event="completed", task="held", queue="default")

    port = Port(start_worker(JOBS, "--health-port", "0", "--processes", "2", "--concurrency", "1"))
    client.enqueue_many([jobs.held.bind("a")] * 2)
    victim, _ = gates.pids("a.started", 2)
    until(lambda: port.metric("towline_worker_busy_slots") == 2)
    gates.open("a")
    until(lambda: completed() == 2)
    os.kill(victim, signal.SIGKILL)
    until(lambda: victim not in [each["pid"] for each in port.workers()])
    assert completed() == port.metric("towline_job_duration_seconds_count") == 2
    until(lambda: port.metric("towline_worker_events_total", event="started") == 3)
    assert port.metric("towline_worker_slots") == 2


@one_store
def test_the_fleet_grows_for_jobs_with_flow_control_that_were_enqueued_by_name(client, start_worker, tmp_path):
    (tmp_path / "shop.py").write_text(
        "import towline\ntasks = towline.Registry()\n@tasks.task(fair_by='tenant')\n"
        "def export(ctx: towline.Context, tenant: int): ctx.signal.wait(600)\n"
    )
    client.enqueue(towline.call("export", {"tenant": 0}))
    flags = ["--processes=1..2", "--concurrency=1", "--scale-interval=0.1", "--shutdown-timeout=0"]
    start_worker("shop", *flags, cwd=tmp_path)
    until(lambda: client.stats()["running"] == 1)
    client.enqueue_many(towline.call("export", {"tenant": n}) for n in range(1, 5))
    until(lambda: client.stats()["running"] == 2)


DICT_CONFIG = "logging.config.dictConfig({'version': 1})"
BASIC_CONFIG = "logging.basicConfig(force=True)"


@one_store
@pytest.mark.parametrize(
    ("on_import", "in_job", "flags"),
    [
        (DICT_CONFIG, "", []),
        (DICT_CONFIG, "", ["--log-format=json", "--processes=1"]),
        ("", DICT_CONFIG, []),
        ("", BASIC_CONFIG, ["--log-format=json"]),
    ],
)
def test_failures_are_logged_whatever_the_application_does_to_logging(
    client, start_worker, tmp_path, on_import, in_job, flags
):
    (tmp_path / "shop.py").write_text(
        f"import logging.config, towline\n{on_import}\ntasks = towline.Registry()\n"
        f"@tasks.task\ndef fail():\n    {in_job}\n    raise towline.Fatal('out of paper')\n"
    )
    client.enqueue(towline.call("fail"))
    worker = start_worker("shop", "--burst", *flags, cwd=tmp_path)
    assert worker.wait() == 0
    assert "dead on attempt 1: Fatal: out of paper" in worker.output
