"""What agent and workflow runs have in common: a scope, totals, counters and pauses."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from langchain_core.messages import BaseMessage
from opentelemetry.context import Context

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._framework.graphs import GraphInfo
from lanetrace_otel._framework.introspection import LoopReader
from lanetrace_otel._framework.metadata import CallbackEvent, Metadata, get_thread_id, select_user_tags
from lanetrace_otel._framework.pii import PiiRedactor
from lanetrace_otel._framework.state import ToolRequest, get_unanswered_calls
from lanetrace_otel._genai.messages import MessageEncoder
from lanetrace_otel._genai.tool_calls import count_todos
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._metrics import Metrics
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing import interrupts
from lanetrace_otel._tracing.counters import AttemptCounter, RepeatCounter
from lanetrace_otel._tracing.interrupts import PausedTask, PauseStore, StoredPause
from lanetrace_otel._tracing.marker import get_marker_config
from lanetrace_otel._tracing.node import find_enclosing_node
from lanetrace_otel._tracing.operation import Operation, State
from lanetrace_otel._tracing.outcomes import EndReason, Omission, Outcome, RunStatus
from lanetrace_otel._tracing.resumption import Resumption, get_conversation_key
from lanetrace_otel._tracing.run_metadata import build_metadata_attributes, build_tag_attributes
from lanetrace_otel._tracing.scope import RunScope
from lanetrace_otel._tracing.scope_resolution import resolve_scope
from lanetrace_otel._tracing.span_operation import SpanOperation
from lanetrace_otel._tracing.spans import Attributes
from lanetrace_otel._tracing.totals import UsageTotals
from lanetrace_otel._tracing.workflow_node import WorkflowNode

if TYPE_CHECKING:
    from lanetrace_otel._tracing.model_call import ModelCall
    from lanetrace_otel._tracing.review import MessageReview

_STATUSES = {
    Outcome.ERROR: RunStatus.FAILED,
    Outcome.INTERRUPTED: RunStatus.INTERRUPTED,
    Outcome.CANCELLED: RunStatus.CANCELLED,
    Outcome.ABANDONED: RunStatus.CANCELLED,
}
# A workflow has these even if one of its nodes catches the exception that goes with them.
_INHERITED_END_REASONS = (EndReason.LIMIT, EndReason.MIDDLEWARE, EndReason.REFUSED)


class Run(SpanOperation):
    """On its own it stands for the run that a standalone call lacks, and has no span."""

    output_attributes = (names.OUTPUT_MESSAGES,)
    is_run = True
    may_reuse_id = False
    has_agent_nodes: ClassVar[bool] = False

    totals: UsageTotals
    name = ""
    encoder: MessageEncoder | None = None
    review: MessageReview | None = None
    resumption: Resumption | None = None
    paused_tasks: Sequence[PausedTask] = ()
    _has_own_scope = False  # and not one that it inherited
    _has_tool_error = False
    _tool_indexes: Mapping[str | None, int] = {}
    _last_framework_tags: object = None  # the latest tags of a child that had none of the caller's
    _breakpoint_loop: LoopReader | None = None

    def __init__(self, parent: Operation | None, event: CallbackEvent, inputs: Any, graph: GraphInfo | None) -> None:
        super().__init__(parent, event)
        self.inputs = inputs
        self.graph = graph
        self.metadata: Metadata = event.get("metadata") or {}
        self.tags = select_user_tags(tags) if (tags := event.get("tags")) else ()
        self.lock = threading.RLock()  # its nodes run in parallel
        self.totals = UsageTotals(self.totals if parent else None)
        self.attempts = AttemptCounter()
        self.repeats = RepeatCounter()
        self._timed_nodes: dict[str, WorkflowNode] = {}  # the open nodes that have a timeout, by namespace

    def start_standalone(self, name: str | None) -> bool:
        """Return whether `instrument()` traces the standalone call that this run stands for."""
        self.given_name = sanitize_name(name) if name else None
        self._resolve_scope()
        if self.scope and self.scope.content:
            self.encoder = MessageEncoder(self.scope.content)
        return self.scope is not None

    def attach_loop(self, loop: LoopReader, *, has_breakpoints: bool) -> None:
        self.resumption = Resumption.detect(self, loop)
        self._breakpoint_loop = loop if has_breakpoints else None

    def create_node(self, inputs: Any, event: CallbackEvent) -> Operation | None:
        return WorkflowNode(self, event, inputs, self.graph.describe_workflow()) if self.graph else None

    def has_thread_id(self) -> bool:
        return get_thread_id(self.metadata) is not None

    def get_status(self) -> RunStatus:
        return _STATUSES.get(self.outcome) or (RunStatus.FAILED if self._has_tool_error else RunStatus.COMPLETED)

    # What calls and nodes report to their run, or ask it.

    def ensure_span(self) -> None:
        """A call is about to start its span."""

    def build_child_attributes(self, scope: RunScope, event: CallbackEvent, name: str | None = None) -> Attributes:
        """Return the name, tags and metadata that the caller gave to one child, beyond those of this run."""
        attributes: Attributes = {}
        if scope.is_late:  # the child may be another tenant's
            return attributes
        if name:
            attributes[names.CALL_NAME] = sanitize_name(name)
        if (tags := event.get("tags")) != self._last_framework_tags:
            if user_tags := select_user_tags(tags or ()):
                attributes |= build_tag_attributes(user_tags, self.tags)
            if names.TAGS not in attributes:
                self._last_framework_tags = tags
        if scope.metadata_keys:
            metadata = scope.foreign_values.filter_metadata(event.get("metadata") or {})
            attributes |= build_metadata_attributes(scope.config, scope.metadata_keys, metadata)
        return attributes

    def record_question(self, messages: Sequence[BaseMessage], prompt_id: str | None) -> None:
        """The agent's own model is sent `messages`."""

    def handle_model_stop(self, call: ModelCall) -> None:
        """A model call of this run has returned or failed."""

    def reviews_responses(self) -> bool:
        """Whether a custom hook sees each response of the agent's model."""
        return False

    def runs_tools(self, requests: Sequence[ToolRequest]) -> bool:
        """Whether a response with these tool calls is followed by another turn."""
        return True

    def returns_directly(self, tool_name: str) -> bool:
        return False

    def is_known_tool(self, name: str) -> bool | None:
        """Return None if the run's tools are unknown."""
        return None

    def index_tool_calls(self, requests: Sequence[ToolRequest]) -> None:
        if len(requests) > 1:
            self._tool_indexes = {request.get("id"): index for index, request in enumerate(requests)}
        elif requests[0].get("id") in self._tool_indexes:  # some providers number the calls of each response from 0
            self._tool_indexes = {}

    def get_tool_index(self, call_id: str | None) -> int | None:
        return self._tool_indexes.get(call_id) if call_id else None

    def replace_timed_node(self, namespace: str, node: WorkflowNode) -> WorkflowNode | None:
        """Return the earlier attempt of `node`, if that is still open."""
        earlier_attempt = self._timed_nodes.get(namespace)
        self._timed_nodes[namespace] = node
        return earlier_attempt

    def remove_timed_node(self, namespace: str, node: WorkflowNode) -> None:
        if self._timed_nodes.get(namespace) is node:
            del self._timed_nodes[namespace]

    def get_decision(self, call_id: str | None) -> str | None:
        return self.resumption.get_decision(call_id) if self.resumption else None

    def record_tool_error(self) -> None:
        self._has_tool_error = True

    def record_todo_counts(self, counts: Attributes) -> None:
        if self.state is State.OPEN:
            self._attributes |= counts

    def add_paused_tasks(self, tasks: Sequence[PausedTask]) -> None:
        with self.lock:
            self.paused_tasks = [*self.paused_tasks, *tasks]
        if outer_node := find_enclosing_node(self):
            outer_node.add_inner_pauses(tasks)

    # What a run reports to the runs above it.

    def get_redactors(self) -> Sequence[PiiRedactor]:
        """Return the redactors that apply to every run below this one, even if this one is not traced."""
        return ()

    def handle_inner_start(self, scope: RunScope, config: TracingConfig | None, *, has_own_scope: bool) -> None:
        """A run with `scope` is about to start its span inside this one. `config` has its own options, if any."""

    def handle_inner_end(self, end_reason: EndReason) -> None:
        """A run directly inside this one has ended."""

    def handle_inner_rewrite(self, omission: Omission, question_omission: Omission | None) -> None:
        """An agent inside this run has not let a message through, and the state may hold the original."""

    # The start.

    def _resolve_scope(self) -> None:
        self._capture_context()
        config = get_marker_config(self.graph.marker) if self.graph else None
        self.scope, self._has_own_scope = resolve_scope(self, config, self._get_context())

    def _start_run_span(self, event: CallbackEvent | None, root_config: TracingConfig | None = None) -> None:
        """`event` is None if the start callback is over. `root_config` replaces the scope's for naming the run."""
        scope = self.scope
        assert scope
        scope.set_agent_name(self.name)
        if self.parent:
            self._notify_outer_runs(scope)
        if self._has_own_scope:
            self._start_root_span(self, root_config or scope.config)
        else:
            if self.run:
                self.run.ensure_span()
            self._start_span()
        if event and self.run and not self.local_root:
            given_name = self.given_name if self.given_name != self.name else None
            self._attributes |= self.run.build_child_attributes(scope, event, given_name)
        if event and self.container:
            self.container.handle_child_span_start(self.start_time)
        if get_metrics := scope.destination.get_metrics:
            get_metrics().add_open_run(self, self.name)
        if self.content:
            self.encoder = MessageEncoder(self.content)

    def _notify_outer_runs(self, scope: RunScope) -> None:
        config = scope.config if self._has_own_scope else get_marker_config(self.graph and self.graph.marker)
        outer_runs = [ancestor for ancestor in self.iter_open_ancestors() if isinstance(ancestor, Run)]
        for outer_run in outer_runs:
            scope.add_redactors(outer_run.get_redactors())
        if config or scope.redactors:
            for outer_run in reversed(outer_runs):
                outer_run.handle_inner_start(scope, config, has_own_scope=self._has_own_scope)

    def _describe_span(self) -> tuple[str, Attributes]:
        if self.is_agent:
            return f"invoke_agent {self.name}", {names.OPERATION: "invoke_agent", names.EVENT: "run"}
        attributes = {names.OPERATION: "invoke_workflow", names.EVENT: "workflow", names.WORKFLOW_NAME: self.name}
        return f"invoke_workflow {self.name}", attributes

    # The end.

    def _handle_output(self, output: Any, event: CallbackEvent) -> None:
        if "inputs" in event:  # a streamed chain knows its input only now
            self.inputs = event["inputs"]
        if self._breakpoint_loop and not self.paused_tasks and self._breakpoint_loop.is_at_breakpoint():
            tool_names = interrupts.get_tool_names(get_unanswered_calls(output))
            self.add_paused_tasks([PausedTask("", tool_names, (), (), self.scope)])
        if self.span is None:
            return
        if isinstance(output, dict) and "todos" in output:
            self._attributes |= count_todos(output["todos"]) or {}
        if self.paused_tasks:
            self.outcome = Outcome.INTERRUPTED
            self.end_reason = EndReason.PAUSED
        else:
            self._record_output(output)
        self._end_run(output)

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        self._record_and_propagate_error(error)
        if self.span is not None:
            self._end_run(None)

    def _record_output(self, state: Any) -> None:
        """Set the outcome, the end reason and the answer of a run that has returned `state`."""

    def _end_run(self, state: Any) -> None:
        """However the run ended. `state` is None unless it returned."""
        if self.paused_tasks:
            self._record_pause()
        if self.run and (end_reason := self._get_outer_end_reason(state)):
            self.run.handle_inner_end(end_reason)
        self.end()

    def _get_outer_end_reason(self, state: Any) -> EndReason | None:
        """Return the end reason of a workflow that returns with nothing else after this run, or None for no change."""
        has_returned = state is not None and not self.paused_tasks
        return self.end_reason if has_returned or self.end_reason in _INHERITED_END_REASONS else EndReason.ANSWERED

    def _record_pause(self) -> None:
        if not (self.is_sampled and self.scope and self.span):
            return
        if self.outcome is Outcome.INTERRUPTED:
            self._attributes |= interrupts.build_pause_attributes(self.paused_tasks, self.scope)
        self._content_attributes |= interrupts.build_payload_attributes(self.paused_tasks, self.scope)
        store = get_runtime().get_service(PauseStore)
        for task in self.paused_tasks:
            pause = StoredPause(
                self.span.get_span_context(), self.scope.destination, self.stop_time, task.gated_call_ids
            )
            store.add_pause(task.task_id or get_conversation_key(self), pause)

    def _add_end_attributes(self) -> None:
        assert self.scope and self.span and self.end_reason
        attributes = self._attributes
        attributes[names.RUN_STATUS] = self.get_status().value
        attributes[names.END_REASON] = self.end_reason.value
        attributes.update(self.totals.build_usage_attributes(has_prices=self.scope.prices is not None))
        attributes.update(self.totals.build_count_attributes())
        if (resumption := self.resumption) and resumption.has_tasks:
            attributes.update(resumption.build_attributes(self.start_time))
            self._content_attributes |= resumption.build_value_attributes(self.scope)
            if resumption.linked_pause:
                self.span.add_link(resumption.linked_pause.span_context)

    def _record_metrics(self, metrics: Metrics, seconds: float, exemplar: Context) -> None:
        labels = {
            names.OPERATION: "invoke_agent" if self.is_agent else "invoke_workflow",
            names.RUN_STATUS: self.get_status().value,
            names.END_REASON: self.end_reason and self.end_reason.value,
        }
        metrics.record_run(self._build_metric_labels() | labels, seconds, exemplar)

    def _release_references(self) -> None:
        super()._release_references()
        self.inputs = self.encoder = self._breakpoint_loop = None
