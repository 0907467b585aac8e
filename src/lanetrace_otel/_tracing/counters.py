"""Counts the attempts at an operation, and the repeats of a tool call, within one run."""

import threading
from collections.abc import Hashable
from typing import Any

MAX_DISTINCT_CALLS = 4096


class AttemptCounter:
    """An operation that starts with the key of one that failed is its next attempt."""

    def __init__(self) -> None:
        self._failed_attempts: dict[Hashable, int] = {}  # each method is one atomic dict operation, so it needs no lock

    def start_attempt(self, key: Hashable) -> int:
        """Return the number of the attempt, from 1."""
        return self._failed_attempts.pop(key, 0) + 1

    def record_failure(self, key: Hashable, attempt: int) -> None:
        self._failed_attempts[key] = attempt


class RepeatCounter:
    """Counts calls of the same tool with equal arguments."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[int, tuple[int, str | None]] = {}  # the count, and the id of the latest call

    def count_call(self, name: str, arguments: Any, call_id: str | None, *, is_retry: bool) -> int:
        """Return how often the call has been made, including this time. A retry is not counted."""
        try:
            key = hash((name, _build_fingerprint(arguments)))
        except RuntimeError, ValueError:  # cyclic or changing arguments, which no model wrote
            return 1
        with self._lock:
            count, latest_id = self._calls.get(key, (0, None))
            if count and is_retry and call_id and call_id == latest_id:
                return count
            if count or len(self._calls) < MAX_DISTINCT_CALLS:
                self._calls[key] = count + 1, call_id
        return count + 1


def _build_fingerprint(value: Any) -> Hashable:
    """Return the same value for equal arguments, regardless of the order of their keys."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return frozenset(zip(value, map(_build_fingerprint, value.values()), strict=True))
    if isinstance(value, (list, tuple)):
        return tuple(map(_build_fingerprint, value))
    if value is None or isinstance(value, (int, float)):
        return None, repr(value)  # -1 and -2 have the same hash; no list has None in its fingerprint
    return id(value)
