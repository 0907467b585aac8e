"""What model, tool and retriever calls have in common."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._tracing.node import Node
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.outcomes import EndReason
from lanetrace_otel._tracing.scope import RunScope
from lanetrace_otel._tracing.span_operation import SpanOperation
from lanetrace_otel._tracing.totals import UsageTotals

if TYPE_CHECKING:
    from lanetrace_otel._tracing.run import Run


class Call(SpanOperation):
    """A subclass starts its span with `_start_call_span`, and records its result in `_handle_result`."""

    run: Run
    scope: RunScope
    totals: UsageTotals
    is_standalone = False  # it was made outside any traced run
    is_main = False  # its message is meant for the conversation of its agent
    attempt = 1
    _attempt_key: Hashable = None

    def __init__(self, parent: Operation | None, event: CallbackEvent, start_time: int | None = None) -> None:
        super().__init__(parent, event, start_time)
        self.node = self.container if isinstance(self.container, Node) else None

    def inherit_scope(self) -> bool:
        """In the start callback: return whether the call is traced as a part of the run above it."""
        self._capture_context()
        return self.scope is not None

    def make_standalone(self, run: Run) -> None:
        """Trace the call on its own. `run` has no span, and holds what a run would."""
        assert run.scope and run.totals
        self.run = run
        self.scope = run.scope
        self.totals = run.totals
        self.node = None
        self.is_standalone = True

    def set_attempt(self, attempt: int) -> None:
        self.attempt = max(self.attempt, attempt)

    def _start_call_span(self, event: CallbackEvent, attempt_key: Hashable, given_name: str | None = None) -> None:
        """A call that starts with the `attempt_key` of one that failed is its next attempt."""
        self._attempt_key = attempt_key
        self.attempt = self.run.attempts.start_attempt(attempt_key)
        if self.is_standalone:
            self._start_root_span(self.run, self.scope.config)
        else:
            self.run.ensure_span()
            self._start_span()
            self._attributes |= self.run.build_child_attributes(self.scope, event, given_name)
        assert self.span
        if event.get("batch_size", 1) == 1:  # the calls of a batch start together, so none of them is current
            self._activate_span(self.span)
        if self.container:
            self.container.handle_child_span_start(self.start_time)
        if get_metrics := self.scope.destination.get_metrics:
            agent_name = self.scope.attributes.get(names.AGENT_NAME)
            get_metrics().add_open_call(self, agent_name, self.start_time, self.children)

    def _handle_output(self, output: Any, event: CallbackEvent) -> None:
        self.end_reason = EndReason.ANSWERED
        try:
            self._handle_result(output, event)
        except Exception:
            self.end()  # a span without its result is better than none
            raise

    def _handle_result(self, output: Any, event: CallbackEvent) -> None:
        """Record what the call returned, and end the span or leave that to the node."""
        raise NotImplementedError

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        self._record_call_error(error)
        self.end()

    def _record_call_error(self, error: BaseException) -> None:
        self._record_and_propagate_error(error)
        if self.failure:
            self.run.attempts.record_failure(self._attempt_key, self.attempt)

    def _export_after_holds(self) -> None:
        if not self.is_main:  # it is no part of an agent's conversation, so it may quote the result anywhere
            self.hook_holds += self.answer_holds
            self.answer_holds = ()
        super()._export_after_holds()

    def _get_answer_slot(self) -> object:
        return self.run, Call

    def _add_end_attributes(self) -> None:
        if self.failure or self.attempt > 1:
            self._attributes[names.ATTEMPT] = self.attempt
        if self.is_standalone:
            self._attributes |= self.totals.build_usage_attributes(has_prices=self.scope.prices is not None)
            self._attributes |= self.totals.build_count_attributes()
