"""The only path by which a string of content reaches a span: mask, redact, then truncate."""

import logging
import string
from bisect import bisect_left

from lanetrace_otel._content.redaction import Redactor, RedactorChain
from lanetrace_otel._logging import log_once
from lanetrace_otel._masking.masker import LOOKAHEAD_CHARS, Masker
from lanetrace_otel._masking.media import read_prefix_without_blobs
from lanetrace_otel._text import ELLIPSIS, truncate_text

_WITHHELD = "[withheld]"
_COMMON_LIMIT = 500
_MIN_REDACTED_NUMBER = 1000  # smaller numbers identify nobody, and are most of all numbers
_MAX_NUMBER_CHARS = 128
_ADDRESS_CHARACTERS = string.ascii_letters + string.digits + "._%+-@:"


class Sanitizer:
    """The masker and the redactors of one agent in one run."""

    __slots__ = ("_latest_result", "_redactor_chain", "has_redactors", "masker")

    def __init__(self, masker: Masker, redactors: tuple[Redactor, ...]) -> None:
        self.masker = masker
        self.has_redactors = bool(redactors)
        self._redactor_chain = RedactorChain(redactors) if redactors else None
        self._latest_result: tuple[object, str] = (None, "")  # a tool's result recurs at once, as a message

    def sanitize_text(self, text: str, limit: int) -> str:
        """Return at most `limit` safe characters of `text`, in time that does not depend on its length."""
        # All limits up to `_COMMON_LIMIT` read the same prefix, so that a text is scanned once for all attributes.
        prefix_length = (limit if limit > _COMMON_LIMIT or self.has_redactors else _COMMON_LIMIT) + LOOKAHEAD_CHARS
        prefix = text[:prefix_length]
        try:
            is_clean = self.masker.is_clean(prefix)
            if is_clean and not self.has_redactors:
                return prefix if len(prefix) <= limit else truncate_text(prefix, limit)
            if is_clean:
                has_more_text = len(text) > prefix_length
            else:
                prefix, has_more_text = read_prefix_without_blobs(text, prefix_length)
            key = (prefix, has_more_text, self.masker.known_secrets.get_version())
            latest_key, sanitized = self._latest_result
            if key != latest_key:
                sanitized = self._sanitize_prefix(prefix, is_clean, has_more_text)
                self._latest_result = key, sanitized
        except Exception as error:
            log_once("withheld", logging.WARNING, "Content is withheld: redacting it raised %s", type(error).__name__)
            return truncate_text(_WITHHELD, limit)
        return truncate_text(sanitized, limit)

    def _sanitize_prefix(self, prefix: str, is_clean: bool, has_more_text: bool) -> str:
        masked = prefix if is_clean else self.masker.mask(prefix)
        sanitized = self._redactor_chain.redact(masked) if self._redactor_chain else masked
        is_redacted = sanitized != masked
        if is_redacted:
            sanitized = self.masker.mask(sanitized)
        if not has_more_text:
            return sanitized
        # Replacements can shorten the text, and so bring into view a value that the end of `prefix` split.
        sanitized = _remove_unchanged_suffix(sanitized, prefix)
        if is_redacted:  # a redactor may have changed the split value without recognizing it
            sanitized = sanitized.rstrip(_ADDRESS_CHARACTERS)
        return sanitized + ELLIPSIS

    def sanitize_number(self, number: float) -> float | str:
        """Return `number`, or its redacted text if a redactor changes that, as it may for a card number."""
        if not self.has_redactors or abs(number) < _MIN_REDACTED_NUMBER:
            return number
        text = str(number)
        sanitized = self.sanitize_text(text, _MAX_NUMBER_CHARS)
        return number if sanitized == text else sanitized


def _remove_unchanged_suffix(sanitized: str, original: str) -> str:
    """Remove the suffix that both texts have in common, up to `LOOKAHEAD_CHARS` characters."""
    if len(original) >= LOOKAHEAD_CHARS and sanitized.endswith(original[-LOOKAHEAD_CHARS:]):
        return sanitized[:-LOOKAHEAD_CHARS]
    lengths = range(1, min(len(original), LOOKAHEAD_CHARS) + 1)
    suffix_length = bisect_left(lengths, True, key=lambda length: not sanitized.endswith(original[-length:]))
    return sanitized[: len(sanitized) - suffix_length]
