"""Encodes a tool call's arguments and result as span attributes."""

import json
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._content.limits import EffectiveLimits
from lanetrace_otel._content.values import get_public_fields
from lanetrace_otel._text import ELLIPSIS, truncate_text


def encode_tool_arguments(content: ContentPolicy, name: str, arguments: Any) -> dict[str, Any]:
    limits = content.limits
    encoded = content.build_json_attribute(arguments, limits.arguments)
    if limits.label <= limits.arguments:
        label_arguments = encoded
    else:
        label_arguments = content.build_json_attribute(arguments, limits.label)
    label = _format_label(name, label_arguments, limits.label)
    if len(label) > limits.max_unchecked_chars:
        label = content.fit_to_bytes(lambda length: _format_label(name, label_arguments, length), limits.label)
    return {names.TOOL_ARGUMENTS: encoded, names.LABEL: label}


def encode_tool_result(content: ContentPolicy, result: Any) -> dict[str, Any]:
    """Encode `result`, with its original length if it is truncated."""
    limit = content.limits.result
    if not isinstance(result, str):
        encoded = content.build_json_attribute(result, limit)
    else:
        encoded = content.sanitize_result(result, limit)
        if len(encoded) > content.limits.max_unchecked_chars:
            encoded = content.fit_to_bytes(lambda length: content.sanitize_result(result, length), limit)
    attributes: dict[str, Any] = {names.TOOL_RESULT: encoded}
    if ELLIPSIS in encoded:
        original = result if isinstance(result, str) else _dump_complete_json(result)
        if original and _is_truncated(original, encoded, content.limits):
            attributes[names.RESULT_ORIGINAL_CHARS] = len(original)
    return attributes


def _format_label(name: str, arguments: str, limit: int) -> str:
    return f"{name}({truncate_text(arguments, limit)})"


def _is_truncated(original: str, encoded: str, limits: EffectiveLimits) -> bool:
    """Check whether the ellipsis in `encoded` marks truncation, and is not part of the result itself."""
    if len(original) > limits.result or encoded.count(ELLIPSIS) > original.count(ELLIPSIS):
        return True
    return len(original.encode(errors="replace")) > limits.attribute_bytes


def _dump_complete_json(value: Any) -> str | None:
    """Unlike pydantic's encoder, this one does not consume iterators."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=get_public_fields)
    except ValueError, RecursionError:  # a cycle, deep nesting or a huge int
        return None
