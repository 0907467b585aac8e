"""A run of a graph or a chain that is not an agent."""

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from langgraph.types import Command

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._export.destination import Destination
from lanetrace_otel._framework.graphs import GraphInfo
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._framework.pii import PiiRedactor
from lanetrace_otel._framework.state import get_state_messages
from lanetrace_otel._genai.messages import MessageEncoder
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing import purposes
from lanetrace_otel._tracing.errors import Failure
from lanetrace_otel._tracing.marker import get_marker_config
from lanetrace_otel._tracing.outcomes import EndReason, Omission, Outcome
from lanetrace_otel._tracing.recent_runs import RecentRuns
from lanetrace_otel._tracing.run import Run
from lanetrace_otel._tracing.scope import RunScope

if TYPE_CHECKING:
    from lanetrace_otel._tracing.model_call import ModelCall


class WorkflowHistory:
    """What the agents that have run in each graph require of its spans. A checkpoint brings their messages back."""

    survives_fork = True

    def __init__(self) -> None:
        self._private_graphs: weakref.WeakSet[object] = weakref.WeakSet()
        self._redactors: weakref.WeakKeyDictionary[object, dict[str, PiiRedactor]] = weakref.WeakKeyDictionary()

    def mark_private(self, graph: GraphInfo) -> None:
        self._private_graphs.add(graph.key)

    def is_private(self, graph: GraphInfo) -> bool:
        return graph.key in self._private_graphs

    def add_redactors(self, graph: GraphInfo, redactors: Iterable[PiiRedactor]) -> None:
        """Keeps one for each type, because a node may build a new agent in every run."""
        self._redactors.setdefault(graph.key, {}).update({redactor.pii_type: redactor for redactor in redactors})

    def get_redactors(self, graph: GraphInfo) -> list[PiiRedactor]:
        return list(self._redactors.get(graph.key, {}).values()) if self._redactors else []


class WorkflowRun(Run):
    """A chain, and a graph that is not traced itself, start their span only when something in them needs one."""

    _last_end_reason: EndReason | None = None  # of its latest agent or model call
    _omits_state = False  # an agent in it sends its content elsewhere
    _state_omission: Omission | None = None
    _question_omission: Omission | None = None

    def start(self, event: CallbackEvent) -> None:
        self.name = sanitize_name(event.get("name") or "")
        self._resolve_scope()
        if self.scope and self.graph:
            self._start_workflow_span(event, None)

    def get_call_purpose(self) -> str:
        return purposes.NODE if self.graph else purposes.CHAIN

    def ensure_span(self, root_config: TracingConfig | None = None) -> None:
        if self.span is None and self.scope:
            with self.lock:
                if self.span is None:
                    self._start_workflow_span(None, root_config)

    def handle_model_stop(self, call: ModelCall) -> None:
        if call.outcome is Outcome.ERROR:
            self._last_end_reason = EndReason.MODEL_FAILED
        elif call.outcome is Outcome.LLM_RESULT:
            self._last_end_reason = call.get_end_reason() or EndReason.ANSWERED

    def handle_inner_start(self, scope: RunScope, config: TracingConfig | None, *, has_own_scope: bool) -> None:
        """The state of a workflow holds the messages of its agents, so their content rules apply to it."""
        with self.lock:
            if has_own_scope and config and self.scope is None and self.graph:
                self.scope = RunScope.create(config, scope.destination, self.metadata, is_join_only=True)
                self._has_own_scope = True
            if self.scope is None:
                return
            if self.scope.destination == scope.destination:
                self.ensure_span(config if config and config.run_name else None)
                if has_own_scope:
                    scope.share_known_secrets(self.scope)
            if new_redactors := [each for each in scope.redactors if each not in self.scope.redactors]:
                self.scope.add_redactors(new_redactors)
                if self.graph:
                    get_runtime().get_service(WorkflowHistory).add_redactors(self.graph, new_redactors)
            if config:
                self._apply_inner_config(config, scope.destination)
            self._update_content()
            if self.local_root and self.span:
                get_runtime().get_service(RecentRuns).add_run(self.span.get_span_context(), self.scope)

    def handle_inner_end(self, end_reason: EndReason) -> None:
        self._last_end_reason = end_reason

    def handle_inner_rewrite(self, omission: Omission, question_omission: Omission | None) -> None:
        self._state_omission = self._state_omission or omission
        self._question_omission = self._question_omission or question_omission

    def _start_workflow_span(self, event: CallbackEvent | None, root_config: TracingConfig | None) -> None:
        if self.graph and self.scope and self.scope.content:
            self.scope.add_redactors(self.graph.describe_workflow().get_inner_redactors())
            self.scope.add_redactors(get_runtime().get_service(WorkflowHistory).get_redactors(self.graph))
            if self.has_thread_id():
                self._apply_checkpoint_restrictions(self.graph, self.scope)
        self._start_run_span(event, root_config)

    def _apply_checkpoint_restrictions(self, graph: GraphInfo, scope: RunScope) -> None:
        """A checkpoint brings back the messages of agents that may not run this time."""
        history = get_runtime().get_service(WorkflowHistory)
        configs = list(filter(None, map(get_marker_config, graph.describe_workflow().get_inner_markers())))
        self._omits_state |= history.is_private(graph) and not configs
        for config in configs:
            destination = scope.destination if scope.is_from_middleware else config.resolver.resolve_destination()
            self._apply_inner_config(config, destination)

    def _apply_inner_config(self, config: TracingConfig, destination: Destination | None) -> None:
        if not (self.scope and (content := self.scope.content)):
            return
        if self.scope.destination == destination:
            self.scope.restrict_content(config.restriction)
        else:
            self._omits_state = True
        if self.graph and (self._omits_state or self.scope.content is not content):
            get_runtime().get_service(WorkflowHistory).mark_private(self.graph)

    def _update_content(self) -> None:
        if self.is_sampled and self.scope and self.content is not self.scope.content:
            self.content = self.scope.content
            self.encoder = MessageEncoder(self.content) if self.content else None

    def _record_output(self, state: Any) -> None:
        self.end_reason = self._last_end_reason or EndReason.ANSWERED
        if self.end_reason is EndReason.MODEL_FAILED:
            self.outcome = Outcome.ERROR
            self.failure = Failure("model_failed", is_origin=False)
        self._record_state(state, is_answer=True)

    def _get_outer_end_reason(self, state: Any) -> EndReason | None:
        is_neutral = self._last_end_reason is None and self.end_reason is EndReason.ANSWERED
        return None if is_neutral else super()._get_outer_end_reason(state)

    def _end_run(self, state: Any) -> None:
        self._record_input(state)
        super()._end_run(state)

    def _record_input(self, final_state: Any) -> None:
        """A question is taken from the final state, which has the messages in one form.

        That of a resumed run was an earlier run's input, and a hook may have kept it from that run's spans.
        """
        if not self._records_state():
            return
        messages = get_state_messages(final_state) if self.resumption is None else ()
        if self._question_omission:
            self._mark_omission(self._question_omission)
        elif any(getattr(message, "type", None) == "human" for message in reversed(messages)):
            self._record_state(final_state, is_answer=False)
        elif (inputs := self.inputs.update if isinstance(self.inputs, Command) else self.inputs) is not None:
            self._record_state(inputs, is_answer=False)

    def _records_state(self) -> bool:
        return bool(self.encoder and self.scope and not (self.scope.is_join_only or self._omits_state))

    @suppress_and_log_errors
    def _record_state(self, state: Any, *, is_answer: bool) -> None:
        if not (self.encoder and self._records_state()):
            return
        messages = get_state_messages(state)
        last_type = getattr(messages[-1], "type", None) if messages else None
        if is_answer and last_type == "ai":
            self._content_attributes |= self.encoder.encode_answer(state)
        elif not is_answer and last_type in ("human", "ai", "tool"):
            self._content_attributes |= self.encoder.encode_question(messages)
        elif self._state_omission and (is_answer or self._state_omission is Omission.REWRITTEN):
            # The input predates every response and result, but a hook may have rewritten its older messages.
            self._mark_omission(self._state_omission)
        else:
            name = names.OUTPUT_MESSAGES if is_answer else names.INPUT_MESSAGES
            self._content_attributes[name] = self.encoder.encode_value(state, is_answer=is_answer)
