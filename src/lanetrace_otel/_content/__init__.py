"""Converts any value to masked text or JSON within its limit."""

from lanetrace_otel._content.limits import Limits
from lanetrace_otel._content.options import CAPTURE_VARIABLES, is_capture_enabled, normalize_unmasked_keys
from lanetrace_otel._content.policy import ContentPolicy
from lanetrace_otel._content.redaction import Redactor
from lanetrace_otel._content.snapshots import MAX_SNAPSHOT_ITEMS, take_snapshot
from lanetrace_otel._content.truncation import allocate_chars, truncate_json

__all__ = [
    "CAPTURE_VARIABLES",
    "MAX_SNAPSHOT_ITEMS",
    "ContentPolicy",
    "Limits",
    "Redactor",
    "allocate_chars",
    "is_capture_enabled",
    "normalize_unmasked_keys",
    "take_snapshot",
    "truncate_json",
]
