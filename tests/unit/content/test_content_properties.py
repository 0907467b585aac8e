"""Seeded properties of the content code."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from lanetrace_otel._content import ContentPolicy, Limits
from support.content_strategies import values


@pytest.mark.extended
@given(values, st.integers(3, 3000), st.integers(3, 3000))
@example("🚆", 3, 3)
def test_any_value_is_valid_json_within_limits(value, limit, max_bytes):
    before = repr(value)
    encoded = ContentPolicy(Limits(attribute_bytes=max_bytes + 2)).build_json_attribute(value, limit)
    json.loads(encoded, parse_constant=pytest.fail)
    assert len(encoded) <= limit
    assert len(AnyValue(string_value=encoded).string_value.encode()) <= max_bytes + 2
    assert repr(value) == before


@pytest.mark.extended
@given(
    st.recursive(
        st.none() | st.integers(-(2**70), 2**70) | st.text('ab \n"é'),
        lambda v: st.lists(v) | st.dictionaries(st.text("ab", max_size=9), v),
    )
)
def test_value_within_limit_is_unchanged(value):
    exact = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert ContentPolicy(Limits()).build_json_attribute(value, max(3, len(exact))) == exact
