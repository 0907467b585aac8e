"""Decodes every JSON dialect of traces into spans.

The dialects are OTLP JSON, Jaeger's API v3 and internal format, Tempo's protobuf JSON, and Grafana's export. No library
reads them all: protobuf's parser decodes a hexadecimal id as base64 without an error.
"""

import base64
import functools
import json
import math
from collections.abc import Iterator
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._errors import InvalidTraceError

TRACE_ID_DIGITS = 32
_SPAN_ID_DIGITS = 16
_MAX_TIMESTAMP = 2**64
_ERROR_STATUS_CODES = (2, "STATUS_CODE_ERROR")
_OTHER_SIGNAL_KEYS = ("resourceMetrics", "resourceLogs", "resourceProfiles")
_JAEGER_NUMBER_TYPES: dict[object, type[float]] = {"int64": int, "float64": float}
_JAEGER_WARNINGS = "@jaeger@warnings"
_JAEGER_TRUNCATION_PREFIX = "trace has more than "

# Jaeger's Badger storage and its internal format return an array as JSON text.
ARRAY_ATTRIBUTES = frozenset(
    {
        names.TAGS,
        names.OFFERED_TOOLS,
        names.FINISH_REASONS,
        names.STOP_SEQUENCES,
        names.EARLIER_MESSAGES,
        names.PAUSE_TOOLS,
        names.RESUME_DECISIONS,
        names.PROGRESS_OPEN,
        _JAEGER_WARNINGS,
    }
)


def decode_document(document: Any) -> list[Span]:
    """Return the spans of one parsed JSON document."""
    try:
        return list(_iter_spans(document))
    except InvalidTraceError:
        raise
    except KeyError as error:
        raise InvalidTraceError(f"the field {error} is missing") from None
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidTraceError(f"a field has an invalid type or value ({error})") from None


@functools.lru_cache(maxsize=256)  # the spans of a batch repeat their trace id and their parents' ids
def decode_id(text: str, digit_count: int) -> str:
    """Return padded lower-case hexadecimal. Tempo writes base64, and several writers drop leading zeros."""
    try:
        if text.endswith("="):
            decoded = base64.b64decode(text.replace("-", "+").replace("_", "/")).hex()
        else:
            decoded = bytes.fromhex(text.zfill(digit_count)).hex()
    except ValueError:
        decoded = ""
    if len(decoded) != digit_count or not text:
        raise InvalidTraceError(f"{text[:64]!r} is not an id of {digit_count} hexadecimal digits")
    return decoded


def _iter_spans(document: Any) -> Iterator[Span]:
    match document:
        case {"resourceSpans": batches} | {"batches": batches}:
            for batch in batches or ():
                yield from _decode_otlp_batch(batch)
        case {"trace": trace}:
            for span in _iter_spans(trace):
                if document.get("status") in ("PARTIAL", 1):
                    span.backend_warning = str(document.get("message") or "its status is PARTIAL")
                yield span
        case {"result": inner} | {"data": inner}:
            yield from _iter_spans(inner or [])
        case {"spans": spans, "processes": processes}:
            resources = {key: _decode_jaeger_process(process) for key, process in processes.items()}
            for span in spans or ():
                yield _decode_jaeger_span(span, resources.get(span.get("processID"), {}))
        case list():
            for item in document:
                yield from _iter_spans(item)
        case dict() if not document or any(key in document for key in _OTHER_SIGNAL_KEYS):
            pass  # the Collector can write several signals to one file
        case _:
            raise InvalidTraceError("this is not trace data in the JSON format of OTLP, Jaeger, Tempo or Grafana")


def _decode_otlp_batch(batch: dict[str, Any]) -> Iterator[Span]:
    resource = _decode_otlp_attributes(batch.get("resource") or {})
    for scope in batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans") or ():
        for span in scope.get("spans") or ():
            attributes = _restore_arrays(_decode_otlp_attributes(span))
            status = span.get("status") or {}
            yield Span(
                name=str(span.get("name", "")),
                trace_id=decode_id(span["traceId"], TRACE_ID_DIGITS),
                span_id=decode_id(span["spanId"], _SPAN_ID_DIGITS),
                parent_id=_decode_parent_id(span.get("parentSpanId")),
                start=_decode_timestamp(span.get("startTimeUnixNano", 0)),
                end=_decode_timestamp(span.get("endTimeUnixNano", 0)),
                attributes=attributes,
                error=str(status.get("message") or "") if status.get("code") in _ERROR_STATUS_CODES else None,
                events=[_decode_otlp_attributes(event) for event in span.get("events") or ()],
                links=[_decode_parent_id(link.get("spanId")) for link in span.get("links") or ()],
                resource=resource,
                backend_warning=_find_truncation_warning(attributes.get(_JAEGER_WARNINGS)),
            )


def _decode_otlp_attributes(owner: dict[str, Any], field: str = "attributes") -> dict[str, Any]:
    attributes = {}
    for pair in owner.get(field) or ():
        value = pair.get("value")
        if value and "stringValue" in value:  # most values; this saves a call
            attributes[f"{pair['key']}"] = value["stringValue"]
        else:
            attributes[f"{pair['key']}"] = _decode_otlp_value(value or {}, pair["key"])
    return attributes


def _decode_otlp_value(value: dict[str, Any], key: str) -> Any:
    if "stringValue" in value:
        return value["stringValue"]
    if "intValue" in value:
        return _decode_number(value["intValue"], int, key)
    if "doubleValue" in value:
        return _decode_number(value["doubleValue"], float, key)
    if "arrayValue" in value:
        return [_decode_otlp_value(item or {}, key) for item in value["arrayValue"].get("values") or ()]
    if "kvlistValue" in value:
        return _decode_otlp_attributes(value["kvlistValue"], "values")
    return value.get("boolValue", value.get("bytesValue"))


def _decode_jaeger_span(span: dict[str, Any], resource: dict[str, Any]) -> Span:
    attributes = _restore_arrays(_decode_jaeger_tags(span.get("tags")))
    has_error_tag = attributes.pop("error", None) in (True, "true")
    has_error_status = attributes.pop("otel.status_code", None) == "ERROR"
    description = str(attributes.pop("otel.status_description", ""))
    references = span.get("references") or ()
    parent: dict[str, Any] = next((reference for reference in references if reference.get("refType") == "CHILD_OF"), {})
    start_microseconds = int(span["startTime"])
    return Span(
        name=str(span.get("operationName", "")),
        trace_id=decode_id(span["traceID"], TRACE_ID_DIGITS),
        span_id=decode_id(span["spanID"], _SPAN_ID_DIGITS),
        parent_id=_decode_parent_id(parent.get("spanID")),
        start=_decode_timestamp(start_microseconds * 1000),
        end=_decode_timestamp((start_microseconds + int(span.get("duration", 0))) * 1000),
        attributes=attributes,
        error=description if has_error_tag or has_error_status else None,
        events=[_decode_jaeger_tags(log.get("fields")) for log in span.get("logs") or ()],
        links=[_decode_parent_id(reference.get("spanID")) for reference in references if reference is not parent],
        resource=resource,
        backend_warning=_find_truncation_warning(span.get("warnings")),
    )


def _decode_jaeger_process(process: dict[str, Any]) -> dict[str, Any]:
    return {"service.name": process.get("serviceName"), **_decode_jaeger_tags(process.get("tags"))}


def _decode_jaeger_tags(tags: list[dict[str, Any]] | None) -> dict[str, Any]:
    attributes = {}
    for tag in tags or ():
        key = str(tag["key"])
        number_type = _JAEGER_NUMBER_TYPES.get(tag.get("type"))
        attributes[key] = _decode_number(tag.get("value"), number_type, key) if number_type else tag.get("value")
    return attributes


def _decode_parent_id(text: str | None) -> str:
    return decode_id(text, _SPAN_ID_DIGITS) if text and text.strip("0") else ""


def _decode_timestamp(value: Any) -> int:
    nanoseconds = int(value)
    if not 0 <= nanoseconds < _MAX_TIMESTAMP:
        raise InvalidTraceError(f"the timestamp {str(value)[:32]} is out of range")
    return nanoseconds


def _decode_number(value: Any, number_type: type[float], key: str) -> float | str | None:
    """A value that is not finite stays text, since JSON output has no number for it."""
    if value is None:
        return None
    try:
        number = number_type(value)
        return number if math.isfinite(number) else str(value)
    except ValueError, TypeError, OverflowError:
        raise InvalidTraceError(
            f"the attribute {key} must be of type {number_type.__name__}, got {value!r:.40}"
        ) from None


def _restore_arrays(attributes: dict[str, Any]) -> dict[str, Any]:
    for key in ARRAY_ATTRIBUTES:
        if key in attributes and isinstance(text := attributes[key], str):
            try:
                attributes[key] = json.loads(text, parse_constant=str) if text.startswith("[") else [text]
            except ValueError:
                attributes[key] = [text]
    return attributes


def _find_truncation_warning(warnings: list[Any] | None) -> str:
    """Jaeger's other warnings are about clock skew and missing parents, which the spans show by themselves."""
    if not warnings:
        return ""
    return next((text for text in map(str, warnings) if text.startswith(_JAEGER_TRUNCATION_PREFIX)), "")
