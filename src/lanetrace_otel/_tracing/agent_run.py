"""A run of an agent."""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework.agents import TOOLS_NODE, AgentInfo, Hook
from lanetrace_otel._framework.graphs import GraphInfo
from lanetrace_otel._framework.metadata import CallbackEvent, get_agent_name
from lanetrace_otel._framework.pii import PiiRedactor
from lanetrace_otel._framework.state import ToolRequest, get_last_message, get_state_messages, has_structured_response
from lanetrace_otel._genai.tool_calls import UNNAMED_SUB_AGENT
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import build_blob_part, build_media_uri_part, sanitize_name
from lanetrace_otel._tracing import purposes
from lanetrace_otel._tracing.agent_nodes import AgentNode, HookNode, StructuredResponseNode, ToolsNode
from lanetrace_otel._tracing.errors import Failure
from lanetrace_otel._tracing.model_call import ModelCall
from lanetrace_otel._tracing.model_node import ModelNode
from lanetrace_otel._tracing.node import Node
from lanetrace_otel._tracing.operation import Operation, State, UntracedOperation
from lanetrace_otel._tracing.outcomes import EndReason, Outcome
from lanetrace_otel._tracing.review import MessageReview
from lanetrace_otel._tracing.run import Run
from lanetrace_otel._tracing.slow_steps import SlowStepTracker
from lanetrace_otel._tracing.tool_call import find_enclosing_tool

DEFAULT_AGENT_NAME = "Orchestrator"


class GenericAgentRun(Run):
    """On its own it stands for a runnable of any kind that deepagents was given as a sub-agent."""

    is_agent = True

    last_call: ModelCall | None = None  # the call whose response, or failure, is the agent's latest
    _has_question = False

    def start(self, event: CallbackEvent) -> None:
        self._resolve_scope()
        if self.scope is None:
            return
        tool = find_enclosing_tool(self) if self.parent else None
        event_name = event.get("name") or ""
        own_name = event_name if tool and tool.is_handoff_to(event_name) else self._get_own_name()
        orchestrator_name = self.scope.config.orchestrator if self._has_own_scope else None
        self.name = orchestrator_name or sanitize_name(own_name or self._get_default_name())
        self.scope.add_redactors(self.get_redactors())
        self._start_run_span(event)
        if tool:
            tool.record_agent(self.name)

    def get_call_purpose(self) -> str:
        return purposes.AGENT

    def record_question(self, messages: Sequence[BaseMessage], prompt_id: str | None) -> None:
        """The question is taken from the first request, after the hooks."""
        if not self._has_question:
            self._has_question = True
            self._encode_question(messages)
            if prompt_id:
                self._content_attributes[names.PROMPT_ID] = prompt_id

    @suppress_and_log_errors
    def _encode_question(self, messages: Sequence[BaseMessage]) -> None:
        if self.encoder:
            self._content_attributes |= self.encoder.encode_question(messages)

    def _get_own_name(self) -> str | None:
        """A name in the metadata counts only if it is not inherited from the agent above."""
        if self.graph and self.graph.agent_name:
            return self.graph.agent_name
        name = get_agent_name(self.metadata)
        return None if self.run and name == get_agent_name(self.run.metadata) else name

    def _get_default_name(self) -> str:
        is_nested = any(
            ancestor.is_agent and ancestor.span and ancestor.state is State.OPEN for ancestor in self.iter_ancestors()
        )
        return UNNAMED_SUB_AGENT if is_nested else DEFAULT_AGENT_NAME

    def _record_output(self, state: Any) -> None:
        self.outcome = Outcome.FINAL_ANSWER
        self.end_reason = EndReason.ANSWERED
        self._encode_answer(list(get_state_messages(state)[-1:]), ())

    @suppress_and_log_errors
    def _encode_answer(self, state: Any, finish_reasons: Sequence[str]) -> None:
        if self.encoder and state:
            self._content_attributes |= self.encoder.encode_answer(state, finish_reasons)

    def _get_outer_end_reason(self, state: Any) -> EndReason | None:
        if self.end_reason is EndReason.RAISED and self.last_call and self.last_call.failure:
            return EndReason.MODEL_FAILED
        return super()._get_outer_end_reason(state)

    def _add_end_attributes(self) -> None:
        super()._add_end_attributes()
        if self.last_call and (response := self.last_call.response) and response.finish_reasons:
            self._attributes[names.FINISH_REASONS] = response.finish_reasons

    def _release_references(self) -> None:
        super()._release_references()
        self.last_call = None


class AgentRun(GenericAgentRun):
    """A run of a graph from `create_agent`, `create_deep_agent` or LangGraph's `create_react_agent`."""

    has_agent_nodes = True

    graph: GraphInfo
    agent: AgentInfo  # set if it is traced
    slow_steps: SlowStepTracker
    _early_end_reason: EndReason | None = None  # applies unless another turn follows
    _offered_tools: Collection[str] = ()

    def start(self, event: CallbackEvent) -> None:
        super().start(event)
        if self.scope:
            self.agent = self.graph.describe_agent()
            self.slow_steps = SlowStepTracker(self.start_time)
            if self.agent.custom_hooks and self.content:
                self.review = MessageReview(self.agent, self.scope.redactors, self.content.limits.answer)

    def create_node(self, inputs: Any, event: CallbackEvent) -> Operation:
        if self.span is None:  # its nodes matter only for telling a traced agent inside them that it is resumed
            return Node(self, event, inputs) if self.resumption else UntracedOperation(self, event)
        name = event.get("name")
        if name == self.agent.model_node:
            return ModelNode(self, event, inputs)
        if name == TOOLS_NODE:
            return ToolsNode(self, event, inputs)
        if name == self.agent.structured_response_node:
            return StructuredResponseNode(self, event, inputs)
        return HookNode(self, event, inputs) if name in self.agent.hooks else AgentNode(self, event, inputs)

    def get_redactors(self) -> Sequence[PiiRedactor]:
        return self.graph.describe_agent().create_redactors()

    def handle_turn_start(self) -> None:
        """A model or tools node starts."""
        self._early_end_reason = None
        if self.review:
            self.review.handle_turn_start()

    def handle_model_stop(self, call: ModelCall) -> None:
        if call.outcome is not Outcome.LLM_RESULT and call.purpose == purposes.AGENT and self.state is State.OPEN:
            self.last_call = call

    def set_last_call(self, call: ModelCall | None) -> None:
        self.last_call = call

    def set_early_end(self, end_reason: EndReason) -> None:
        self._early_end_reason = end_reason

    def set_offered_tools(self, tool_names: Collection[str]) -> None:
        self._offered_tools = tool_names or self._offered_tools

    def reviews_responses(self) -> bool:
        return bool(self.review and self.review.has_hook(Hook.WRAP_MODEL_CALL, Hook.AFTER_MODEL, Hook.AFTER_AGENT))

    def runs_tools(self, requests: Sequence[ToolRequest]) -> bool:
        """The call that carries a structured response names none of the agent's tools."""
        return any(request.get("name") in self.agent.tool_names for request in requests)

    def returns_directly(self, tool_name: str) -> bool:
        return tool_name in self.agent.return_direct_tools

    def is_known_tool(self, name: str) -> bool | None:
        """A resumed run calls its tools before any model call has offered them."""
        tool_names = self._offered_tools or self.agent.tool_names
        return name in tool_names if tool_names else None

    def _record_output(self, state: Any) -> None:
        call = self.last_call
        last_message = get_last_message(state)
        # Without a model call in this run, a structured response in the state is an earlier turn's.
        is_structured = call is not None and has_structured_response(state)
        finish_reasons: Sequence[str] = ()
        self.outcome = Outcome.FINAL_ANSWER
        if self._early_end_reason:
            self.end_reason = self._early_end_reason
        elif call and call.failure:
            self.outcome = Outcome.ERROR
            self.end_reason = EndReason.MODEL_FAILED
            self.failure = Failure(call.failure.type, call.failure.message, is_origin=False)
            finish_reasons = ("error",)
        elif is_structured or getattr(last_message, "type", None) != "ai":
            self.end_reason = EndReason.ANSWERED
        else:
            ordinary_reason = EndReason.EMPTY if _is_empty(last_message) else EndReason.ANSWERED
            self.end_reason = (call.get_end_reason() if call else None) or ordinary_reason
            finish_reasons = call.response.finish_reasons[:1] if call and call.response else ()
        if is_structured:
            self._attributes[names.OUTPUT_TYPE] = "json"
        self._encode_answer(state if is_structured else [last_message], finish_reasons)

    def _end_run(self, state: Any) -> None:
        if self.review:
            self._close_review(self.review, state)
        if self.is_sampled:
            self.slow_steps.write_gap(self, self.stop_time)
        super()._end_run(state)

    def _close_review(self, review: MessageReview, state: Any) -> None:
        review.close(is_complete=self.outcome is Outcome.FINAL_ANSWER and self._early_end_reason is None)
        # A run that is ended early can end with the very result that did not pass.
        if review.omission and self._early_end_reason and getattr(get_last_message(state), "type", None) == "tool":
            self._content_attributes.pop(names.OUTPUT_MESSAGES, None)
            self._mark_omission(review.omission)
        if review.question_omission and not self._has_question:
            self._mark_omission(review.question_omission)
        if review.omission:
            for ancestor in self.iter_ancestors():
                if isinstance(ancestor, Run):
                    ancestor.handle_inner_rewrite(review.omission, review.question_omission)


@suppress_and_log_errors
def _is_empty(message: Any) -> bool:
    """Reasoning alone is no answer, but an image or a file is."""
    if isinstance(message.content, str):
        return not (message.content.strip() or message.additional_kwargs.get("audio"))
    blocks = (block if isinstance(block, dict) else {"text": block} for block in message.content)
    return not any(
        str(block.get("text") or "").strip() or build_blob_part(block) or build_media_uri_part(block)
        for block in blocks
    )
