"""Replaces the secrets that the detectors find, and those that are known already."""

import functools
import re

from pydantic_core import from_json

from lanetrace_otel._masking.known_values import MASK, EnvironmentSecrets, KnownSecrets
from lanetrace_otel._masking.normalization import TextRange, is_encodable, remove_color_codes, replace_lone_surrogates
from lanetrace_otel._masking.scanner import MARKUP_PREFILTER, find_secrets, matches_any_prefilter
from lanetrace_otel._masking.shapes import CANDIDATE, grade_word
from lanetrace_otel._text import TextCache, dump_json, truncate_text

LOOKAHEAD_CHARS = 256
"""Every detector recognizes a secret from this many of its characters, so no more is read past a limit."""

MAX_NAME_CHARS = 128

_MAX_CLEAN_TEXT_COUNT = 4096
_JSON_SCALAR = re.compile(r'"(?P<content>(?:[^"\\]++|\\.)*+)"(?P<colon>:?)|-?\d[\d.e+-]*+')

# The texts in which no detector finds a secret, such as a system prompt, and whether a prefilter matches each.
# All runs share this, so it is keyed by hash and depends on neither known secrets nor `unmasked_keys`.
_clean_texts: dict[int, bool] = {}


class Masker:
    """Masks the texts of one agent, and adds their secrets to `known_secrets`. Threads may share it."""

    __slots__ = ("_secret_ranges", "known_secrets", "unmasked_keys")

    def __init__(self, known_secrets: KnownSecrets | None = None, unmasked_keys: frozenset[str] = frozenset()) -> None:
        self.known_secrets = known_secrets or KnownSecrets(ENVIRONMENT_SECRETS)
        self.unmasked_keys = unmasked_keys
        # A text recurs: as a tool's result, then as a message.
        self._secret_ranges: TextCache[list[TextRange]] = TextCache()

    def is_clean(self, text: str) -> bool:
        """The fast path for most text: it has no secret, no base64 file and no lone surrogate."""
        if hash(text) not in _clean_texts:
            if self._secret_ranges.get(text) or not (text.isascii() or is_encodable(text)):
                return False
            if not matches_any_prefilter(text):
                _add_clean_text(text, matches_prefilter=False)
            elif MARKUP_PREFILTER.matches(text) or self._find_secret_ranges(text):
                return False
            elif not self.unmasked_keys:
                _add_clean_text(text, matches_prefilter=True)
        return not self.known_secrets.occurs_in(text)

    def is_clean_in_any_context(self, text: str) -> bool:
        """Return whether `text` is clean and has no keyword, which could mark a neighboring value as a secret."""
        matches_prefilter = _clean_texts.get(hash(text))
        if matches_prefilter is None:
            if matches_any_prefilter(text) or not (text.isascii() or is_encodable(text)):
                return False
            _add_clean_text(text, matches_prefilter=False)
        return not matches_prefilter and not self.known_secrets.occurs_in(text)

    def mask(self, text: str) -> str:
        """Return `text` with its secrets and lone surrogates replaced."""
        text = replace_lone_surrogates(text)
        # A color code can be in the middle of a name or a secret, so a text with a secret loses its colors.
        uncolored = remove_color_codes(text)
        ranges = self._find_secret_ranges(uncolored) + self.known_secrets.find_ranges(uncolored)
        return _replace_ranges(uncolored, ranges) if ranges else text

    def mask_json(self, encoded: str) -> str:
        """Mask the values in JSON that only their context marks as secrets, as in `["--password", "…"]`."""
        # A range with a mask was detected inside its own string, where its end was certain.
        ranges = [each for each in find_secrets(encoded, self.unmasked_keys) if MASK not in encoded[slice(*each)]]
        if not ranges:
            return encoded
        ranges.sort(reverse=True)
        secret_ranges = frozenset(ranges)

        def replace_scalar(scalar: re.Match[str]) -> str:
            if scalar["content"] is None:
                is_secret_number = scalar.span() in secret_ranges
                return dump_json(MASK) if is_secret_number else scalar[0]
            string_start, string_end = scalar.span("content")
            secrets = []
            while ranges and ranges[-1][0] < string_end:
                start, end = ranges.pop()
                if secret := encoded[max(start, string_start) : min(end, string_end)]:
                    secrets.append(secret)
            is_key = scalar["colon"]
            return self._mask_json_string(scalar, secrets) if secrets and not is_key else scalar[0]

        return _JSON_SCALAR.sub(replace_scalar, encoded)

    def _mask_json_string(self, string: re.Match[str], secrets: list[str]) -> str:
        text: str = from_json(string[0])
        if string["content"] in secrets or " " not in text:
            self.known_secrets.add_distinctive_values(text)
            return dump_json(MASK)
        for secret in dict.fromkeys(secrets):
            if CANDIDATE.fullmatch(secret) and grade_word(secret):  # `mask` has decided on all other ranges
                self.known_secrets.add_distinctive_values(secret)
                text = text.replace(secret, MASK)
        return dump_json(text)

    def _find_secret_ranges(self, text: str) -> list[TextRange]:
        ranges = self._secret_ranges.get(text)
        if ranges is None:
            ranges = find_secrets(text, self.unmasked_keys)
            if ranges:
                self.known_secrets.add_ranges(text, ranges)
            self._secret_ranges.add(text, ranges)
        return ranges


def mask_text(text: str) -> str:
    """Mask a text that belongs to no run."""
    if text.isascii() and not matches_any_prefilter(text) and not _NO_RUN_SECRETS.occurs_in(text):
        return text
    return Masker().mask(text)


def sanitize_name(name: object) -> str:
    """Mask and truncate a name or id from a model or a caller. These are recorded even with content off."""
    text = name if type(name) is str else str(name)
    return _sanitize_name_cached(text) if len(text) <= MAX_NAME_CHARS else _sanitize_name(text)


def _sanitize_name(text: str) -> str:
    return truncate_text(mask_text(text[: MAX_NAME_CHARS + LOOKAHEAD_CHARS]), MAX_NAME_CHARS)


def _add_clean_text(text: str, *, matches_prefilter: bool) -> None:
    if len(_clean_texts) >= _MAX_CLEAN_TEXT_COUNT:
        _clean_texts.clear()
    _clean_texts[hash(text)] = matches_prefilter


def _replace_ranges(text: str, ranges: list[TextRange]) -> str:
    """Replace each group of overlapping or adjacent ranges with one mask."""
    chunks: list[str] = []
    position = 0
    for start, end in sorted(ranges):
        if start > position or not chunks:
            chunks.append(text[position:start])
            chunks.append(MASK)
        position = max(position, end)
    chunks.append(text[position:])
    return "".join(chunks)


_sanitize_name_cached = functools.lru_cache(maxsize=512)(_sanitize_name)
ENVIRONMENT_SECRETS = EnvironmentSecrets(on_change=_sanitize_name_cached.cache_clear)
_NO_RUN_SECRETS = KnownSecrets(ENVIRONMENT_SECRETS)
