"""OpenTelemetry traces and metrics, by its conventions for messaging. It needs `towline[otel]`."""

from __future__ import annotations

import threading
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final

from towline._common.stored import read_meta
from towline._db.extras import require
from towline._jobs.events import Event
from towline._worker import logs
from towline._worker.durable.once import around_once

if not TYPE_CHECKING:
    require("opentelemetry.trace", "otel")

from opentelemetry import context, metrics, propagate, trace

__all__ = ["Telemetry"]

#: The events that end an attempt.
_ENDINGS: Final = {
    *("job.completed", "job.continued", "job.fell_back", "job.failed", "job.dead", "job.reaped", "job.cancelled"),
    *("job.rescheduled", "job.parked", "job.released", "job.aborted"),
}
_SECONDS: Final = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
#: A request's baggage is the caller's to choose, and must not make a job's `meta` too large to store.
_LONGEST_HEADER: Final = 2048

#: The span of the enqueue in progress, with the `Telemetry` that started it.
_sending: ContextVar[tuple[Telemetry, trace.Span] | None] = ContextVar("towline_sending", default=None)
#: Whether this process has the span of the current attempt.
_tracing: ContextVar[bool] = ContextVar("towline_tracing", default=False)


class Telemetry:
    """A listener for clients and workers. Give clients its `meta` too, which carries the trace to the job.

    An attempt's span is a child of the span that sent its job, and links to it. With `same_trace=False` it starts a
    trace of its own, and only links. The providers default to the global ones.
    """

    def __init__(
        self,
        *,
        same_trace: bool = True,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._same_trace = same_trace
        self._tracer = trace.get_tracer("towline", tracer_provider=tracer_provider)
        meter = metrics.get_meter("towline", meter_provider=meter_provider)
        self._sent = meter.create_counter("messaging.client.sent.messages", "{message}", "Jobs enqueued")
        self._consumed = meter.create_counter("messaging.client.consumed.messages", "{message}", "Attempts started")
        self._dead = meter.create_counter("towline.jobs.dead", "{job}", "Jobs that died")
        self._ran, self._waited = (
            meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS)
            for name, description in (
                ("messaging.process.duration", "How long attempts ran"),
                ("towline.wait.duration", "How long jobs were due before they started"),
            )
        )
        #: Open spans by worker, job and step. A retry can start before the last attempt's end is reported.
        self._open: dict[tuple[Any, ...], list[trace.Span]] = {}
        self._lock = threading.Lock()

    def meta(self) -> dict[str, str]:
        """Start the span of an enqueue, and return its context. The span ends when the job has been stored."""
        carrier: dict[str, str] = {}
        if (claim := logs.current.get()) and not _tracing.get():
            # This is a handler in a child process. The worker gets its events, so a span begun here would never end.
            has_own = trace.get_current_span().get_span_context().is_valid
            propagate.inject(carrier, None if has_own else propagate.extract(read_meta(claim.meta)))
        else:
            span = self._tracer.start_span("send", kind=trace.SpanKind.PRODUCER, attributes=_operation("send"))
            _sending.set((self, span))
            propagate.inject(carrier, trace.set_span_in_context(span))
        return {name: value for name, value in carrier.items() if len(value) <= _LONGEST_HEADER}

    def __call__(self, event: Event) -> None:
        """Start or end the span that this event belongs to, and count it."""
        if event.name in ("job.enqueued", "job.replaced"):
            self._stored(event)
        elif event.name == "job.started":
            self._started(event)
        elif event.name == "job.checkpointed" and not _tracing.get():
            self._checkpointed_in_child(event)
        elif event.name in _ENDINGS:
            self._ended(event)
        elif event.name == "worker.stopped":
            with self._lock:
                left = [span for key in list(self._open) if key[0] == event.worker for span in self._open.pop(key)]
            for span in left:
                span.set_status(trace.StatusCode.ERROR, "the worker stopped before it could store the outcome")
                span.end()

    def _stored(self, event: Event) -> None:
        labels = _labels("send", event)
        self._sent.add(1, labels)
        owner, span = _sending.get() or (None, None)
        if span and owner is self:
            _sending.set(None)
            span.update_name(f"send {event.queue}")
            span.set_attributes({**labels, "messaging.message.id": str(event.job_id)})
            span.end()

    def _started(self, event: Event) -> None:
        carried = propagate.extract(event.meta, context.Context())
        sender = trace.get_current_span(carried).get_span_context()
        labels = _labels("process", event)
        span = self._tracer.start_span(
            f"process {event.queue}",
            carried if self._same_trace else context.Context(),
            trace.SpanKind.CONSUMER,
            {
                **labels,
                "messaging.message.id": str(event.job_id),
                "messaging.client.id": event.worker or "",
                "towline.step": event.step or 0,
                "towline.attempt": event.attempt or 0,
            },
            [trace.Link(sender)] if sender.is_valid else None,
        )
        with self._lock:
            self._open.setdefault((event.worker, event.job_id, event.step), []).append(span)
        # There is no need to detach: each attempt runs in its own copy of the context, and this event is sent in it.
        context.attach(trace.set_span_in_context(span, carried))
        _tracing.set(True)
        around_once.set(lambda name: self._tracer.start_as_current_span("once", attributes=_of_once(name)))
        self._consumed.add(1, labels)
        self._waited.record(event.waited or 0, labels)

    def _checkpointed_in_child(self, event: Event) -> None:
        """The call ran in another process, so its span can only be made afterwards."""
        with self._lock:
            attempts = self._open.get((event.worker, event.job_id, event.step), [])[-1:]
        for attempt in attempts:
            began = time.time_ns() - round((event.duration or 0) * 1e9)
            parent, attributes = trace.set_span_in_context(attempt), _of_once(event.reason or "")
            self._tracer.start_span("once", parent, attributes=attributes, start_time=began).end()

    def _ended(self, event: Event) -> None:
        labels, key = _labels("process", event), (event.worker, event.job_id, event.step)
        if event.name == "job.dead":
            self._dead.add(1, labels)
        with self._lock:
            if key not in self._open:  # it was another worker's attempt, or there was none
                return
            span = self._open[key].pop(0)
            if not self._open[key]:
                del self._open[key]
        labels["towline.outcome"] = event.name.removeprefix("job.")
        if event.reason:
            span.set_attribute("towline.reason", event.reason)
        if (error := event.error) and event.name != "job.cancelled":
            labels["error.type"] = error.type
            span.set_status(trace.StatusCode.ERROR, str(error))
            # record_exception needs the exception object, which a child process does not send back.
            details = {"type": error.type, "message": error.message, "stacktrace": error.traceback or ""}
            span.add_event("exception", {f"exception.{name}": value for name, value in details.items()})
        span.set_attributes(labels)
        span.end()
        if event.duration is not None:
            self._ran.record(event.duration, labels)


def _of_once(name: str) -> dict[str, str]:
    """A checkpoint's name may hold an id, and a span's name must not."""
    return {"towline.checkpoint": name}


def _operation(name: str) -> dict[str, str]:
    return {"messaging.system": "towline", "messaging.operation.name": name, "messaging.operation.type": name}


def _labels(operation: str, event: Event) -> dict[str, str]:
    return {**_operation(operation), "messaging.destination.name": event.queue or "", "towline.task": event.task or ""}
