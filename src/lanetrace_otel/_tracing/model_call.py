"""A call to a chat, text or decision model."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import take_snapshot
from lanetrace_otel._framework.metadata import CallbackEvent, get_namespace, get_source
from lanetrace_otel._genai.messages import MessageEncoder
from lanetrace_otel._genai.prompts import hash_tools
from lanetrace_otel._logging import log_internal_error
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._metrics import Metrics
from lanetrace_otel._providers import ModelRequest, ModelResponse, has_output, read_request, read_response
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing import purposes
from lanetrace_otel._tracing.call import Call
from lanetrace_otel._tracing.errors import Failure
from lanetrace_otel._tracing.node import CallOrigin
from lanetrace_otel._tracing.outcomes import EndReason, Omission, Outcome
from lanetrace_otel._tracing.spans import Attributes
from lanetrace_otel._tracing.tool_call import ToolCall

# A validation error quotes the response, which a hook may not have let through, so it is not the message.
INVALID_OUTPUT = Failure("invalid_output", "The response does not match the agent's response_format")

_END_REASONS = {"length": EndReason.TRUNCATED, "content_filter": EndReason.REFUSED}


class ModelCall(Call):
    span_kind = SpanKind.CLIENT
    output_attributes = (names.OUTPUT_MESSAGES,)

    request: ModelRequest
    response: ModelResponse | None = None
    purpose = purposes.AGENT
    input_messages: Sequence[BaseMessage] = ()
    original_content: Any = None  # of its response, before any hook
    original_tool_calls: Sequence[Any] = ()
    _operation_name = "chat"
    _encoder: MessageEncoder | None = None
    _first_output_time = 0

    def start_call(
        self, operation_name: str, serialized: Any, messages: Sequence[BaseMessage], event: CallbackEvent
    ) -> None:
        metadata = event.get("metadata") or {}
        parameters = event.get("invocation_params") or {}
        self._operation_name = operation_name
        self._chunks: list[Any] = []  # LangChain does not pass on what had streamed in before a failure
        self.input_messages = messages
        self.request = read_request(serialized, metadata, parameters)
        self.purpose = self._get_purpose(get_source(metadata))
        if self.purpose == purposes.AGENT and self.node and messages:
            self._apply_origin(self.node.get_call_origin(self.request.offered_tools))
        self._start_call_span(event, (get_namespace(metadata), self.purpose), event.get("name"))
        if self.is_main and self.node:
            self._attributes |= self.node.handle_model_request(self)
        if "ls_structured_output_format" in (event.get("options") or ()):
            self._attributes[names.OUTPUT_TYPE] = "json"
        if self.content:
            self._record_request(parameters.get("tools"))

    def add_chunk(self, chunk: Any) -> None:
        """Runs for every token, so after the first output it only keeps the chunk."""
        self._chunks.append(chunk)
        if not self._first_output_time:
            self._deactivate_span()  # the request has been sent, and the stream's reader must not find it current
            if has_output(chunk):
                self._first_output_time = get_runtime().clock()

    def get_message(self) -> BaseMessage | None:
        """Return the first choice of the response, until the span ends."""
        return self.response.messages[0] if self.response and self.response.messages else None

    def get_end_reason(self) -> EndReason | None:
        """Return the end reason of a run that ends with this call, unless its response is an ordinary one."""
        finish_reasons = self.response.finish_reasons if self.response else ()
        return _END_REASONS.get(finish_reasons[0]) if finish_reasons else None

    def mark_invalid_output(self) -> None:
        if self.response and "content_filter" not in self.response.finish_reasons:  # that is a refusal
            self.failure = INVALID_OUTPUT

    def promote_to_main(self) -> None:
        """A hook has made this call in the agent's place, and its response is the node's."""
        self._apply_origin(CallOrigin.AGENT)
        self.purpose = self._attributes[names.PURPOSE] = purposes.AGENT

    def end_with_message(self, message: BaseMessage | None, omission: Omission | None = None) -> None:
        """End the span with the response as the agent passed it on, or with none."""
        choices = self.response.messages if self.response else ()
        is_unchanged = message is not None and message.content == self.original_content
        # What a hook removed from the content may also be in the reasoning, or in the choices that it never saw.
        other_choices = choices[1:] if is_unchanged else ()
        if omission and (message is None or omission is Omission.UNCHECKED):
            self._mark_omission(omission)
        self._end_with_choices([message, *other_choices] if message else (), is_unchanged=is_unchanged)

    def end_with_own_message(self) -> None:
        self._end_with_choices(self.response.messages if self.response else (), is_unchanged=True)

    def _get_purpose(self, source: object) -> str:
        if source:
            return sanitize_name(source)
        if self.is_standalone or self.container is None:
            return purposes.DIRECT
        return self.container.get_call_purpose()

    def _apply_origin(self, origin: CallOrigin) -> None:
        if origin is CallOrigin.HOOK:
            self.purpose = purposes.MIDDLEWARE
        elif origin is CallOrigin.AGENT:
            self.is_main = True
            self.hook_holds = self.run.hook_holds
            self.answer_holds = self.run.answer_holds

    def _describe_span(self) -> tuple[str, Attributes]:
        attributes = {
            names.OPERATION: self._operation_name,
            **self.request.start_attributes,
            names.EVENT: "llm_call",
            names.PURPOSE: self.purpose,
        }
        return f"{self._operation_name} {self.request.model or 'LLM'}", attributes

    def _record_request(self, tools: Any) -> None:
        self._encoder = encoder = self.run.encoder  # a background call may outlive the run's reference to it
        content = self.content
        if encoder is None or content is None:
            return
        tools_hash = hash_tools(tools, self.request.offered_tools) if tools else b""
        self._content_attributes = encoder.encode_request(self.input_messages, tools_hash)
        if stop_sequences := self.request.stop_sequences:
            sanitized = [content.sanitize_text(sequence, content.limits.label) for sequence in stop_sequences]
            self._content_attributes[names.STOP_SEQUENCES] = sanitized
        if self.is_main or (self.purpose == purposes.AGENT and not self.run.has_agent_nodes):
            self.record_question()

    def record_question(self) -> None:
        self.run.record_question(self.input_messages, self._content_attributes.get(names.PROMPT_ID))

    def _handle_result(self, output: Any, event: CallbackEvent) -> None:
        self._read_response(output, None)
        self.outcome = Outcome.LLM_RESULT
        self.end_reason = self.get_end_reason() or EndReason.ANSWERED
        self.run.handle_model_stop(self)
        may_answer = self.purpose in (purposes.AGENT, purposes.MIDDLEWARE)
        if not (may_answer and self.node and self.node.defer_model_call(self)):
            self.end_with_own_message()

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        self._record_call_error(error)
        self._read_response(event.get("response"), error)
        self.run.handle_model_stop(self)
        if self.get_message() and self.purpose == purposes.AGENT and self.run.reviews_responses():
            self.end_with_message(None, Omission.UNCHECKED)  # no hook sees the part that came before a failure
        else:
            self.end_with_own_message()

    def _read_response(self, result: Any, error: BaseException | None) -> None:
        """The usage counts toward the totals at once, even if the span has to wait."""
        self.response = read_response(self.request, self.input_messages, self.scope.prices, result, self._chunks, error)
        self._chunks = []
        self.totals.add_model_call(self.response.usage_report)
        if message := self.get_message():
            self.original_content = message.content
            if tool_calls := message.__dict__.get("tool_calls"):
                self.run.index_tool_calls(tool_calls)
            if self.run.review:  # a hook may edit the message in place
                self.original_content = take_snapshot(message.content)
                self.original_tool_calls = take_snapshot(getattr(message, "tool_calls", []))

    def _end_with_choices(self, choices: Sequence[BaseMessage], *, is_unchanged: bool) -> None:
        has_returned = self.outcome is Outcome.LLM_RESULT
        if self.failure:  # it may have returned a response that the agent could not use
            self.outcome = Outcome.ERROR
        try:
            self._record_response(choices, has_returned=has_returned, is_unchanged=is_unchanged)
        except Exception as error:
            log_internal_error(error, "ModelCall._record_response")
        self.input_messages = ()
        self._encoder = None
        self.end()

    def _record_response(self, choices: Sequence[BaseMessage], *, has_returned: bool, is_unchanged: bool) -> None:
        """Also writes spans for the tool calls in it that no tools node will see."""
        if (response := self.response) is None:
            return
        server_tools = response.server_tools
        response.release_content()
        if choices and self._encoder and self.content:
            self._content_attributes[names.OUTPUT_MESSAGES] = self._encoder.encode_output(
                choices, self.content.limits.output, response.finish_reasons, include_extra_output=is_unchanged
            )
        for server_tool in server_tools:
            ToolCall.write_server_tool(self, server_tool, has_content=is_unchanged)
        fields = choices[0].__dict__ if choices else {}  # faster than pydantic's lookup of a missing attribute
        if self.answer_holds and self.is_main and self.run.runs_tools(fields.get("tool_calls") or ()):
            self.answer_holds = ()
        if has_returned and self.purpose == purposes.AGENT:
            for request in fields.get("invalid_tool_calls") or ():
                ToolCall.write_malformed_call(self, request)

    def _get_seconds_to_first_chunk(self) -> float | None:
        return (self._first_output_time - self.start_time) / 1e9 if self._first_output_time else None

    def _add_end_attributes(self) -> None:
        super()._add_end_attributes()
        attributes = self._attributes
        attributes.update(self.request.attributes)
        if response := self.response:
            attributes.update(response.usage_report.attributes)
            if response.finish_reasons:
                attributes[names.FINISH_REASONS] = response.finish_reasons
            if response.was_streamed:
                attributes[names.REQUEST_STREAM] = True
        if self._first_output_time:
            attributes[names.TIME_TO_FIRST_CHUNK] = self._get_seconds_to_first_chunk()

    def _record_metrics(self, metrics: Metrics, seconds: float, exemplar: Context) -> None:
        labels = self._build_metric_labels() | {
            names.OPERATION: self._operation_name,
            names.PROVIDER: self.request.provider,
            names.REQUEST_MODEL: self.request.model,
            names.PURPOSE: self.purpose,
        }
        report = self.response.usage_report if self.response else None
        metrics.record_model_call(labels, report, seconds, self._get_seconds_to_first_chunk(), exemplar)
