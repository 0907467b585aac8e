"""Converts an OTLP request to OTLP JSON: protobuf's JSON mapping, with integer enums and hexadecimal ids."""

import base64
from collections.abc import Iterable
from typing import Any

import pydantic_core
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

type JsonObject = dict[str, Any]

_ID_FIELDS = ("traceId", "spanId")


def serialize_as_json(request: Message) -> bytes:
    """Return one line of UTF-8, without a line terminator."""
    if isinstance(request, ExportTraceServiceRequest):
        # `MessageToDict` takes several times as long, so the frequent fields of spans are converted directly.
        return pydantic_core.to_json({"resourceSpans": list(map(_convert_resource_spans, request.resource_spans))})
    return pydantic_core.to_json(_convert_message(request))


def _convert_resource_spans(resource_spans: ResourceSpans) -> JsonObject:
    converted: JsonObject = {
        "resource": {"attributes": _convert_attributes(resource_spans.resource.attributes)},
        "scopeSpans": list(map(_convert_scope_spans, resource_spans.scope_spans)),
        "schemaUrl": resource_spans.schema_url,
    }
    return _omit_defaults(converted)


def _convert_scope_spans(scope_spans: ScopeSpans) -> JsonObject:
    converted: JsonObject = {
        "scope": _convert_message(scope_spans.scope),
        "spans": list(map(_convert_span, scope_spans.spans)),
        "schemaUrl": scope_spans.schema_url,
    }
    return _omit_defaults(converted)


def _convert_span(span: Span) -> JsonObject:
    converted: JsonObject = {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "traceState": span.trace_state,
        "parentSpanId": span.parent_span_id.hex(),
        "flags": span.flags,
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_time_unix_nano),
        "endTimeUnixNano": str(span.end_time_unix_nano),
        "attributes": _convert_attributes(span.attributes),
        "droppedAttributesCount": span.dropped_attributes_count,
        "events": list(map(_convert_message, span.events)),
        "droppedEventsCount": span.dropped_events_count,
        "links": list(map(_convert_message, span.links)),
        "droppedLinksCount": span.dropped_links_count,
    }
    return _omit_defaults(converted) | {"status": _convert_message(span.status) if span.status.code else {}}


def _convert_attributes(attributes: Iterable[KeyValue]) -> list[JsonObject]:
    return [{"key": attribute.key, "value": _convert_value(attribute.value)} for attribute in attributes]


def _convert_value(value: AnyValue) -> JsonObject:
    if text := value.string_value:
        return {"stringValue": text}
    match value.WhichOneof("value"):
        case "int_value":
            return {"intValue": str(value.int_value)}
        case "array_value":
            return {"arrayValue": _omit_defaults({"values": list(map(_convert_value, value.array_value.values))})}
        case _:
            return MessageToDict(value)


def _omit_defaults(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value}


def _convert_message(message: Message) -> JsonObject:
    converted = MessageToDict(message, use_integers_for_enums=True)
    _convert_ids_to_hex(converted)
    return converted


def _convert_ids_to_hex(node: object) -> None:
    if isinstance(node, list):
        for element in node:
            _convert_ids_to_hex(element)
    elif isinstance(node, dict):
        for name, value in node.items():
            if name in _ID_FIELDS:
                node[name] = base64.b64decode(value).hex()
            else:
                _convert_ids_to_hex(value)
