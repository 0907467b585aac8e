"""Truncation, JSON serialization and caching of text."""

from json.encoder import encode_basestring
from typing import Any

from pydantic_core import to_json

ELLIPSIS = "…"

_MAX_CACHED_TEXT_COUNT = 256
_MAX_CACHED_CHARS = 4 * 2**20

quote_json = encode_basestring  # like `dump_json` for a string, but faster


class TextCache[T]:
    """Results by their input text, bounded in count and in total length. Threads may share it."""

    __slots__ = ("_results", "_total_chars", "get")

    def __init__(self) -> None:
        self._results: dict[str, T] = {}
        self._total_chars = 0
        self.get = self._results.get

    def add(self, text: str, result: T) -> None:
        if len(self._results) >= _MAX_CACHED_TEXT_COUNT or self._total_chars >= _MAX_CACHED_CHARS:
            self._results.clear()
            self._total_chars = 0
        self._results[text] = result
        self._total_chars += len(text)


def truncate_text(text: str, limit: int) -> str:
    """Return at most `limit` characters. Truncated text ends with `ELLIPSIS`."""
    if len(text) <= limit:
        return text
    return text[: limit - 1] + ELLIPSIS if limit > 0 else ""


def dump_json(value: Any) -> str:
    return to_json(value, inf_nan_mode="strings").decode()


def append_json_field(json_object: str, key: str, value: str) -> str:
    """Add a field to a compact, non-empty JSON object, which is much faster than serializing all of it again."""
    return f"{json_object[:-1]},{quote_json(key)}:{quote_json(value)}}}"


def join_json_array(encoded_items: list[str]) -> str:
    return f"[{','.join(encoded_items)}]"
