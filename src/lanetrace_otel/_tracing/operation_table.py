"""The open operations of one top-level invocation, by LangChain's run id."""

import logging
from typing import NamedTuple

from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._logging import log_once
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.outcomes import Abandoned

_DUPLICATE_WARNING = "One invocation has several open runs with the same run_id, so some of its calls are not traced."


class _Collision(NamedTuple):
    """A run id that several open runs have."""

    first: list[Operation]  # the one that had it first, until that ends
    parent_run_ids: list[object]  # of the others, which are not traced


class OperationTable:
    """Fails closed if an id is ambiguous: nothing that names it is traced, so no span gets another's content."""

    __slots__ = ("_collisions", "operations")

    def __init__(self) -> None:
        self.operations: dict[object, Operation] = {}
        self._collisions: dict[object, _Collision] = {}

    def is_ambiguous(self, run_id: object) -> bool:
        return bool(self._collisions) and get_key(run_id) in self._collisions

    def add_operation(self, operation: Operation) -> bool:
        """Return False if the operation's id is taken. It is then discarded."""
        key = get_key(operation.run_id)
        if key not in self._collisions and self.operations.setdefault(key, operation) is operation:
            return True
        log_once("duplicate run_id", logging.WARNING, _DUPLICATE_WARNING)
        operation.discard()
        collision = self._collisions.setdefault(key, _Collision([], []))
        collision.parent_run_ids.append(operation.parent_run_id)
        if first := self.operations.pop(key, None):
            collision.first.append(first)
        for first in collision.first:
            if first.parent_run_id == operation.parent_run_id:  # their end callbacks cannot be told apart either
                first.abort(Abandoned())
        return False

    def pop_operation(self, event: CallbackEvent) -> Operation | None:
        """Return the operation that an end or error callback is about."""
        key = get_key(event["run_id"])
        if not (self._collisions and (collision := self._collisions.get(key))):
            return self.operations.pop(key, None)
        if (parent_run_id := event.get("parent_run_id")) not in collision.parent_run_ids:
            return collision.first.pop() if collision.first else None
        collision.parent_run_ids.remove(parent_run_id)
        if not collision.parent_run_ids:
            if collision.first:
                self.operations[key] = collision.first[0]
            self._collisions.pop(key, None)
        return None


def get_key(run_id: object) -> object:
    return getattr(run_id, "int", run_id)  # a UUID's own hash is slow
