"""Helpers for the tests of the built-in exporter."""

import time

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from lanetrace_otel._export.destination import DestinationResolver
from lanetrace_otel._export.exporter import RoutingExporter
from lanetrace_otel._export.options import ExportOptions
from lanetrace_otel._runtime import get_runtime

HELLO = {"messages": "Hi"}


def install_exporter(**parameters):
    get_runtime().add_service(RoutingExporter(**parameters))


def resolve_destination(tracer_provider=None, meter_provider=None, **options):
    return DestinationResolver(ExportOptions(**options), tracer_provider, meter_provider).resolve_destination()


def export_spans(options, count, attributes=None):
    """Finish `count` root spans, which is much faster than running an agent."""
    destination = resolve_destination(**options)
    for _ in range(count):
        span = destination.pipeline.start_span(Context(), "test", SpanKind.INTERNAL, dict(attributes or {}))
        span.finish({}, time.time_ns(), time.time_ns())
    destination.schedule_export()


def assert_complete_runs(receiver, run_count, spans_per_run=4):
    spans = receiver.spans
    assert len({span.span_id for span in spans}) == len(spans) == run_count * spans_per_run
    assert len(receiver.roots) == run_count
