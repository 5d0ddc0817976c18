from types import SimpleNamespace

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import towline
from tests.otel import jobs
from tests.support.waiting import until
from towline.otel import Telemetry


@pytest.fixture
def app(request, tmp_path):
    exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    options = getattr(request, "param", {})
    telemetry = Telemetry(tracer_provider=provider, meter_provider=MeterProvider([reader]), **options)

    def spans(kind):
        return [span for span in exporter.get_finished_spans() if span.kind.name == kind]

    def points(name):
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]

    with towline.Client(f"sqlite:///{tmp_path}/jobs.db", listeners=[telemetry], meta=telemetry.meta) as client:
        worker = towline.Worker(client, jobs.tasks, listeners=[telemetry], shutdown_timeout=0)
        yield SimpleNamespace(**locals(), tracer=provider.get_tracer("test"))
    assert telemetry._open == {}


def outcomes(app):
    return sorted(
        (each.attributes["towline.task"], each.attributes["towline.outcome"]) for each in app.spans("CONSUMER")
    )


def test_a_request_leads_to_a_send_and_a_process_span(app):
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with app.tracer.start_as_current_span("request") as request:
        job = app.client.enqueue(jobs.current.bind(), queue="mail")
    context.detach(token)
    app.worker.run(burst=True)

    [send], [process] = app.spans("PRODUCER"), app.spans("CONSUMER")
    assert (send.name, process.name) == ("send mail", "process mail")
    assert send.parent.span_id == request.get_span_context().span_id
    assert process.parent.span_id == process.links[0].context.span_id == send.context.span_id
    assert app.client.wait(job) == (str(process.context.span_id), "acme")
    for span, operation in [(send, "send"), (process, "process")]:
        expected = {
            "messaging.system": "towline",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": "mail",
            "messaging.message.id": str(job.id),
        }
        assert expected.items() <= dict(span.attributes).items()


def test_one_trace_runs_through_steps_blockers_and_new_jobs(app):
    app.client.enqueue(jobs.fan_out.bind())
    app.worker.run(burst=True)
    assert outcomes(app) == [("current", "completed")] * 3 + [("fan_out", "continued")]
    assert len({span.context.trace_id for span in app.exporter.get_finished_spans()}) == 1
    [first] = [span for span in app.spans("CONSUMER") if span.attributes["towline.task"] == "fan_out"]
    assert app.spans("PRODUCER")[1].parent.span_id == first.context.span_id


@pytest.mark.parametrize("app", [{"same_trace": False}], indirect=True)
def test_an_attempt_can_have_a_trace_of_its_own(app):
    app.client.enqueue(jobs.current.bind())
    app.worker.run(burst=True)
    [send], [process] = app.spans("PRODUCER"), app.spans("CONSUMER")
    assert process.parent is None and process.links[0].context.span_id == send.context.span_id


def test_failures_are_recorded_and_counted(app):
    app.client.enqueue_many([jobs.fail.bind(), jobs.overrun.bind(), jobs.put_off.bind()])
    app.client.enqueue(jobs.fail.bind().otherwise(jobs.current.bind()))
    app.worker.run(burst=True)
    assert outcomes(app) == [
        ("current", "completed"),
        *[("fail", outcome) for outcome in ("dead", "failed", "failed", "fell_back")],
        *[("overrun", "dead"), ("overrun", "failed"), ("put_off", "rescheduled")],
    ]
    failed = [span for span in app.spans("CONSUMER") if not span.status.is_ok]
    assert sorted(span.attributes["error.type"] for span in failed) == ["TimeoutError"] * 2 + ["ValueError"] * 4
    assert any("no tea" in span.events[0].attributes["exception.stacktrace"] for span in failed)
    for name, total in [
        ("messaging.client.sent.messages", 4),
        ("messaging.client.consumed.messages", 8),
        ("towline.jobs.dead", 2),
    ]:
        assert sum(point.value for point in app.points(name)) == total
    for name in ("messaging.process.duration", "towline.wait.duration"):
        assert sum(point.count for point in app.points(name)) == 8


def test_an_aborted_attempt_ends_its_span(app):
    cancelled, _ = app.client.enqueue_many([jobs.hang.bind()] * 2)
    with app.worker, towline.Client(app.client._core.url) as elsewhere:
        until(lambda: len(app.telemetry._open) == 2)
        elsewhere.cancel(cancelled)
        until(lambda: app.spans("CONSUMER"))
    assert [span.attributes["towline.reason"] for span in app.spans("CONSUMER")] == ["cancelled", "shutdown"]


async def test_a_child_process_gets_its_span_and_leaves_none_current(app):
    seen = []
    app.client.enqueue_many([jobs.in_child.bind(False), jobs.in_child.bind(True)])
    listeners = [app.telemetry, lambda event: event.name == "job.started" or seen.append(trace.get_current_span())]
    await towline.Worker(app.client, jobs.tasks, concurrency=1, listeners=listeners).serve(burst=True)
    assert outcomes(app) == [("in_child", "completed"), ("in_child", "dead")]
    assert set(seen) == {trace.INVALID_SPAN}


def test_a_job_enqueued_in_a_child_process_stays_in_the_trace(app):
    app.client.enqueue(jobs.enqueue_from_child.bind())
    with towline.Client(f"sqlite:///{app.tmp_path}/jobs.db", meta=jobs.meta) as client:
        towline.Worker(client, jobs.tasks, listeners=[app.telemetry]).run(burst=True)
    [send] = app.spans("PRODUCER")
    assert outcomes(app) == [("current", "completed"), ("enqueue_from_child", "completed")]
    assert [each.parent.span_id for each in app.spans("CONSUMER")] == [send.context.span_id] * 2


def test_large_baggage_and_a_broken_context_harm_no_job(app):
    heavy = context.get_current()
    for name in "abc":
        heavy = baggage.set_baggage(name, "x" * 3000, heavy)
    token = context.attach(heavy)
    app.client.enqueue(jobs.current.bind(), meta={"traceparent": "nonsense"})
    context.detach(token)
    app.worker.run(burst=True)
    assert outcomes(app) == [("current", "completed")]


@pytest.mark.parametrize("task", [jobs.in_thread, jobs.in_process], ids=repr)
def test_one_trace_runs_across_parking_with_a_span_for_each_call_that_is_made(app, task):
    job = app.client.enqueue(task.bind())
    app.worker.run(burst=True)
    assert outcomes(app) == [("current", "completed"), (task.name, "completed"), (task.name, "parked")]
    assert len({span.context.trace_id for span in app.exporter.get_finished_spans()}) == 1
    runs = [span.context.span_id for span in app.spans("CONSUMER") if span.attributes["towline.task"] == task.name]
    calls = app.spans("INTERNAL")
    assert [(span.name, span.attributes["towline.checkpoint"], span.parent.span_id) for span in calls] == [
        ("once", "look", runs[0]),
        ("once", "again", runs[1]),
    ]
    if task is jobs.in_thread:
        assert app.client.wait(job)[0] == str(calls[0].context.span_id)
