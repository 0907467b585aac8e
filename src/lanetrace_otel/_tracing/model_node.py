"""An agent's model node: which of its calls gave the response, and which gave one that the agent could not use."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework import middleware, state
from lanetrace_otel._framework.introspection import is_called_by_agent
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._tracing import purposes
from lanetrace_otel._tracing.agent_nodes import CallingNode
from lanetrace_otel._tracing.model_call import INVALID_OUTPUT, ModelCall
from lanetrace_otel._tracing.node import CallOrigin
from lanetrace_otel._tracing.operation import State
from lanetrace_otel._tracing.outcomes import EndReason, Outcome
from lanetrace_otel._tracing.spans import Attributes


class ModelNode(CallingNode):
    step_name = "model middleware"

    _has_request = False  # the agent's model has been called

    def start(self, event: CallbackEvent) -> None:
        self._model_calls: list[ModelCall] = []  # they have returned, and wait for the node's output
        super().start(event)

    def get_call_purpose(self) -> str:
        return purposes.AGENT

    def get_call_origin(self, offered_tools: Sequence[str]) -> CallOrigin:
        """A wrapping hook may call a model for itself, such as a judge."""
        agent = self.run.agent
        if self.name not in agent.hooks or not agent.tool_names.isdisjoint(offered_tools):
            return CallOrigin.AGENT
        is_own = is_called_by_agent()
        if is_own is False or (is_own is None and agent.tool_names):
            return CallOrigin.HOOK
        return CallOrigin.AGENT if is_own or not self._is_custom() else CallOrigin.UNKNOWN

    def defer_model_call(self, call: ModelCall) -> bool:
        if self.state is State.OPEN:
            self._model_calls.append(call)
        return self.state is State.OPEN

    def handle_model_request(self, call: ModelCall) -> Attributes:
        self._has_request = True
        self._number_attempt(call)
        self.run.set_offered_tools(call.request.offered_tools)
        stored = state.get_state_messages(self.inputs)
        if review := self.run.review:
            review.review_request(stored, call.input_messages)
        is_compacted = self.run.is_sampled and middleware.is_compacted(call.input_messages, stored)
        return {names.COMPACTED: True} if is_compacted else {}

    def _handle_update(self, output: Any) -> None:
        written = state.get_written_messages(output)
        update = state.get_model_update(output)
        if state.expects_structured_response(update):
            self._mark_invalid_responses(update)
        response = next((message for message in reversed(written) if message.type == "ai"), None)
        is_limit = (
            response is not None and middleware.is_limit_notice(response) and not self._is_model_response(response)
        )
        answering_call = None if response is None or is_limit else self._find_answering_call(response)
        last_call = self.run.last_call
        if answering_call or not (last_call and last_call.node is self):
            self.run.set_last_call(answering_call)
        if self.run.last_call is None:  # this holds only if the run ends with middleware's answer
            self.run.set_early_end(EndReason.LIMIT if is_limit else EndReason.MIDDLEWARE)
        if self.run.review and self._is_custom() and not (self._has_request or is_limit):
            self.run.review.block_messages(includes_responses=False)
        for call in self._model_calls:
            self._end_call(call, response if call is answering_call else None)

    def _handle_failure(self, error: BaseException) -> bool:
        if isinstance(error, middleware.OUTPUT_ERRORS) and (responses := self._get_own_calls()):
            for call in _select_attempts(responses[-1], responses):
                call.mark_invalid_output()
        if self.failure and self.run.review and self._is_custom():
            self.run.review.block_messages(includes_responses=False)
        for call in self._model_calls:
            self._end_call(call, None)
        return False

    def _get_original_contents(self) -> list[Any]:
        return [call.original_content for call in self._model_calls]

    def _end_call(self, call: ModelCall, response: BaseMessage | None) -> None:
        """`response` is what the node passed on for `call`, or None if it passed on nothing."""
        if self.run.review and call.is_main and self.run.reviews_responses():
            was_passed_to_hook = self._is_custom() and self.outcome in (Outcome.COMPLETED, Outcome.ERROR)
            self.run.review.add_response(call, response, is_in_custom_hook=was_passed_to_hook)
        elif response:
            call.end_with_message(response)
        else:
            call.end_with_own_message()

    def _find_answering_call(self, response: BaseMessage) -> ModelCall | None:
        """Return the call whose response the node passed on, as it was or rewritten."""
        for call in self._model_calls:
            if (message := call.get_message()) and state.is_same_message(message, response):
                if not call.is_main:
                    call.promote_to_main()
                    self.handle_model_request(call)
                    call.record_question()
                return call
        own_calls = self._get_own_calls()
        failed_call = self.run.last_call
        if not own_calls or (
            failed_call and failed_call.failure and failed_call.start_time >= own_calls[-1].start_time
        ):
            return None  # middleware has answered by itself, or for a later attempt that failed
        return own_calls[-1]

    def _is_model_response(self, response: BaseMessage) -> bool:
        return any(call.original_content == response.content for call in self._model_calls)

    def _get_own_calls(self) -> list[ModelCall]:
        return [call for call in self._model_calls if call.is_main and call.get_message()]

    def _number_attempt(self, call: ModelCall) -> None:
        """Attempts that raised have been counted already. This counts those whose response was discarded."""
        if self.state is not State.OPEN:
            return
        if self._model_calls and (earlier_attempts := _select_attempts(call, self._get_own_calls())):
            call.set_attempt(earlier_attempts[-1].attempt + 1)
        elif (last_call := self.run.last_call) and last_call.failure is INVALID_OUTPUT:
            call.set_attempt(last_call.attempt + 1)

    def _mark_invalid_responses(self, update: dict[str, Any]) -> None:
        """No callback reports that a structured response failed validation, so it is inferred from `update`."""
        if not (own_calls := self._get_own_calls()):
            return
        written = state.get_written_messages(update)
        kept_call = next(
            (call for call in own_calls if any(state.is_same_message(call.get_message(), each) for each in written)),
            None,
        )
        *earlier_attempts, last_attempt = _select_attempts(kept_call or own_calls[-1], own_calls)
        if kept_call in (None, last_attempt):  # middleware asks again when parsing a response raises
            for call in earlier_attempts:
                call.mark_invalid_output()
        if not written or state.has_structured_response(update):
            return
        if written[-1].type == "tool":  # ToolStrategy has answered the response with the error
            last_attempt.mark_invalid_output()
        elif kept_call is None and (last_attempt.attempt > 1 or middleware.is_output_failure_notice(written[-1])):
            last_attempt.mark_invalid_output()
            if not (self.run.last_call and self.run.last_call.start_time > last_attempt.start_time):
                self.run.set_last_call(last_attempt)  # middleware has answered in its place

    def _release_references(self) -> None:
        super()._release_references()
        self._model_calls = []


def _select_attempts(call: ModelCall, calls: Sequence[ModelCall]) -> list[ModelCall]:
    """Return the `calls` with the same request as `call`. A hook may send the conversation with other tools."""
    return [other for other in calls if _get_request_key(other) == _get_request_key(call)]


def _get_request_key(call: ModelCall) -> object:
    first_and_last = (*call.input_messages[:1], *call.input_messages[-1:])
    return call.request.offered_tools, [message.content for message in first_and_last]
