"""Copies lists and dictionaries, because the agent's code may mutate them."""

from typing import Any

MAX_SNAPSHOT_ITEMS = 4096

_MUTABLE_TYPES = frozenset((list, dict))


def take_snapshot(value: Any, max_items: int = MAX_SNAPSHOT_ITEMS) -> Any:
    """Return a copy that equals `value` until that is mutated. Items past about `max_items` are shared."""
    if type(value) not in _MUTABLE_TYPES or len(value) > max_items:
        return value
    snapshot = value.copy()
    is_list = type(value) is list
    if _MUTABLE_TYPES.isdisjoint(map(type, snapshot if is_list else snapshot.values())):
        return snapshot
    max_child_items = max_items // (len(value) + 1)
    for key, item in enumerate(snapshot) if is_list else snapshot.items():
        if type(item) in _MUTABLE_TYPES:
            snapshot[key] = take_snapshot(item, max_child_items)
    return snapshot
