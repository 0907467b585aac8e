"""Decides whether a field of a dictionary is a secret."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from lanetrace_otel._masking.keywords import (
    KEYWORD_PREFILTER,
    MAX_KEY_CHARS,
    Strength,
    find_keywords,
    is_secret_key,
    normalize_key,
)
from lanetrace_otel._masking.ordinary_values import LOGIN_KEY, NameType, classify_name, is_ordinary_value
from lanetrace_otel._masking.prefilter import Prefilter

_MAX_SIBLING_COUNT = 64
_MAX_GENERIC_KEY_CHARS = 16
_VALUE_KEYS = frozenset(("value", "text", "input", "keys"))
_NAME_KEYS = frozenset(("name", "key", "field", "header", "variable"))
_SELECTOR_KEYS = frozenset(("selector", "locator", "xpath", "element", "label", "placeholder"))  # of a form field
_SELECTOR_PREFILTER = Prefilter(f'"(?:{"|".join(sorted(_SELECTOR_KEYS))})"')


def may_select_secret_field(json_text: str) -> bool:
    """Return whether `json_text` may have a form field's value, which only `is_secret_field` recognizes."""
    return _SELECTOR_PREFILTER.matches(json_text) and KEYWORD_PREFILTER.matches(json_text)


def is_secret_field(key: str, value: Any, fields: Mapping[Any, Any], unmasked_keys: frozenset[str]) -> bool:
    """Check the entry `key` of `fields`. Its name is `key`, or is in a sibling as in {"name": …, "value": …}."""
    if value is None or type(value) is bool:
        return False
    if is_secret_key(key):
        return _is_secret_value(key, value, unmasked_keys, is_configuration=_is_login(key, fields))
    if key[:_MAX_GENERIC_KEY_CHARS].lower() not in _VALUE_KEYS:
        return False
    for sibling_key, name in islice(fields.items(), _MAX_SIBLING_COUNT):
        if not (isinstance(sibling_key, str) and isinstance(name, str)):
            continue
        sibling_key = sibling_key[:_MAX_GENERIC_KEY_CHARS].lower()
        if sibling_key in _NAME_KEYS and is_secret_key(name):
            if _is_secret_value(name, value, unmasked_keys, is_configuration=True):
                return True
        elif sibling_key in _SELECTOR_KEYS and _selects_secret_field(name[:MAX_KEY_CHARS], unmasked_keys):
            return True
    return False


def _is_secret_value(name: str, value: Any, unmasked_keys: frozenset[str], *, is_configuration: bool) -> bool:
    if unmasked_keys and normalize_key(name) in unmasked_keys:
        return False
    return not is_ordinary_value(classify_name(name[-MAX_KEY_CHARS:]), value, is_configuration=is_configuration)


def _is_login(key: str, fields: Mapping[Any, Any]) -> bool:
    """As in {"user": …, "pass": …}."""
    if classify_name(key[-MAX_KEY_CHARS:]) is not NameType.PASSWORD:
        return False
    sibling_keys = islice(fields, _MAX_SIBLING_COUNT)
    return any(isinstance(each, str) and LOGIN_KEY.matches(each[:MAX_KEY_CHARS]) for each in sibling_keys)


def _selects_secret_field(selector: str, unmasked_keys: frozenset[str]) -> bool:
    return any(
        keyword.strength >= Strength.AMBIGUOUS
        and normalize_key(selector[keyword.start : keyword.end]) not in unmasked_keys
        for keyword in find_keywords(selector)
    )
