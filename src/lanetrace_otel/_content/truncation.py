"""Truncates JSON values to a number of characters, longest values first."""

from bisect import bisect_right
from typing import Any

from lanetrace_otel._text import ELLIPSIS, dump_json, quote_json

MIN_RECORD_CHARS = 192  # a few complete records are more useful than many fragments

_MIN_VALUE_CHARS = 24  # with fewer characters than this for each value, keep fewer entries
_MIN_FIELD_CHARS = 8  # used instead if that keeps every key of a dictionary
_CONTAINER_OVERHEAD_CHARS = len("{}") + len(',"…":"…"')


def allocate_chars(sizes: list[int], limit: int) -> list[int]:
    """Divide `limit` so that small values stay complete, and large values share the remainder equally."""
    allocations = list(sizes)
    remaining_chars = limit
    for rank, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        allocations[index] = min(sizes[index], remaining_chars // (len(sizes) - rank))
        remaining_chars -= allocations[index]
    return allocations


def truncate_json(value: Any, limit: int) -> Any:
    """Truncate `value` so that its JSON has at most `limit` (3 or more) characters. An ellipsis marks each gap."""
    return _truncate_value(value, len(dump_json(value)), limit)


def _truncate_value(value: Any, size: int, limit: int) -> Any:
    if size <= limit:
        return value
    if isinstance(value, str):
        return _find_longest_prefix(value, limit - len(ELLIPSIS)) + ELLIPSIS
    if limit < _CONTAINER_OVERHEAD_CHARS or not isinstance(value, list | dict):
        return ELLIPSIS
    if isinstance(value, list):
        items = _truncate_entries(value, [len(",")] * len(value), limit, prefer_all_entries=False)
        return items if len(items) == len(value) else [*items, ELLIPSIS]
    overheads = [len(quote_json(key)) + len(":,") for key in value]
    items = _truncate_entries(list(value.values()), overheads, limit, prefer_all_entries=True)
    fields = dict(zip(value, items, strict=False))
    return fields if len(fields) == len(value) else fields | {ELLIPSIS: ELLIPSIS}


def _find_longest_prefix(text: str, limit: int) -> str:
    """Find the longest prefix of `text` whose JSON has at most `limit` characters."""
    prefix = text[: max(0, limit - len('""'))]
    excess_chars = len(quote_json(prefix)) - limit
    if excess_chars <= 0:
        return prefix
    min_length = max(0, len(prefix) - excess_chars)
    lengths = range(len(prefix) + 1)
    end = bisect_right(lengths, limit, lo=min_length + 1, key=lambda length: len(quote_json(text[:length])))
    return text[: end - 1]


def _truncate_entries(values: list[Any], overheads: list[int], limit: int, *, prefer_all_entries: bool) -> list[Any]:
    available_chars = limit - _CONTAINER_OVERHEAD_CHARS
    sizes = _measure_useful_entries(values, overheads, available_chars)
    if prefer_all_entries and len(sizes) < len(values):
        all_sizes = sizes + [len(dump_json(value)) for value in values[len(sizes) :]]
        if sum(overheads) + sum(min(size, _MIN_FIELD_CHARS) for size in all_sizes) <= available_chars:
            sizes = all_sizes
    allocations = allocate_chars(sizes, available_chars - sum(overheads[: len(sizes)]))
    return list(map(_truncate_value, values, sizes, allocations, strict=False))


def _measure_useful_entries(values: list[Any], overheads: list[int], available_chars: int) -> list[int]:
    """Return the sizes of as many of the first `values` as can each keep a useful number of characters."""
    sizes: list[int] = []
    for value, overhead in zip(values, overheads, strict=True):
        size = len(dump_json(value))
        min_chars = MIN_RECORD_CHARS if sizes and isinstance(value, (list, dict)) else _MIN_VALUE_CHARS
        available_chars -= overhead + min(size, min_chars)
        if available_chars < 0:
            break
        sizes.append(size)
    return sizes
