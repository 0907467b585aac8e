"""The metadata, tags and trace context that the caller gave to a run or a call, as span attributes."""

from collections.abc import Iterable, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._framework.metadata import Metadata, get_conversation_id
from lanetrace_otel._masking import MASK, sanitize_name
from lanetrace_otel._masking.fields import is_secret_field

MAX_TAGS = 64


def build_run_attributes(config: TracingConfig, metadata: Metadata) -> dict[str, Any]:
    """Return the attributes that every span of a run with this `metadata` has."""
    attributes: dict[str, Any] = {names.PROJECT: config.project} if config.project else {}
    if (conversation_id := get_conversation_id(metadata)) is not None:
        attributes[names.CONVERSATION_ID] = sanitize_name(conversation_id)
    if config.metadata_keys:
        attributes |= build_metadata_attributes(config, config.metadata_keys, metadata)
    return attributes


def build_metadata_attributes(config: TracingConfig, keys: Iterable[str], metadata: Metadata) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for key in keys:
        if (value := metadata.get(key)) is None:
            continue
        if is_secret_field(key, value, {}, config.unmasked_keys or frozenset()):
            value = MASK
        elif not (isinstance(value, int | float) and abs(value) < 2**63):
            value = sanitize_name(value)
        attributes[names.METADATA_PREFIX + sanitize_name(key)] = value
        if key == "user_id":
            attributes[names.USER_ID] = str(value)
    return attributes


def build_tag_attributes(tags: Sequence[str], excluded_tags: Sequence[str]) -> dict[str, list[str]]:
    selected = [tag for tag in tags if tag not in excluded_tags]
    return {names.TAGS: [sanitize_name(tag) for tag in selected[:MAX_TAGS]]} if selected else {}


def extract_parent_context(metadata: Metadata, context: Context) -> Context:
    """Return `context` with the parent from a `traceparent` in `metadata`, unless it has a current span."""
    if "traceparent" not in metadata or trace.get_current_span(context).get_span_context().is_valid:
        return context
    headers = {key: value.strip() for key in ("traceparent", "tracestate") if type(value := metadata.get(key)) is str}
    return TraceContextTextMapPropagator().extract(headers, context)
