"""Every JSON dialect decodes to the same spans."""

import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanetrace_otel.query import InvalidTraceError, Trace
from lanetrace_otel.query._dialects import decode_document
from support.trace_data import build_root, build_tool_call, encode_jaeger_internal, encode_otlp

DIALECTS = {
    "otlp": encode_otlp,
    "array of documents": lambda spans: [encode_otlp([span]) for span in spans],
    "jaeger v3": lambda spans: {"result": encode_otlp(spans)},
    "jaeger v3 on badger": lambda spans: {"result": encode_otlp(spans, "badger")},
    "jaeger download": lambda spans: {"data": [encode_jaeger_internal(spans)], "errors": None},
    "jaeger download, mixed": lambda spans: {"data": [encode_jaeger_internal(spans[:1]), encode_otlp(spans[1:])]},
    "jaeger trace": encode_jaeger_internal,
    "tempo v2": lambda spans: {"trace": encode_otlp(spans, "tempo"), "metrics": {}},
    "tempo v1": lambda spans: {"batches": encode_otlp(spans, "tempo")["resourceSpans"]},
    "grafana": lambda spans: encode_otlp(spans, "grafana"),
}


def build_spans():
    root = build_root(TAGS=["a", "b"], COMPACTED=True, TOTAL_COST=0.25, TOTAL_INPUT_TOKENS=2**53 + 1)
    root.links.append("fffe" * 4)
    tool_call = build_tool_call(root, error="no luck", TOOL_RESULT='["stays text"]')
    tool_call.events.append({"exception.type": "KeyError"})
    return [root, tool_call]


@pytest.mark.parametrize("encode", DIALECTS.values(), ids=DIALECTS)
def test_dialect_decodes_to_the_original_spans(encode):
    spans = build_spans()
    assert list(map(dataclasses.asdict, decode_document(encode(spans)))) == list(map(dataclasses.asdict, spans))


def test_upper_case_ids_unknown_fields_and_non_finite_numbers_are_accepted():
    attributes = [{"key": "ratio", "value": {"doubleValue": "NaN"}}, {"key": "empty", "value": {}}]
    span = {"traceId": "AB" * 16, "spanId": "CD" * 8, "parentSpanId": "0" * 16, "attributes": attributes, "new": 1}
    (decoded,) = decode_document({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    assert (decoded.trace_id, decoded.span_id, decoded.parent_id) == ("ab" * 16, "cd" * 8, "")
    assert decoded.attributes == {"ratio": "NaN", "empty": None}


@pytest.mark.parametrize("dialect", ["otlp", "badger"])
@pytest.mark.parametrize(
    ("warning", "kinds"), [("trace has more than 2 spans", ["incomplete_trace"]), ("clock skew", [])]
)
def test_only_jaegers_truncation_warning_is_a_finding(dialect, warning, kinds):
    document = encode_otlp([build_root(**{"@jaeger@warnings": [warning]})], dialect)
    assert [finding.kind for finding in Trace.from_spans(decode_document(document)).findings] == kinds


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.text(max_size=3), values, max_size=2),
    max_leaves=3,
)


def iter_fields(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_fields(value[key])


@given(st.sampled_from(["otlp", "jaeger trace", "tempo v2"]), st.integers(0, 1000), JSON_VALUES)
def test_any_value_in_any_field_is_decoded_or_refused(dialect, field_index, value):
    document = json.loads(json.dumps(DIALECTS[dialect](build_spans())))
    fields = list(iter_fields(document))
    container, key = fields[field_index % len(fields)]
    container[key] = value
    try:
        spans = decode_document(document)
    except InvalidTraceError:
        return
    assert str(Trace.from_spans(spans)).replace("\n", "").isprintable()
