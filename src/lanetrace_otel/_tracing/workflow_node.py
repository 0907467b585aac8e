"""A node or a task of a graph that the user wrote."""

import asyncio
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework.cancellation import NodeTask, find_node_task
from lanetrace_otel._framework.graphs import WorkflowInfo
from lanetrace_otel._framework.metadata import CallbackEvent, get_namespace, get_thread_id, is_task
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._tracing.node import Node
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.spans import Attributes
from lanetrace_otel._tracing.tool_matching import match_results, match_results_of_failed_node


class WorkflowNode(Node):
    """It has a `step` span, unless it only wraps a subgraph."""

    _attempt = 1
    _task: NodeTask | None = None

    def __init__(self, parent: Operation, event: CallbackEvent, inputs: Any, workflow: WorkflowInfo) -> None:
        super().__init__(parent, event, inputs)
        self._workflow = workflow

    def create_task(self, parent: Operation, inputs: Any, event: CallbackEvent) -> Operation | None:
        """A task of the functional API is announced as a child of the code that called it."""
        if is_task(event.get("name") or "", event.get("metadata") or {}, get_namespace(self.metadata)):
            return WorkflowNode(parent, event, inputs, self._workflow)
        return None

    def get_call_purpose(self) -> str:
        return self.run.get_call_purpose()

    def start(self, event: CallbackEvent) -> None:
        super().start(event)
        if self.scope is None:
            return
        if self.run.graph and self.run.graph.is_async:
            self._watch_task()
        self._attempt = self.run.attempts.start_attempt(get_namespace(self.metadata))
        if self.name in self._workflow.wrapper_nodes:
            return
        # A RemoteGraph that is a node runs on a thread with the same id.
        if self.name in self._workflow.remote_nodes and (thread_id := get_thread_id(self.metadata)) is not None:
            self._attributes[names.HANDOFF_CONVERSATION_ID] = sanitize_name(thread_id)
        self._start_span()
        self._attributes |= self.run.build_child_attributes(self.scope, event)
        assert self.span
        self._activate_span(self.span)

    def handle_parent_stop(self, error: BaseException | None) -> None:
        self._end_if_timed_out()
        super().handle_parent_stop(error)

    def _watch_task(self) -> None:
        self._task = task = find_node_task()
        if task is None or task.supervisor is None:
            return
        if any(isinstance(node, WorkflowNode) and node._task == task for node in self.iter_ancestors()):
            self._task = task._replace(supervisor=None)  # the timeout is that of a node above
            return
        # LangGraph does not wait for a timed-out attempt, so this one can start before the last one's error callback.
        if earlier_attempt := self.run.replace_timed_node(get_namespace(self.metadata), self):
            earlier_attempt._end_if_timed_out()

    def _end_if_timed_out(self) -> None:
        if self._task and self._task.has_timed_out():
            self.abort(asyncio.CancelledError())

    def _describe_span(self) -> tuple[str, Attributes]:
        return f"step {sanitize_name(self.name)}", {names.EVENT: "step"}

    def _handle_output(self, output: Any, event: CallbackEvent) -> None:
        if self.scope:
            for answered in match_results(self, output):
                answered.end_calls()
            self.end()

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        if isinstance(error, asyncio.CancelledError) and self._task:
            seconds = (self.stop_time - self.start_time) / 1e9
            # LangGraph's own error reaches no callback at all if a retry or an error handler takes it.
            if node_error := self._task.create_error(self.name, seconds, has_raised=bool(event)):
                error = node_error
                if self.span is None:
                    self._start_span()
        self._record_interrupt(error)
        self._record_and_propagate_error(error)
        if self.failure:
            self.run.attempts.record_failure(get_namespace(self.metadata), self._attempt)
        for answered in match_results_of_failed_node(self, error):
            answered.end_calls()
        self.end()

    def _add_end_attributes(self) -> None:
        if self.failure or self._attempt > 1:
            self._attributes[names.ATTEMPT] = self._attempt

    def _release_references(self) -> None:
        super()._release_references()
        if self._task:
            self._task = None
            self.run.remove_timed_node(get_namespace(self.metadata), self)
