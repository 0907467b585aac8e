"""A tool call, which may be a handoff."""

from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command
from opentelemetry.context import Context
from pydantic import ValidationError

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import take_snapshot
from lanetrace_otel._framework import builtin_tools
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._framework.state import ToolRequest, get_goto_target
from lanetrace_otel._genai import tool_calls
from lanetrace_otel._genai.tool_calls import PASS_CONTROL, RETURN_TO_CALLER, Handoff
from lanetrace_otel._genai.tool_content import encode_tool_arguments, encode_tool_result
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._metrics import OTHER_VALUE, Metrics
from lanetrace_otel._providers import ServerTool
from lanetrace_otel._tracing.call import Call
from lanetrace_otel._tracing.errors import ChildError, Failure
from lanetrace_otel._tracing.holds import ContentHold
from lanetrace_otel._tracing.node import Node
from lanetrace_otel._tracing.operation import Operation, State, ToolMatch
from lanetrace_otel._tracing.outcomes import Omission, Outcome
from lanetrace_otel._tracing.spans import Attributes
from lanetrace_otel._tracing.tool_results import GENERIC_ERROR_TYPE, ToolResult
from lanetrace_otel._tracing.totals import UsageTotals

_FUNCTION = "function"
_EXTENSION = "extension"  # a tool that the provider ran itself


class ToolCall(Call):
    output_attributes = (names.TOOL_RESULT,)

    name = ""
    call_id: str | None = None
    arguments: Any = None
    handoff: Handoff | None = None
    has_run_agent = False
    result: ToolResult | None = None
    original_content: Any = None  # of its result, before any hook
    error: BaseException | None = None  # kept while middleware may turn it into a message
    _tool_type = _FUNCTION
    _has_run = False  # False if the tool itself was never reached
    _is_builtin = False
    _known_error_type: str | None = None
    _result_hold: ContentHold | None = None  # of the spans inside it that record its result

    def start_call(self, serialized: Any, arguments: Any, event: CallbackEvent) -> None:
        match = ToolMatch(serialized["name"], arguments, event.get("tool_call_id"))
        if self.container and not self.is_standalone:
            match = self.container.match_tool_call(match)
        metadata = event.get("metadata") or {}
        self.is_main = match.is_main
        self._known_error_type = match.error_type
        self._has_run = match.error_type is None
        self._is_builtin = builtin_tools.is_builtin_tool(match.name)
        self._register_request(match.name, match.arguments, match.call_id)
        if target := builtin_tools.get_handoff_destination(metadata):
            self.handoff = Handoff(sanitize_name(target), PASS_CONTROL)
        if (server := builtin_tools.get_mcp_server(metadata)) is not None:
            self._attributes |= tool_calls.build_mcp_attributes(server)
        self._start_call_span(event, (self.name, self.call_id), event.get("name"))
        self._record_request(serialized.get("description") if self._has_run else None)

    @classmethod
    def create_skipped_call(cls, node: Node, request: ToolRequest) -> ToolCall:
        """For a call that middleware answered or stopped, that a person rejected, or that names no known tool."""
        call = cls(node, {}, node.start_time)
        call.is_main = True
        call._start_without_running(request["name"], request["args"], request.get("id"))
        call._stop()
        return call

    @classmethod
    def write_malformed_call(cls, model_call: Call, request: ToolRequest) -> None:
        """A call whose arguments are not JSON never reaches the tools node."""
        call = cls(model_call.parent, {}, model_call.stop_time)
        call.is_main = model_call.is_main
        call._start_without_running(request["name"], request["args"], request.get("id"))
        call.outcome = Outcome.ERROR
        call.failure = Failure("invalid_arguments", "The arguments are not valid JSON")
        call._end_without_duration()

    @classmethod
    def write_server_tool(cls, model_call: Call, tool: ServerTool, *, has_content: bool) -> None:
        """The provider does not say when its tool ran, so the span has no duration."""
        call = cls(model_call, {}, model_call.stop_time)
        call._tool_type = _EXTENSION
        call._start_without_running(tool.name, tool.arguments, tool.id)
        call.answer_holds = ()
        call._record_result(tool.result)
        if not has_content:
            call._content_attributes = {}
        call._set_outcome(GENERIC_ERROR_TYPE if tool.failed else None)
        call._end_without_duration()

    def fail_without_running(self, error: BaseException, child_errors: list[ChildError]) -> None:
        """Middleware has stopped this skipped call with `error`. `child_errors` are those of its node."""
        self._child_errors = child_errors.copy()
        self._handle_error(error, {})

    def set_result(self, output: Any) -> None:
        self.result = ToolResult.from_output(output, self.call_id)
        if self.run.review:  # a hook may edit the message in place
            message = self.result.message
            self.original_content = take_snapshot(message.content) if isinstance(message, ToolMessage) else message
        if self.name == builtin_tools.TODO_TOOL and self.is_sampled and isinstance(self.arguments, dict):
            self._record_todos(self.arguments.get("todos"))

    def is_handoff_to(self, name: str) -> bool:
        """Whether the arguments name `name` as the target, and no agent has run inside this call yet."""
        handoff = self.handoff
        return bool(handoff and handoff.is_target_known and handoff.target == name) and not self.has_run_agent

    def record_agent(self, agent_name: str) -> None:
        """A tool that runs an agent, directly or through workflows, is a handoff."""
        self.handoff = Handoff(self._find_target() or agent_name, RETURN_TO_CALLER)
        self.has_run_agent = True

    def end_with_message(
        self, message: Any, omission: Omission | None = None, inner_omission: Omission | None = None
    ) -> None:
        """End the span with the result as the agent passed it on. `inner_omission` is for the spans inside it."""
        if self._result_hold:
            self._result_hold.release(inner_omission)
            self.answer_holds = self.answer_holds[1:]
        if self.result:
            self._record_message(self.result, message)
        elif omission and self.failure:
            self.failure = self.failure.remove_content()
        if omission and (message is None or self.result is None):
            self._mark_omission(omission)
        self.result = self.arguments = self.error = self.original_content = None
        self.end()

    def end_with_own_result(self) -> None:
        self.end_with_message(self.result.message if self.result else None)

    def _register_request(self, name: str, arguments: Any, call_id: Any) -> None:
        self.name = sanitize_name(name)
        self.arguments = arguments
        self.call_id = call_id
        self.handoff = tool_calls.detect_handoff(self.scope.content, self.name, arguments)
        self.totals.add_tool_call()
        self.totals = self.totals if self.is_standalone else UsageTotals(self.totals)
        if call_id:
            self._attributes[names.TOOL_CALL_ID] = sanitize_name(call_id)
        if self.is_main:
            self.hook_holds = self.run.hook_holds
            self.answer_holds = self.run.answer_holds if self.run.returns_directly(name) else ()
            if self.run.review:
                self._result_hold = ContentHold()
                self.answer_holds = (self._result_hold, *self.answer_holds)

    def _start_without_running(self, name: str, arguments: Any, call_id: Any) -> None:
        self._register_request(name, arguments, call_id)
        self._start_span()
        self._record_request(None)

    def _end_without_duration(self) -> None:
        self._stop()
        self.stop_time = self.start_time
        self.end()

    def _describe_span(self) -> tuple[str, Attributes]:
        attributes = {
            names.OPERATION: "execute_tool",
            names.EVENT: "tool_call",
            names.TOOL_NAME: self.name,
            names.TOOL_TYPE: self._tool_type,
        }
        if self.handoff:
            attributes |= self.handoff.build_attributes()
        return f"execute_tool {self.name}", attributes

    def _record_request(self, description: object) -> None:
        if not self.is_sampled:
            return
        repeat = self.run.repeats.count_call(self.name, self.arguments, self.call_id, is_retry=self.attempt > 1)
        if repeat > 1:
            self._attributes[names.REPEAT] = repeat
        if content := self.content:
            self._content_attributes = encode_tool_arguments(content, self.name, self.arguments)
            if description and isinstance(description, str):
                text = content.build_text_attribute(description, content.limits.system)
                self._content_attributes[names.TOOL_DESCRIPTION] = text

    def _handle_result(self, output: Any, event: CallbackEvent) -> None:
        self.set_result(output)
        if not (self.is_main and self.node and self.node.defer_tool_call(self)):
            self.end_with_own_result()

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        self._record_call_error(error)
        # Invalid arguments are the model's mistake, and it is told so: the tool never ran.
        if self.failure and not isinstance(error, ValidationError):
            self.run.record_tool_error()
            self.error = error
        is_reviewed = self.error is not None and self._result_hold is not None
        if not (is_reviewed and self.node and self.node.defer_tool_call(self)):
            self.end_with_message(None)

    def _record_message(self, result: ToolResult, message: Any) -> None:
        error_type = self._known_error_type or result.get_error_type(message, self.name if self._is_builtin else None)
        if error_type == GENERIC_ERROR_TYPE and not self._has_run and self.run.is_known_tool(self.name) is False:
            error_type = "unknown_tool"
        value = (
            message.content if isinstance(message, ToolMessage) else None if isinstance(message, Command) else message
        )
        self._record_result(tool_calls.join_text_blocks(value) if error_type else value)
        if self.is_sampled:
            self._attributes |= result.build_attributes(message, is_builtin=self._is_builtin)
        if self.run.get_decision(self.call_id) == "reject":
            self.outcome = Outcome.REJECTED
            return
        self._set_outcome(error_type)
        if not error_type and type(result.output) is not ToolMessage and (target := get_goto_target(result.output)):
            self.handoff = Handoff(self._find_target() or sanitize_name(target), PASS_CONTROL)
            self.outcome = Outcome.HANDOFF

    def _set_outcome(self, error_type: str | None) -> None:
        """The result of a failed call becomes the span's status description."""
        self.outcome = Outcome.ERROR if error_type else Outcome.TOOL_RESULT
        if error_type:
            self.failure = Failure(error_type, self._content_attributes.pop(names.TOOL_RESULT, None))

    def _find_target(self) -> str | None:
        if self.handoff and self.handoff.is_target_known:
            return self.handoff.target
        return tool_calls.find_target_argument(self.content, self.arguments)

    @suppress_and_log_errors
    def _record_result(self, value: Any) -> None:
        if value is not None and self.content:
            self._content_attributes |= encode_tool_result(self.content, value)

    def _record_todos(self, todos: Any) -> None:
        counts = tool_calls.count_todos(todos) or {}
        self._attributes |= counts
        self.run.record_todo_counts(counts)
        if (content := self.content) and todos is not None:
            self._content_attributes[names.TODO_ITEMS] = content.build_json_attribute(todos, content.limits.arguments)

    def _add_end_attributes(self) -> None:
        super()._add_end_attributes()
        attributes = self._attributes
        if self._attributes.get(names.RESULT_EVICTED):  # the length before the eviction, and not the preview's
            self._content_attributes.pop(names.RESULT_ORIGINAL_CHARS, None)
        if self.handoff:  # a call can turn out to be a handoff while it runs
            attributes |= self.handoff.build_attributes()
        if decision := self.run.get_decision(self.call_id):
            attributes[names.DECISION] = decision
        if (index := self.run.get_tool_index(self.call_id)) is not None:
            attributes[names.TOOL_INDEX] = index
        if self.totals.model_call_count:
            attributes |= self.totals.build_usage_attributes(has_prices=self.scope.prices is not None)

    def _record_metrics(self, metrics: Metrics, seconds: float, exemplar: Context) -> None:
        if self._tool_type == _FUNCTION:  # a provider does not say how long its own tool took
            is_known = self._has_run or self.run.is_known_tool(self.name)  # a model can invent any number of names
            labels = {names.TOOL_NAME: self.name if is_known else OTHER_VALUE, names.TOOL_TYPE: self._tool_type}
            metrics.record_tool_call(self._build_metric_labels() | labels, seconds, exemplar)


def find_enclosing_tool(operation: Operation) -> ToolCall | None:
    """Return the nearest open tool call above `operation`, unless an agent comes first."""
    for ancestor in operation.iter_ancestors():
        if isinstance(ancestor, ToolCall):
            return None if ancestor.state is not State.OPEN else ancestor
        if ancestor.is_agent:
            break
    return None
