"""Copies a bounded part of any Python value to a JSON value, without calling its `repr` or consuming it."""

import dataclasses
import datetime
import math
from collections import deque
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import from_json

from lanetrace_otel._content.sanitizer import Sanitizer
from lanetrace_otel._content.truncation import MIN_RECORD_CHARS
from lanetrace_otel._masking import MASK, build_blob_part
from lanetrace_otel._masking.fields import is_secret_field
from lanetrace_otel._masking.keywords import MAX_KEY_CHARS, is_cursor_key
from lanetrace_otel._text import ELLIPSIS, dump_json

_MAX_DEPTH = 32
_MAX_INT_BITS = 256
_MAX_READ_FACTOR = 8  # times the limit
_MIN_STRING_CHARS = 40
_MIN_FIELD_CHARS = 8
_MAX_SECRET_CHARS = 200
_MAX_FLAT_ENTRIES = 16
_MAX_FLAT_NUMBER = 2**63
_BASE64_JSON_PREFIX = "eyJ"
_CURSOR_LABEL = "cursor="
_SEQUENCE_TYPES = (list, tuple, set, frozenset, deque)
_NUMBER_TYPES = (int, float, bool)
_PRINTABLE_TYPES = (datetime.date, datetime.time, datetime.timedelta, Decimal, UUID, PurePath, complex, range)


def sanitize_value(sanitizer: Sanitizer, value: Any, limit: int, *, has_media_blocks: bool = True) -> Any:
    """Return a safe JSON value, which may still need `truncate_json` to fit `limit`."""
    masker = sanitizer.masker
    flat_text = None if sanitizer.has_redactors else _join_flat_dict(value, limit)
    if flat_text and masker.is_clean_in_any_context(flat_text):
        return value.copy()
    latest_secret = masker.known_secrets.latest_value
    copied = _ValueCopier(sanitizer, limit, has_media_blocks).copy(value, limit)
    if masker.known_secrets.latest_value is not latest_secret:  # a string before the secret's name may contain it
        copied = _ValueCopier(sanitizer, limit, has_media_blocks).copy(value, limit)
    if not isinstance(copied, list | dict):
        return copied
    encoded = dump_json(copied)
    masked = masker.mask_json(encoded)
    return copied if masked == encoded else from_json(masked)


def _join_flat_dict(value: Any, limit: int) -> str | None:
    """Join the text of a small dictionary of scalars, as most arguments are, so that one scan can check it."""
    if type(value) is not dict or len(value) > _MAX_FLAT_ENTRIES:
        return None
    if "type" in value or "data" in value:  # it may be a media block
        return None
    texts: list[str] = []
    for key, item in value.items():
        if type(key) is not str or len(key) > MAX_KEY_CHARS:
            return None
        if type(item) is str and len(item) <= limit:
            texts += key, item
        elif type(item) in _NUMBER_TYPES and abs(item) < _MAX_FLAT_NUMBER:
            texts.append(f"{key} {item}")  # as in {"pin": 1234}
        elif item is None:
            texts.append(key)
        else:
            return None
    return " ".join(texts)


class _ValueCopier:
    """Makes one copy.

    A long value uses up only a fraction of its container's `budget`, because it will be truncated in favor of the
    entries after it. `_max_read_chars` bounds the work in total.
    """

    __slots__ = ("_ancestor_ids", "_has_media_blocks", "_is_in_secret", "_max_read_chars", "_read_chars", "_sanitizer")

    def __init__(self, sanitizer: Sanitizer, limit: int, has_media_blocks: bool, *, is_in_secret: bool = False) -> None:
        self._sanitizer = sanitizer
        self._has_media_blocks = has_media_blocks
        self._is_in_secret = is_in_secret
        self._max_read_chars = _MAX_READ_FACTOR * limit
        self._read_chars = 0
        self._ancestor_ids: list[int] = []

    def copy(self, value: Any, budget: int) -> Any:
        self._read_chars += 1
        try:
            if isinstance(value, str):
                text = self._sanitizer.sanitize_text(value, max(budget, _MIN_STRING_CHARS))
                self._read_chars += len(text) + len('""')
                return text
            if value is None or isinstance(value, bool):
                return value
            if isinstance(value, (int, float)):
                return self._copy_number(value)
            if id(value) in self._ancestor_ids:
                return "<cycle>"
            if len(self._ancestor_ids) >= _MAX_DEPTH:
                return ELLIPSIS
            self._ancestor_ids.append(id(value))
            try:
                return self._copy_object(value, budget)
            finally:
                self._ancestor_ids.pop()
        except Exception:  # a container that raises or changes during iteration
            return self._build_placeholder(value)

    def _copy_number(self, number: float) -> float | str:
        if isinstance(number, int):
            if number.bit_length() > _MAX_INT_BITS:
                return f"<int of {number.bit_length()} bits>"
            return self._sanitizer.sanitize_number(int(number))
        return self._sanitizer.sanitize_number(float(number)) if math.isfinite(number) else str(float(number))

    def _copy_object(self, value: Any, budget: int) -> Any:
        if isinstance(value, dict):
            blob_part = build_blob_part(value) if self._has_media_blocks else None
            return blob_part or self._copy_mapping(value, budget)
        if isinstance(value, _SEQUENCE_TYPES):
            return self._copy_items(value, budget)
        if isinstance(value, Mapping):
            return self._copy_mapping(value, budget)
        if (fields := get_public_fields(value)) is not None:
            return self._copy_mapping(fields, budget)
        if isinstance(value, Enum):
            return self.copy(value.name, budget)
        if isinstance(value, bytes | bytearray | memoryview):
            return f"<{len(value)} bytes>"
        if isinstance(value, _PRINTABLE_TYPES):
            return self.copy(str(value), budget)
        return self._build_placeholder(value)

    def _copy_items(self, values: Iterable[Any], budget: int) -> list[Any]:
        items: list[Any] = []
        for value in values:
            start = self._read_chars
            if budget <= 0 or start > self._max_read_chars:
                items.append(ELLIPSIS)
                break
            items.append(self.copy(value, budget))
            size = self._read_chars - start
            is_record = type(items[-1]) in (list, dict)
            budget -= min(size, MIN_RECORD_CHARS if is_record else _MIN_STRING_CHARS + size // 4)
        return items

    def _copy_mapping(self, fields: Mapping[Any, Any], budget: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        unmasked_keys = self._sanitizer.masker.unmasked_keys
        for raw_key, value in fields.items():
            if budget <= 0 or self._read_chars > self._max_read_chars:
                entries[ELLIPSIS] = ELLIPSIS
                break
            name = raw_key if isinstance(raw_key, str) else str(self.copy(raw_key, budget))
            key = self._sanitizer.sanitize_text(name, MAX_KEY_CHARS)
            if key in entries:  # different keys can have the same replacement
                key = f"{key} ({len(entries) + 1})"
            key_size = len(key) + len('"":')
            self._read_chars += key_size
            start = self._read_chars
            if is_secret_field(name, value, fields, unmasked_keys):
                entries[key] = self._mask_value(value, budget)
            elif type(value) is str and value.startswith(_BASE64_JSON_PREFIX) and is_cursor_key(key):
                # Without its key, the detectors would take the cursor for a JWT.
                entries[key] = self.copy(_CURSOR_LABEL + value, budget + len(_CURSOR_LABEL)).removeprefix(_CURSOR_LABEL)
            else:
                entries[key] = self.copy(value, budget)
            size = self._read_chars - start
            budget -= key_size + min(size, _MIN_FIELD_CHARS + size // 16)
        return entries

    def _mask_value(self, value: Any, budget: int) -> Any:
        """Return the mask, and add the start of `value` to the run's known secrets."""
        if isinstance(value, str):
            secret = value
        elif self._is_in_secret:
            return self.copy(value, budget)
        else:
            copier = _ValueCopier(self._sanitizer, _MAX_SECRET_CHARS, self._has_media_blocks, is_in_secret=True)
            secret = dump_json(copier.copy(value, _MAX_SECRET_CHARS))
        self._sanitizer.masker.known_secrets.add_distinctive_values(secret)
        self._read_chars += len(MASK)
        return MASK

    def _build_placeholder(self, value: Any) -> str:
        return self._sanitizer.sanitize_text(f"<{type(value).__name__}>", MAX_KEY_CHARS)


def get_public_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a pydantic model or a dataclass, without those that it excludes from its `repr`."""
    if isinstance(value, BaseModel):
        hidden_names = {name for name, field in type(value).model_fields.items() if not field.repr}
        return {name: item for name, item in BaseModel.__iter__(value) if name not in hidden_names}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    return None
