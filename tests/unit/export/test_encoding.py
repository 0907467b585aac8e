"""The protobuf and JSON encodings equal those of the official encoder."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

from lanetrace_otel._export.encoding import SpanEncoder
from lanetrace_otel._export.json_encoding import serialize_as_json
from support.receivers import parse_otlp_json

CONTEXT = SpanContext(0xABC, 0xDEF, is_remote=False)
RESOURCE = Resource({"service.name": "shop", "replicas": 2}, "https://example.com/resource")
SCOPE = InstrumentationScope("scope", "1", "https://example.com/scope")

texts = st.sampled_from(["", "a", "traceId", 'é語🚆 "\\\n\x00\u2028'])
keys = st.sampled_from(["a", "b.c", "spanId", "é"])
timestamps = st.integers(1, 2**63)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | texts
values = st.recursive(
    scalars | st.binary(max_size=3),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(keys, children, max_size=2),
    max_leaves=4,
)
attribute_maps = st.dictionaries(keys, values, max_size=3)
attribute_maps |= attribute_maps.map(lambda attributes: BoundedAttributes(2, attributes))
contexts = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    trace_state=st.sampled_from([None, TraceState([("a", "1"), ("b", "2")])]),
)


def build_bounded_lists(elements):
    return st.lists(elements, max_size=2).map(lambda items: BoundedList.from_seq(1, items))


spans = st.builds(
    ReadableSpan,
    name=texts,
    context=contexts,
    parent=st.none() | contexts,
    resource=st.just(RESOURCE),
    attributes=attribute_maps,
    events=build_bounded_lists(st.builds(Event, texts, attribute_maps, timestamps)),
    links=build_bounded_lists(st.builds(Link, contexts, attribute_maps)),
    kind=st.sampled_from(SpanKind),
    status=st.sampled_from([Status(), Status(StatusCode.OK), Status(StatusCode.ERROR), Status(StatusCode.ERROR, "é")]),
    start_time=timestamps,
    end_time=timestamps,
    instrumentation_scope=st.just(SCOPE),
)


def build_request(batch):
    encoder = SpanEncoder()
    return encoder.build_request([encoder.encode_item(span) for span in batch])


def build_span(attributes=None, resource=RESOURCE, scope=SCOPE):
    return ReadableSpan("span", CONTEXT, None, resource, attributes, instrumentation_scope=scope)


def nest_value(depth):
    return {"key": nest_value(depth - 1)} if depth else "leaf"


@settings(max_examples=100)
@given(st.lists(spans, min_size=1, max_size=2))
def test_protobuf_and_json_equal_the_official_encoding(batch):
    request = build_request(batch)
    expected = encode_spans(batch).SerializeToString()
    assert request.SerializeToString() == expected
    line = serialize_as_json(request)
    assert b"\n" not in line
    assert parse_otlp_json(line).SerializeToString() == expected


def test_each_span_keeps_its_resource_and_scope():
    batch = [build_span(), build_span(resource=Resource({})), build_span(scope=None), build_span()]
    expected = [encode_spans([span]).resource_spans[0] for span in batch]
    assert list(build_request(batch).resource_spans) == expected


@pytest.mark.parametrize("value", ["\ud83d", ["ok", "\ud83d"], 2**63, object(), nest_value(31)], ids=range(5))
def test_unencodable_attribute_is_dropped_and_counted(value):
    request = build_request([build_span({"before": 1, "invalid": value, "\ud83d": 1, "after": nest_value(30)})])
    span = type(request).FromString(request.SerializeToString()).resource_spans[0].scope_spans[0].spans[0]
    assert [attribute.key for attribute in span.attributes] == ["before", "after"]
    assert span.dropped_attributes_count == 2


def test_json_has_hexadecimal_ids_integer_enums_and_string_integers():
    attributes = {"count": 2**62, "ratio": float("nan"), "text": "é"}
    span = ReadableSpan("span", CONTEXT, CONTEXT, Resource({}), attributes, links=[Link(CONTEXT)], start_time=1)
    ids = {"traceId": "00000000000000000000000000000abc", "spanId": "0000000000000def"}
    assert json.loads(serialize_as_json(build_request([span])))["resourceSpans"][0]["scopeSpans"][0]["spans"] == [
        {
            **ids,
            "parentSpanId": "0000000000000def",
            "flags": 256,
            "name": "span",
            "kind": 1,
            "startTimeUnixNano": "1",
            "endTimeUnixNano": "0",
            "attributes": [
                {"key": "count", "value": {"intValue": "4611686018427387904"}},
                {"key": "ratio", "value": {"doubleValue": "NaN"}},
                {"key": "text", "value": {"stringValue": "é"}},
            ],
            "links": [{**ids, "flags": 256}],
            "status": {},
        }
    ]
