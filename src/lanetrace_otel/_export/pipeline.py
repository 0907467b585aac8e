"""Starts the spans of the built-in exporter, and passes them to the batch processor when they end."""

import functools
import sys
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.trace import Span, SpanKind

from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.exporter import RoutedSpan, RoutingExporter
from lanetrace_otel._export.sdk_config import get_sdk_config
from lanetrace_otel._export.span import BufferedSpan, start_span
from lanetrace_otel._runtime import get_runtime


class Pipeline(SpanProcessor):
    """It owns no thread or socket, so each tenant can have one."""

    def __init__(self, config: ExporterConfig) -> None:
        self.config = config
        self.sampler, self.resource, self.limits = get_sdk_config(config.service_name)
        # No limit can affect a span with at most this many of the library's attributes.
        max_count = sys.maxsize if self.limits.max_span_attributes is None else self.limits.max_span_attributes
        self.max_unchecked_attribute_count = max_count if self.limits.max_span_attribute_length is None else 0
        self._exporter = get_runtime().get_service(RoutingExporter)
        self._queue = self._exporter.get_queue(config)

    @functools.cached_property
    def tracer_provider(self) -> TracerProvider:
        """An SDK provider whose spans go to this pipeline."""
        provider = TracerProvider(self.sampler, self.resource, shutdown_on_exit=False, span_limits=self.limits)
        provider.add_span_processor(self)
        return provider

    def start_span(self, context: Context, name: str, kind: SpanKind, attributes: dict[str, Any]) -> Span:
        """Return a `BufferedSpan`, or a non-recording span if the sampler drops it."""
        return start_span(self, context, name, kind, attributes)

    def enqueue_span(self, span: BufferedSpan | RoutedSpan) -> None:
        if self._exporter.is_inherited:  # a run continues in a forked child
            exporter = get_runtime().get_service(RoutingExporter)
            self._queue = exporter.get_queue(self.config)
            self._exporter = exporter
        span.export_queue = self._queue
        self._exporter.processor.on_end(span)  # type: ignore[arg-type]

    def schedule_export(self) -> None:
        if not self._exporter.is_inherited:
            self._exporter.schedule_export()

    def on_end(self, span: ReadableSpan) -> None:
        """Export a copy of a span from an SDK provider, whose other processors receive the same object."""
        routed_span = RoutedSpan(
            span.name,
            span.context,
            span.parent,
            span.resource,
            span.attributes,
            span.events,
            span.links,
            span.kind,
            status=span.status,
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
        self.enqueue_span(routed_span)
