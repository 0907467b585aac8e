"""Applies the application's redactors."""

import re
from collections.abc import Callable

from pydantic_core import from_json

from lanetrace_otel._text import TextCache, quote_json

type Redactor = Callable[[str], str]

_MAX_JSON_NESTING = 4
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?:(?P<closing_quote>")|\\?\Z)', re.DOTALL)


class RedactorChain:
    """The redactors of one agent in one run. A text that recurs is redacted once."""

    __slots__ = ("_redactors", "_results")

    def __init__(self, redactors: tuple[Redactor, ...]) -> None:
        self._redactors = redactors
        self._results = TextCache[str]()

    def redact(self, text: str) -> str:
        redacted = self._results.get(text)
        if redacted is None:
            redacted = self._redact_nested(text, depth=0)
            self._results.add(text, redacted)
        return redacted

    def _redact_nested(self, text: str, depth: int) -> str:
        # In JSON, an escape sequence can be inside an address, or remove the word boundary before a card number.
        if "\\" in text and depth < _MAX_JSON_NESTING:
            text = _JSON_STRING.sub(lambda string: self._redact_json_string(string, depth), text)
        for redactor in self._redactors:
            text = redactor(text)
            if not isinstance(text, str):
                raise TypeError(f"redact must return str, got {type(text).__name__}")
        return text

    def _redact_json_string(self, string: re.Match[str], depth: int) -> str:
        """The last string of a truncated text has no closing quote."""
        if "\\" not in string[0]:
            return string[0]
        try:
            decoded: str = from_json(string[0], allow_partial="trailing-strings")
        except ValueError:  # quotes in text that is not JSON
            return string[0]
        redacted = self._redact_nested(decoded, depth + 1)
        if redacted == decoded:
            return string[0]
        encoded = quote_json(redacted)
        return encoded if string["closing_quote"] else encoded.removesuffix('"')
