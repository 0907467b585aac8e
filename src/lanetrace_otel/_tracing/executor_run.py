"""A run of langchain-classic's `AgentExecutor`, which is a chain and has no nodes."""

from collections.abc import Sequence
from typing import Any

from langchain_core.agents import AgentAction
from langchain_core.messages import BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework import executor
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._tracing import purposes
from lanetrace_otel._tracing.agent_run import GenericAgentRun
from lanetrace_otel._tracing.model_call import ModelCall
from lanetrace_otel._tracing.operation import Operation, State, ToolMatch
from lanetrace_otel._tracing.outcomes import EndReason, Outcome


class ExecutorRun(GenericAgentRun):
    _actions: Sequence[AgentAction] = ()  # announced, and not yet matched to a tool call

    def __init__(self, parent: Operation | None, event: CallbackEvent, inputs: Any, executor_name: str) -> None:
        super().__init__(parent, event, inputs, None)
        self._executor_name = executor_name
        if (name := event.get("name")) and name not in (executor_name, executor.CLASS_NAME):
            self.given_name = sanitize_name(name)

    def add_action(self, action: AgentAction) -> None:
        with self.lock:
            self._actions = [*self._actions, action]

    def match_tool_call(self, match: ToolMatch) -> ToolMatch:
        """Only the action has the call's id, and the name of a tool that does not exist."""
        name = executor.get_requested_tool(match.name, match.arguments)
        with self.lock:
            candidates = [action for action in self._actions if action.tool == name]
            equal = [action for action in candidates if action.tool_input == match.arguments]
            action = next(iter(equal or candidates), None)
            self._actions = [other for other in self._actions if other is not action]
        arguments = action.tool_input if action else match.arguments
        call_id = getattr(action, "tool_call_id", None)
        return ToolMatch(name, arguments, call_id, action is not None, executor.PSEUDO_TOOL_ERRORS.get(match.name))

    def handle_model_stop(self, call: ModelCall) -> None:
        if call.purpose == purposes.AGENT and self.state is State.OPEN:
            self.last_call = call

    def _get_own_name(self) -> str | None:
        return None if self._executor_name == executor.CLASS_NAME else self._executor_name

    @suppress_and_log_errors
    def _encode_question(self, messages: Sequence[BaseMessage]) -> None:
        """A text agent sends its instructions and the question as one message, so the input is recorded instead."""
        if self.encoder:
            question = executor.get_question(self.inputs)
            self._content_attributes[names.INPUT_MESSAGES] = self.encoder.encode_value(question, is_answer=False)

    def _record_output(self, state: Any) -> None:
        answer = executor.get_answer(state)
        self.outcome = Outcome.FINAL_ANSWER
        if executor.is_limit_notice(answer):
            self.end_reason = EndReason.LIMIT
        else:
            ordinary_reason = EndReason.EMPTY if isinstance(answer, str) and not answer.strip() else EndReason.ANSWERED
            self.end_reason = (self.last_call.get_end_reason() if self.last_call else None) or ordinary_reason
        if self.encoder:
            self._content_attributes[names.OUTPUT_MESSAGES] = self.encoder.encode_value(answer, is_answer=True)
