"""Decodes spans from OTLP protobuf messages."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from lanetrace_otel._views.model.span import Span


def decode_request(request: ExportTraceServiceRequest) -> list[Span]:
    spans = []
    for batch in request.resource_spans:
        resource = _decode_attributes(batch.resource.attributes)
        spans += [
            Span(
                name=span.name,
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_id=span.parent_span_id.hex(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                attributes=_decode_attributes(span.attributes),
                error=span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
                events=[_decode_attributes(event.attributes) for event in span.events],
                links=[link.span_id.hex() for link in span.links],
                resource=resource,
            )
            for scope in batch.scope_spans
            for span in scope.spans
        ]
    return spans


def _decode_attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _decode_value(pair.value) for pair in pairs}


def _decode_value(value: AnyValue) -> Any:
    field_name = value.WhichOneof("value")
    if field_name == "array_value":
        return [_decode_value(item) for item in value.array_value.values]
    if field_name == "kvlist_value":
        return _decode_attributes(value.kvlist_value.values)
    return getattr(value, field_name) if field_name else None
