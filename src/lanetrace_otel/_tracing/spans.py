"""Starts and ends a span, in the built-in exporter or through the application's tracer provider."""

from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._export.destination import Destination
from lanetrace_otel._tracing.outcomes import Outcome
from lanetrace_otel._tracing.scope import RunScope

if TYPE_CHECKING:  # importing it loads the SDK, which an application with its own provider may not want
    from lanetrace_otel._export.span import BufferedSpan

type Attributes = dict[str, Any]


def start_span(
    destination: Destination, context: Context, name: str, kind: trace.SpanKind, attributes: Attributes, start_time: int
) -> trace.Span:
    """Start a span under the current span of `context`."""
    if destination.pipeline:
        return destination.pipeline.start_span(context, name, kind, attributes)
    span = destination.tracer.start_span(name, context, kind, attributes, start_time=start_time)
    # A span starts with the attributes that the sampler returns, and some samplers return none.
    if names.EVENT not in (getattr(span, "attributes", None) or ()):
        span.set_attributes(attributes)
    return span


def end_span(
    destination: Destination, span: trace.Span, name: str, attributes: Attributes, start_time: int, end_time: int
) -> None:
    if destination.pipeline:
        buffered_span: BufferedSpan = span  # type: ignore[assignment]
        buffered_span.finish(attributes, start_time, end_time)
        return
    if getattr(span, "name", None) != name:  # servers rename whichever span is current
        span.update_name(name)
    span.set_attributes(attributes)
    span.end(end_time)


def write_span(
    scope: RunScope, parent: trace.Span | None, name: str, attributes: Attributes, start_time: int, end_time: int
) -> None:
    """Write a span that stands for no operation: a progress report, a score or a slow part of a run."""
    context = trace.set_span_in_context(parent, Context()) if parent else Context()
    kind = trace.SpanKind.INTERNAL
    span = start_span(scope.destination, context, name, kind, attributes | scope.attributes, start_time)
    if span.is_recording():
        duration = to_milliseconds(end_time - start_time)
        end_attributes = {names.OUTCOME: Outcome.COMPLETED.value, names.DURATION_MS: duration}
        end_span(scope.destination, span, name, end_attributes, start_time, end_time)


def to_milliseconds(nanoseconds: int) -> float:
    return nanoseconds // 1000 / 1000
