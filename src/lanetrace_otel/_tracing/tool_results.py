"""What a tool's result says besides its content."""

from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework import builtin_tools
from lanetrace_otel._framework.state import iter_tool_messages
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._tracing.spans import Attributes

GENERIC_ERROR_TYPE = "tool_error"


class ToolResult(NamedTuple):
    """A result as the tool returned it. `final_message` below is as the agent passed it on, or None."""

    output: Any
    message: Any  # the call's own message in `output`, or else all of `output`

    @classmethod
    def from_output(cls, output: Any, call_id: str | None) -> ToolResult:
        if type(output) is ToolMessage:
            return cls(output, output)
        return cls(output, next((each for each in iter_tool_messages(output) if each.tool_call_id == call_id), output))

    def get_error_type(self, final_message: Any, builtin_name: str | None) -> str | None:
        """Return the `error.type` if the result reports a failure. `builtin_name` is None for a user's tool."""
        message = self.message
        is_message = isinstance(message, ToolMessage)
        if (
            builtin_name
            and is_message
            and (found := builtin_tools.get_failure_type(builtin_name, self.output, message))
        ):
            return found
        if getattr(message if final_message is None else final_message, "status", None) != "error":
            return None
        is_from_shell = is_message and builtin_tools.is_shell_result(message)
        return (builtin_tools.get_shell_failure_type(message) if is_from_shell else None) or GENERIC_ERROR_TYPE

    def build_attributes(self, final_message: Any, *, is_builtin: bool) -> Attributes:
        attributes: Attributes = {}
        if not isinstance(message := self.message, ToolMessage):
            return attributes
        if is_builtin and (task := builtin_tools.get_remote_task(self.output)):
            attributes[names.HANDOFF_CONVERSATION_ID] = sanitize_name(task["thread_id"])
        if message.artifact and (is_builtin or builtin_tools.is_shell_result(message)):
            if (exit_code := builtin_tools.get_exit_code(message)) is not None:
                attributes[names.EXIT_CODE] = exit_code
            if builtin_tools.has_output_file(message):
                attributes[names.RESULT_EVICTED] = True
        is_replaced = isinstance(final_message, ToolMessage) and final_message.content != message.content
        if is_replaced and builtin_tools.is_evicted(final_message):
            attributes[names.RESULT_EVICTED] = True
            attributes[names.RESULT_ORIGINAL_CHARS] = len(message.text)
        return attributes
