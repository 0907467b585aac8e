"""The content settings of an agent, and the attributes that are built with them."""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from lanetrace_otel._content.limits import MIN_LIMIT, EffectiveLimits, Limits
from lanetrace_otel._content.options import normalize_unmasked_keys
from lanetrace_otel._content.redaction import Redactor
from lanetrace_otel._content.sanitizer import Sanitizer
from lanetrace_otel._content.truncation import truncate_json
from lanetrace_otel._content.values import sanitize_value
from lanetrace_otel._masking.fields import may_select_secret_field
from lanetrace_otel._masking.known_values import KnownSecrets
from lanetrace_otel._masking.masker import ENVIRONMENT_SECRETS, Masker
from lanetrace_otel._text import dump_json, truncate_text

_MIN_KNOWN_SECRET_CHARS = 4
_MAX_KNOWN_SECRET_CHARS = 2000
_MAX_PARSED_CHARS = 8_000_000
_MAX_SCANNED_JSON_CHARS = 16384
_JSON_START = re.compile(r"\s{0,64}[\[{]")


class ContentPolicy:
    """Limits, redactors and `unmasked_keys`. Where content is off, there is no policy.

    Only a policy from `create_run_policy`, and those derived from it, remember secrets and cache results.
    """

    __slots__ = ("_latest_json_result", "_redactors", "_sanitizer", "limits", "unmasked_keys")

    def __init__(self, limits: Limits, redact: Redactor | None = None, unmasked_keys: object = None) -> None:
        redactors = (redact,) if redact else ()
        self._initialize(EffectiveLimits.from_limits(limits), redactors, normalize_unmasked_keys(unmasked_keys), None)

    def _initialize(
        self,
        limits: EffectiveLimits,
        redactors: tuple[Redactor, ...],
        unmasked_keys: frozenset[str] | None,
        masker: Masker | None,
    ) -> None:
        self.limits = limits
        self.unmasked_keys = unmasked_keys
        self._redactors = redactors
        self._sanitizer = Sanitizer(masker, redactors) if masker else None
        self._latest_json_result: tuple[object, str] = (None, "")

    def create_run_policy(self, parent: ContentPolicy | None = None) -> ContentPolicy:
        """Create this policy for one top-level run, or for a part of the run that `parent` belongs to."""
        ENVIRONMENT_SECRETS.refresh()
        masker = parent._get_masker() if parent else Masker()
        return _create_policy(self.limits, self._redactors, self.unmasked_keys, masker)

    def restrict(self, other: ContentPolicy | None) -> ContentPolicy | None:
        """Combine this policy with `other`, which can hide more but never reveal more. None turns content off."""
        if other is None:
            return None
        limits = self.limits.restrict(other.limits)
        added_redactors = tuple(redactor for redactor in other._redactors if redactor not in self._redactors)
        unmasked_keys = self.unmasked_keys
        if unmasked_keys and other.unmasked_keys is not None:
            unmasked_keys &= other.unmasked_keys
        masker = self._get_masker() or other._get_masker()
        is_unchanged = limits is self.limits and not added_redactors and unmasked_keys == self.unmasked_keys
        if is_unchanged and masker is self._get_masker():
            return self
        return _create_policy(limits, self._redactors + added_redactors, unmasked_keys, masker)

    def with_redactor(self, redactor: Redactor) -> ContentPolicy:
        """Return this policy with one more redactor."""
        if redactor in self._redactors:
            return self
        return _create_policy(self.limits, (*self._redactors, redactor), self.unmasked_keys, self._get_masker())

    def get_known_secrets(self) -> KnownSecrets:
        return (self._sanitizer or self._create_sanitizer()).masker.known_secrets

    def add_known_secret(self, text: str) -> None:
        """Mask `text` wherever it appears in this run from now on, whatever it looks like."""
        text = text.strip()[:_MAX_KNOWN_SECRET_CHARS]
        if len(text) >= _MIN_KNOWN_SECRET_CHARS:
            self.get_known_secrets().add_values([text, repr(text)[1:-1]])

    def sanitize_text(self, text: str, limit: int) -> str:
        """Return at most `limit` safe characters of `text`, in time that does not depend on its length."""
        return (self._sanitizer or self._create_sanitizer()).sanitize_text(text, limit)

    def sanitize_value(self, value: Any, limit: int) -> Any:
        """Return a safe JSON value, which may still need `truncate_json` to fit `limit`."""
        return sanitize_value(self._sanitizer or self._create_sanitizer(), value, limit)

    def sanitize_result(self, text: str, limit: int) -> str:
        """Like `sanitize_text`, but a JSON object or array stays valid JSON."""
        sanitizer = self._sanitizer or self._create_sanitizer()
        if not _JSON_START.match(text) or limit < MIN_LIMIT:
            return sanitizer.sanitize_text(text, limit)
        # A result is recorded twice in a row: on the tool's span, and as a message.
        key = (text, limit, sanitizer.masker.known_secrets.get_version())
        latest_key, sanitized = self._latest_json_result
        if key != latest_key:
            sanitized = _sanitize_json_text(sanitizer, text, limit)
            if self._sanitizer:
                self._latest_json_result = key, sanitized
        return sanitized

    def build_text_attribute(self, text: str, limit: int) -> str:
        sanitized = self.sanitize_text(text, limit)
        if len(sanitized) <= self.limits.max_unchecked_chars:
            return sanitized
        return self.fit_to_bytes(lambda length: truncate_text(sanitized, length), limit)

    def build_json_attribute(self, value: Any, limit: int) -> str:
        sanitized = self.sanitize_value(value, limit)
        encoded = dump_json(sanitized)
        if len(encoded) <= limit and len(encoded) <= self.limits.max_unchecked_chars:
            return encoded
        return self.fit_to_bytes(lambda length: dump_json(truncate_json(sanitized, length)), limit) or '""'

    def fit_to_bytes(self, render: Callable[[int], str], limit: int, max_bytes: int | None = None) -> str:
        """Call `render` with `limit`, and then with lower limits until its result fits. Return "" if none does."""
        max_bytes = max_bytes or self.limits.attribute_bytes
        while True:
            rendered = render(limit)
            size = len(rendered) if rendered.isascii() else len(rendered.encode())
            if size <= max_bytes:
                return rendered
            if limit <= MIN_LIMIT:
                return ""
            limit = max(MIN_LIMIT, min(limit, len(rendered)) * max_bytes // size - 1)

    def _get_masker(self) -> Masker | None:
        return self._sanitizer.masker if self._sanitizer else None

    def _create_sanitizer(self) -> Sanitizer:
        """Create one for a single call, since a policy that serves many runs must remember nothing."""
        ENVIRONMENT_SECRETS.refresh()
        return Sanitizer(Masker(unmasked_keys=self.unmasked_keys or frozenset()), self._redactors)


def _create_policy(
    limits: EffectiveLimits,
    redactors: tuple[Redactor, ...],
    unmasked_keys: frozenset[str] | None,
    masker: Masker | None,
) -> ContentPolicy:
    """Create a policy that shares the known secrets of `masker`."""
    if masker and masker.unmasked_keys != (unmasked_keys or frozenset()):
        masker = Masker(masker.known_secrets, unmasked_keys or frozenset())
    policy = object.__new__(ContentPolicy)
    policy._initialize(limits, redactors, unmasked_keys, masker)
    return policy


def _sanitize_json_text(sanitizer: Sanitizer, text: str, limit: int) -> str:
    if len(text) <= limit and not may_select_secret_field(text):
        # This keeps the formatting, unless a replacement breaks the syntax or makes the text too long.
        sanitized = sanitizer.sanitize_text(text, limit)
        if sanitized == text or _parse_json(sanitized) is not None:
            return sanitized
    value = _parse_json(text)
    if value is None:
        return sanitizer.sanitize_text(text, limit)
    # Without escape sequences, one scan of the text can replace a scan of each string in it.
    can_scan_text = len(text) <= _MAX_SCANNED_JSON_CHARS and "\\" not in text and not sanitizer.has_redactors
    if not (can_scan_text and sanitizer.masker.is_clean_in_any_context(text)):
        original, value = value, sanitize_value(sanitizer, value, limit, has_media_blocks=False)
        if len(text) <= limit and value == original and sanitizer.sanitize_text(text, limit) == text:
            return text
    return dump_json(truncate_json(value, limit))


def _parse_json(text: str) -> Any:
    """Return None if `text` is invalid or too long."""
    if len(text) > _MAX_PARSED_CHARS:
        return None
    try:
        return from_json(text, cache_strings="keys")
    except ValueError, TypeError:  # TypeError is for a lone surrogate
        return None
