"""The operations whose spans are open, so that an exit or a fork can end them."""

import os
from typing import TYPE_CHECKING

from lanetrace_otel._export.destination import Destination
from lanetrace_otel._export.worker import register_before_exit
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.outcomes import Abandoned

if TYPE_CHECKING:
    from lanetrace_otel._tracing.operation import Operation

MAX_EXIT_HOOKS = 256


class OpenOperations:
    survives_fork = True  # the child discards what it inherits

    def __init__(self) -> None:
        self._operations: dict[Operation, None] = {}  # an ordered set
        self._hooked_tracers: dict[int, object] = {}  # by id, because a tracer may be unhashable

    def add_operation(self, operation: Operation) -> None:
        self._operations[operation] = None

    def remove_operation(self, operation: Operation) -> None:
        self._operations.pop(operation, None)

    def get_operations(self) -> list[Operation]:
        """Oldest first."""
        return list(self._operations)

    def register_exit_hook(self, destination: Destination) -> None:
        """The hook is registered again for each provider of the application, so that it runs before its shutdown."""
        tracer = None if destination.pipeline else destination.tracer
        if id(tracer) not in self._hooked_tracers and len(self._hooked_tracers) < MAX_EXIT_HOOKS:
            self._hooked_tracers[id(tracer)] = tracer
            register_before_exit(self._abandon_operations)

    def reset_after_fork(self) -> None:
        for operation in self.get_operations():
            operation.discard()
        self._operations.clear()
        self._hooked_tracers.clear()

    def _abandon_operations(self) -> None:
        for operation in self.get_operations():
            operation.abort(Abandoned())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: get_runtime().get_service(OpenOperations).reset_after_fork())
