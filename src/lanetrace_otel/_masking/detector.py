"""The definition of a detector, and the state that detectors share while they scan one text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lanetrace_otel._masking.keywords import Keyword, Strength, find_keywords, is_pagination_key, normalize_key
from lanetrace_otel._masking.normalization import TextRange, blank_ranges, normalize_text
from lanetrace_otel._masking.prefilter import Prefilter

_MAX_KEY_DISTANCE_CHARS = 80
_KEY_BEFORE_VALUE = re.compile(r"""(?<![\w-])([\w-]++)[\\"']*+(?: ?[:=] ?|(?<=-token) )[\\"']*+\Z""")


class Scan:
    """One text. What several detectors need is computed once, on first use. All versions share their indices."""

    __slots__ = ("_assigned_ranges", "_keywords", "_normalized_text", "_unassigned_text", "text", "unmasked_keys")

    def __init__(self, text: str, unmasked_keys: frozenset[str]) -> None:
        self.text = text
        self.unmasked_keys = unmasked_keys
        self._normalized_text: str | None = None
        self._keywords: list[Keyword] | None = None
        self._assigned_ranges: list[TextRange] = []
        self._unassigned_text: str | None = text

    def get_normalized_text(self) -> str:
        if self._normalized_text is None:
            self._normalized_text = normalize_text(self.text)
        return self._normalized_text

    def get_keywords(self) -> list[Keyword]:
        if self._keywords is None:
            text = self.get_normalized_text()
            self._keywords = find_keywords(text)
            if self.unmasked_keys:
                self._keywords = [each for each in self._keywords if not self._is_unmasked(text[each.start : each.end])]
        return self._keywords

    def weaken_keyword(self, index: int) -> None:
        """Record that a keyword has its everyday meaning here, and so says little about the fields near it."""
        keywords = self.get_keywords()
        keywords[index] = keywords[index]._replace(strength=Strength.WEAK)

    def is_exempt_key(self, key: str) -> bool:
        """Return whether the heuristic detectors must keep the value of `key`."""
        return is_pagination_key(key) or self._is_unmasked(key)

    def find_key_before(self, index: int) -> str:
        """Return the key whose value starts at `index`, or "" if there is none."""
        match = _KEY_BEFORE_VALUE.search(self.text, max(0, index - _MAX_KEY_DISTANCE_CHARS), index)
        return match[1] if match else ""

    def add_assigned_range(self, text_range: TextRange) -> None:
        """Record the value of a keyword, so that the heuristic detectors skip it."""
        self._assigned_ranges.append(text_range)
        self._unassigned_text = None

    def get_unassigned_text(self) -> str:
        """Return the text with spaces in place of the assigned values."""
        if self._unassigned_text is None:
            self._unassigned_text = blank_ranges(self.text, self._assigned_ranges)
        return self._unassigned_text

    def get_unassigned_normalized_text(self) -> str:
        normalized = self.get_normalized_text()
        if normalized is self.text:
            return self.get_unassigned_text()
        return blank_ranges(normalized, self._assigned_ranges)

    def _is_unmasked(self, key: str) -> bool:
        return bool(self.unmasked_keys) and normalize_key(key) in self.unmasked_keys


@dataclass(frozen=True, slots=True)
class Detector:
    """`find_secrets` must take linear time. It is called only if one of `prefilters` matches the text."""

    prefilters: tuple[Prefilter, ...]
    find_secrets: Callable[[Scan], Iterable[TextRange]]
