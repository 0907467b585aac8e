"""Encodes spans and metrics as OTLP protobuf messages.

Each span is serialized when it enters its queue. That gives its exact size for the queue's and the request's limits,
releases its attribute values, and spares a retry the work. The messages are filled in place, because the official
encoder builds and copies two messages for each attribute.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from google.protobuf.message import Message
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, SpanFlags
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext, SpanKind, StatusCode

_MAX_VALUE_DEPTH = 30  # a level of a map is three messages, and protobuf parsers stop at a depth of 100
_SPAN_KINDS = {kind: Span.SpanKind.Value(f"SPAN_KIND_{kind.name}") for kind in SpanKind}
_LOCAL_CONTEXT_FLAGS = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE_CONTEXT_FLAGS = _LOCAL_CONTEXT_FLAGS | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


@dataclass(slots=True, eq=False)
class EncodedItem:
    """A serialized span, or a serialized collection of metrics."""

    data: bytes
    envelope: ResourceSpans | None = None  # a span's resource and instrumentation scope


class Encoder(Protocol):
    """The OTLP messages of one signal."""

    def encode_item(self, value: Any, /) -> EncodedItem: ...

    def build_request(self, batch: Sequence[EncodedItem], /) -> Message: ...

    def create_response(self) -> Message: ...

    def get_partial_success(self, response: Any, /) -> tuple[int, str]:
        """Return the number of rejected items and the receiver's message."""


class SpanEncoder:
    def __init__(self) -> None:
        self._resource: Resource | None = None
        self._scope: InstrumentationScope | None = None
        self._envelope: ResourceSpans | None = None

    def encode_item(self, span: ReadableSpan) -> EncodedItem:
        """`span` may also be a `BufferedSpan`, so only the public fields are read."""
        if span.resource is not self._resource or span.instrumentation_scope is not self._scope:
            self._envelope = _build_envelope(span.resource, span.instrumentation_scope)
            self._resource = span.resource
            self._scope = span.instrumentation_scope
        return EncodedItem(_build_span_message(span).SerializeToString(), self._envelope)

    def build_request(self, batch: Sequence[EncodedItem]) -> ExportTraceServiceRequest:
        request = ExportTraceServiceRequest()
        for envelope, items in itertools.groupby(batch, operator.attrgetter("envelope")):
            request.resource_spans.append(envelope)
            add_span = request.resource_spans[-1].scope_spans[0].spans.add
            for item in items:
                add_span().MergeFromString(item.data)
        return request

    def create_response(self) -> ExportTraceServiceResponse:
        return ExportTraceServiceResponse()

    def get_partial_success(self, response: ExportTraceServiceResponse) -> tuple[int, str]:
        return response.partial_success.rejected_spans, response.partial_success.error_message


def _build_envelope(resource: Resource, scope: InstrumentationScope | None) -> ResourceSpans:
    placeholder = ReadableSpan("", INVALID_SPAN_CONTEXT, resource=resource, instrumentation_scope=scope)
    envelope = encode_spans([placeholder]).resource_spans[0]
    del envelope.scope_spans[0].spans[:]
    return envelope


def _build_span_message(span: ReadableSpan) -> Span:
    context = span.context
    message = Span()
    message.trace_id = context.trace_id.to_bytes(16)
    message.span_id = context.span_id.to_bytes(8)
    if trace_state := context.trace_state:
        message.trace_state = trace_state.to_header()
    if parent := span.parent:
        message.parent_span_id = parent.span_id.to_bytes(8)
    message.flags = _get_flags(parent)
    message.name = span.name
    message.kind = _SPAN_KINDS[span.kind]
    message.start_time_unix_nano = span.start_time or 0
    message.end_time_unix_nano = span.end_time or 0
    if dropped_count := _add_attributes(message, span.attributes) + span.dropped_attributes:
        message.dropped_attributes_count = dropped_count
    status = span.status
    if status.status_code is StatusCode.UNSET:
        message.status.SetInParent()
    else:
        message.status.code = status.status_code.value
        message.status.message = status.description or ""
    for event in span.events:
        event_message = message.events.add(name=event.name, time_unix_nano=event.timestamp)
        dropped_count = _add_attributes(event_message, event.attributes or {})
        event_message.dropped_attributes_count = dropped_count + event.dropped_attributes
    for link in span.links:
        link_message = message.links.add(
            trace_id=link.context.trace_id.to_bytes(16),
            span_id=link.context.span_id.to_bytes(8),
            flags=_get_flags(link.context),
        )
        dropped_count = _add_attributes(link_message, link.attributes or {})
        link_message.dropped_attributes_count = dropped_count + link.dropped_attributes
    if dropped_count := span.dropped_events:
        message.dropped_events_count = dropped_count
    if dropped_count := span.dropped_links:
        message.dropped_links_count = dropped_count
    return message


def _get_flags(context: SpanContext | None) -> int:
    return _REMOTE_CONTEXT_FLAGS if context and context.is_remote else _LOCAL_CONTEXT_FLAGS


def _add_attributes(message: Span | Span.Event | Span.Link, attributes: Mapping[str, Any]) -> int:
    """Return the number of attributes that OTLP cannot represent, such as a string with a lone surrogate."""
    add_attribute: Callable[[], KeyValue] = message.attributes.add
    dropped_count = 0
    for key, value in attributes.items():
        attribute = add_attribute()
        try:
            attribute.key = key
            if (value_type := type(value)) is str:  # the common cases, without a function call
                attribute.value.string_value = value
            elif value_type is int:
                attribute.value.int_value = value
            elif value_type is float:
                attribute.value.double_value = value
            else:
                _set_value(attribute.value, value, _MAX_VALUE_DEPTH)
        except TypeError, ValueError:
            del message.attributes[-1]
            dropped_count += 1
    return dropped_count


def _set_value(message: AnyValue, value: object, remaining_depth: int) -> None:
    if isinstance(value, bool):
        message.bool_value = value
    elif isinstance(value, int):
        message.int_value = value
    elif isinstance(value, float):
        message.double_value = value
    elif isinstance(value, str):
        message.string_value = value
    elif isinstance(value, bytes):
        message.bytes_value = value
    elif value is None:
        message.SetInParent()
    elif remaining_depth == 0:
        raise ValueError(f"the value is nested more than {_MAX_VALUE_DEPTH} levels deep")
    elif isinstance(value, (tuple, list, Sequence)):  # the concrete types avoid the slow check of the ABC
        array = message.array_value
        array.SetInParent()
        for element in value:
            _set_value(array.values.add(), element, remaining_depth - 1)
    elif isinstance(value, Mapping):
        message.kvlist_value.SetInParent()
        for key, element in value.items():
            _set_value(message.kvlist_value.values.add(key=str(key)).value, element, remaining_depth - 1)
    else:
        raise TypeError(f"OTLP has no value of type {type(value).__name__}")
