"""The shop with OpenTelemetry on. It prints each span as a line of JSON, where a real shop would export it."""

from opentelemetry import trace
from opentelemetry.instrumentation.asyncpg import AsyncPGInstrumentor
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from .app import app
from .database import URL

exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=200))
trace.set_tracer_provider(provider)

FastAPIInstrumentor.instrument_app(app)
(SQLite3Instrumentor() if URL.startswith("sqlite") else AsyncPGInstrumentor()).instrument()
