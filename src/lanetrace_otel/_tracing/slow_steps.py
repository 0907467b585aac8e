"""Gives spans to the parts of an agent's run that no call accounts for. A fast run gets none."""

import threading
from typing import TYPE_CHECKING

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.spans import write_span

if TYPE_CHECKING:
    from lanetrace_otel._tracing.agent_run import AgentRun

MAX_STEP_SPANS = 20


class SlowStepTracker:
    """The time of one agent run up to which every slow part has a span."""

    def __init__(self, start_time: int) -> None:
        self.threshold = get_runtime().slow_step_nanoseconds
        self.accounted_until = start_time
        self._lock = threading.Lock()
        self._span_count = 0

    def account_until(self, time: int) -> None:
        if time > self.accounted_until:
            self.accounted_until = time

    def reserve_span(self, end_time: int) -> bool:
        """Account for the time until `end_time`. Return False if the run has `MAX_STEP_SPANS` already."""
        with self._lock:
            self.account_until(end_time)
            self._span_count += 1
            return self._span_count <= MAX_STEP_SPANS

    def write_step(self, run: AgentRun, name: str, start_time: int, end_time: int) -> None:
        if run.scope and self.reserve_span(end_time):
            attributes = {names.EVENT: "step", names.STEP_SLOW: True}
            write_span(run.scope, run.span, f"step {name}", attributes, start_time, end_time)

    def write_gap(self, run: AgentRun, end_time: int) -> None:
        """Checkpoints, a slow reader of the stream, or several hooks that are each below the threshold."""
        if end_time - self.accounted_until >= self.threshold and not has_open_span(run, end_time):
            self.write_step(run, "between nodes", self.accounted_until, end_time)


def has_open_span(operation: Operation, time: int) -> bool:
    """Whether a span inside `operation` that started before `time` is still open."""
    return any(
        child.start_time < time if child.span else has_open_span(child, time) for child in list(operation.children)
    )
