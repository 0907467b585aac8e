"""Parses the options and environment variables that control content."""

from collections.abc import Iterable, Mapping

from lanetrace_otel._environment import clean_setting, get_env_string
from lanetrace_otel._masking.keywords import normalize_key

CAPTURE_VARIABLES = ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")

_ENABLING_VALUES = ("", "true", "span_only", "span_and_event")


def is_capture_enabled() -> bool:
    """Return whether the environment allows content on spans. An unknown value disables it."""
    return all(get_env_string(switch).lower() in _ENABLING_VALUES for switch in CAPTURE_VARIABLES)


def normalize_unmasked_keys(value: object) -> frozenset[str] | None:
    """Validate the `unmasked_keys` option. None means that it is not set. The result is valid input too."""
    if value is None:
        return None
    if isinstance(value, str):
        keys = [key for key in clean_setting(value).split(",") if key.strip()]
    elif isinstance(value, Iterable) and not isinstance(value, bytes | Mapping):
        keys = list(value)
    else:
        raise TypeError(f"unmasked_keys must be a list of str or a comma-separated str, got {type(value).__name__}")
    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"unmasked_keys must contain only str, got {type(key).__name__}")
        if not normalize_key(key) or "*" in key or "," in key:
            raise ValueError(f"each of unmasked_keys must be one name without wildcards, got {key!r}")
    return frozenset(map(normalize_key, keys))
