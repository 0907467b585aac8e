"""What only the outermost span of a run has: the run's name and id, progress reports, watchers and a flush."""

from typing import TYPE_CHECKING
from uuid import UUID

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._export.destination import Destination
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.flushing import flush_destination
from lanetrace_otel._tracing.operation import Operation, State
from lanetrace_otel._tracing.outcomes import EndReason
from lanetrace_otel._tracing.progress_timer import ProgressTimer
from lanetrace_otel._tracing.recent_runs import RecentRuns
from lanetrace_otel._tracing.run_metadata import build_tag_attributes
from lanetrace_otel._tracing.spans import Attributes
from lanetrace_otel._watch import RunSummary, notify_watchers

if TYPE_CHECKING:
    from lanetrace_otel._tracing.run import Run
    from lanetrace_otel._tracing.span_operation import SpanOperation

DEFAULT_RUN_NAME = "deepagents run"


class LocalRoot:
    def __init__(self, operation: Operation, run: Run, config: TracingConfig) -> None:
        wrapper = _find_outermost_wrapper(operation)
        run_id = (operation if run.graph and run.graph.has_run_id else wrapper).run_id
        self.run_name = config.run_name or run.given_name or wrapper.given_name or DEFAULT_RUN_NAME
        self.attributes: Attributes = {
            names.RUN_NAME: self.run_name,
            names.RUN_ID: str(run_id) if type(run_id) is UUID else sanitize_name(run_id),
        }
        if run.tags and operation.scope:
            self.attributes |= build_tag_attributes(run.tags, operation.scope.foreign_values.tags)
        self._flushes: list[tuple[Destination, bool]] = []
        self._timer: ProgressTimer | None = None
        self._summary: RunSummary | None = None

    def add_destination(self, destination: Destination, *, flush_on_end: bool) -> None:
        """An outermost run also flushes the destinations of the runs inside it."""
        if (destination, flush_on_end) not in self._flushes:
            self._flushes.append((destination, flush_on_end))

    def handle_span_start(self, operation: SpanOperation, *, is_outermost: bool) -> None:
        assert operation.scope and operation.span and operation.totals
        runtime = get_runtime()
        operation.scope.open_operations.register_exit_hook(operation.scope.destination)
        runtime.get_service(RecentRuns).add_run(operation.span.get_span_context(), operation.scope)
        if operation.is_sampled and (interval := operation.scope.config.progress_seconds):
            self._timer = runtime.get_service(ProgressTimer)
            self._timer.add_run(self, operation, interval)
        if is_outermost and not (operation.container and operation.container.state is not State.OPEN):
            self._summary = RunSummary(operation.span.get_span_context(), operation.totals)
            notify_watchers(self._summary)

    def handle_span_stop(self) -> None:
        if self._timer:
            self._timer.remove_run(self)

    def handle_span_end(self, end_reason: EndReason | None) -> None:
        if self._summary:
            self._summary.set_end_reason(end_reason)

    def flush_destinations(self) -> None:
        """Called inside the callback that ends the run."""
        for destination, flush_on_end in self._flushes:
            flush_destination(destination, flush_on_end=flush_on_end)


def _find_outermost_wrapper(operation: Operation) -> Operation:
    """`with_retry` and `with_fallbacks` keep the name and the id that the caller gave, and pass neither on."""
    while operation.parent and not operation.parent.is_container:
        operation = operation.parent
    return operation
