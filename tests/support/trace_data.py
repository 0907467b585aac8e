"""Builds spans, and encodes them in each JSON dialect that the reader accepts."""

import base64
import itertools
import json
import time

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import Span

SECOND = 10**9
START_TIME = (time.time_ns() // SECOND - 1800) * SECOND  # inside the default period of every command
_ids = itertools.count(1)


def build_span(name="call", parent=None, start=0, duration=0.001, error=None, trace_id=None, **attributes):
    """`start` is in seconds after START_TIME. An upper-case keyword names a constant of `_attribute_names`."""
    start_time = START_TIME + round(start * SECOND)
    return Span(
        name=name,
        trace_id=trace_id or (parent.trace_id if parent else f"{next(_ids):032x}"),
        span_id=f"{next(_ids):016x}",
        parent_id=parent.span_id if parent else "",
        start=start_time,
        end=start_time + round(duration * SECOND),
        attributes={getattr(names, key) if key.isupper() else key: value for key, value in attributes.items()},
        error=error,
        events=[],
        links=[],
        resource={"service.name": "shop"},
    )


def build_root(name="planner", duration=1, **options):
    defaults = {"EVENT": "run", "RUN_NAME": name, "AGENT_NAME": name, "END_REASON": "answered"}
    return build_span(f"invoke_agent {name}", duration=duration, **defaults | options)


def build_model_call(parent, start=0, **options):
    defaults = {"EVENT": "llm_call", "PURPOSE": "agent", "REQUEST_MODEL": "small", "AGENT_NAME": "planner"}
    usage = {"INPUT_TOKENS": 10, "OUTPUT_TOKENS": 2, "COST": 0.5}
    attributes = {key: value for key, value in (defaults | usage | options).items() if value is not None}
    return build_span(f"chat {attributes['REQUEST_MODEL']}", parent, start, **attributes)


def build_tool_call(parent, start=0, name="search", **options):
    defaults = {"EVENT": "tool_call", "TOOL_NAME": name, "AGENT_NAME": "planner"}
    return build_span(f"execute_tool {name}", parent, start, **defaults | options)


def build_run(start=0, **root_options):
    """Two spans, with 10 input tokens, 2 output tokens and a cost of 0.5."""
    root = build_root(start=start, **root_options)
    return [build_model_call(root, start), root]


def encode_messages(*texts, role="user"):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for text in texts])


def encode_otlp(spans, dialect="otlp"):
    """`dialect` is otlp, badger (arrays as JSON text), tempo (protobuf's JSON mapping) or grafana."""
    batches = [
        {
            "resource": {"attributes": _encode_attributes(span.resource, dialect)},
            "instrumentationLibrarySpans" if dialect == "grafana" else "scopeSpans": [
                {"spans": [_encode_otlp_span(span, dialect)]},
                {"scope": {"name": "without spans"}},
            ],
        }
        for span in spans
    ]
    return {"batches" if dialect == "grafana" else "resourceSpans": batches}


def encode_json_lines(spans):
    return "".join(json.dumps(encode_otlp([span]), ensure_ascii=False) + "\n" for span in spans)


def encode_jaeger_internal(spans):
    """One trace. A trace id whose upper half is zero has 16 digits."""
    return {
        "traceID": spans[0].trace_id,
        "spans": [_encode_jaeger_span(span) for span in spans],
        "processes": {"p1": {"serviceName": spans[0].resource["service.name"], "tags": []}},
    }


def _encode_otlp_span(span, dialect):
    def encode_id(hex_id):
        return base64.b64encode(bytes.fromhex(hex_id)).decode() if dialect == "tempo" else hex_id

    encode_time = int if dialect == "grafana" else str
    error_code = "STATUS_CODE_ERROR" if dialect == "tempo" else 2
    return {
        "traceId": encode_id(span.trace_id),
        "spanId": encode_id(span.span_id),
        **({"parentSpanId": encode_id(span.parent_id)} if span.parent_id or dialect == "grafana" else {}),
        "name": span.name,
        "startTimeUnixNano": encode_time(span.start),
        "endTimeUnixNano": encode_time(span.end),
        "attributes": _encode_attributes(span.attributes, dialect),
        "events": [{"name": "exception", "attributes": _encode_attributes(event, dialect)} for event in span.events],
        "links": [{"spanId": encode_id(link)} for link in span.links],
        "status": {} if span.error is None else {"code": error_code, "message": span.error},
    }


def _encode_attributes(attributes, dialect):
    return [{"key": key, "value": _encode_value(value, dialect)} for key, value in attributes.items()]


def _encode_value(value, dialect):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": value if dialect == "grafana" else str(value)}
        case float():
            return {"doubleValue": value}
        case list() if dialect == "badger":
            return {"stringValue": json.dumps(value)}
        case list():
            return {"arrayValue": {"values": [_encode_value(item, dialect) for item in value]}}
    return {"stringValue": value}


def _encode_jaeger_span(span):
    status = {"error": True, "otel.status_code": "ERROR", "otel.status_description": span.error}
    references = [{"refType": "FOLLOWS_FROM", "spanID": link} for link in span.links]
    return {
        "traceID": span.trace_id.removeprefix("0" * 16),
        "spanID": span.span_id,
        "operationName": span.name,
        "references": references + ([{"refType": "CHILD_OF", "spanID": span.parent_id}] if span.parent_id else []),
        "startTime": span.start // 1000,
        "duration": span.duration // 1000,
        "tags": _encode_jaeger_tags(span.attributes | ({} if span.error is None else status)),
        "logs": [{"fields": _encode_jaeger_tags(event)} for event in span.events],
        "processID": "p1",
        "warnings": None,
    }


def _encode_jaeger_tags(attributes):
    types = {bool: "bool", int: "int64", float: "float64"}
    return [
        {
            "key": key,
            "type": types.get(type(value), "string"),
            "value": json.dumps(value) if type(value) is list else value,
        }
        for key, value in attributes.items()
    ]
