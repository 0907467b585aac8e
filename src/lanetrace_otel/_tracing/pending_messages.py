"""A model's response or a tool's result, while custom hooks have yet to see it."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from lanetrace_otel._content import Redactor, take_snapshot
from lanetrace_otel._framework import builtin_tools, middleware
from lanetrace_otel._genai.errors import get_error_text
from lanetrace_otel._tracing import rewrites
from lanetrace_otel._tracing.model_call import ModelCall
from lanetrace_otel._tracing.outcomes import Omission
from lanetrace_otel._tracing.tool_call import ToolCall

type ResultIndex = Mapping[str, BaseMessage]  # by call id


class PendingMessage:
    def __init__(self, original: Any, hook_nodes: set[str]) -> None:
        self.message: Any = None  # as it has been passed on so far, or None
        self.original = original  # its content when the call returned
        self.omission: Omission | None = None
        self._hook_nodes = hook_nodes  # those with a custom hook that has yet to see it

    @property
    def is_resolved(self) -> bool:
        return self.message is None or not self._hook_nodes

    def omit(self, omission: Omission) -> None:
        self.message = None
        self.omission = omission

    def compare_with_original(self, redact: Redactor) -> None:
        if not rewrites.contains_original(getattr(self.message, "content", self.message), self.original, redact):
            self.omission = Omission.REWRITTEN

    def apply_hook_update(
        self, node: str, before: Sequence[Any], after: Sequence[Any], results: ResultIndex, redact: Redactor
    ) -> None:
        """The hook in `node` has turned the conversation `before` into `after`, whose tool messages are `results`."""
        self._hook_nodes.discard(node)
        self.replace_message(self._find_message(before, after, results), redact)

    def end_calls(self) -> None:
        raise NotImplementedError

    def _find_message(self, before: Sequence[Any], after: Sequence[Any], results: ResultIndex) -> Any:
        raise NotImplementedError

    def replace_message(self, message: Any, redact: Redactor) -> None:
        if message is None:
            self.omit(Omission.BLOCKED)
        else:
            self.message = message
            self.compare_with_original(redact)


class PendingResponse(PendingMessage):
    def __init__(self, call: ModelCall, hook_nodes: set[str]) -> None:
        super().__init__(call.original_content, hook_nodes)
        self._call = call

    def omit(self, omission: Omission) -> None:
        # The calls that wait for approval are in the pause's payload, so only the text is omitted.
        if omission is Omission.UNCHECKED and self._call.run.paused_tasks and getattr(self.message, "tool_calls", None):
            self.omission = omission if self.message.content else self.omission
            self.message = self.message.model_copy(update={"content": ""})
        else:
            super().omit(omission)

    def compare_with_original(self, redact: Redactor) -> None:
        super().compare_with_original(redact)
        if getattr(self.message, "tool_calls", []) != self._call.original_tool_calls:
            self.omission = Omission.REWRITTEN

    def end_calls(self) -> None:
        self._call.end_with_message(self.message, self.omission)

    def _find_message(self, before: Sequence[Any], after: Sequence[Any], results: ResultIndex) -> Any:
        return rewrites.find_response(self.message, before, after)


class PendingResult(PendingMessage):
    """`calls` is one call that returned, or the attempts at one call that all raised."""

    def __init__(self, calls: Sequence[ToolCall], hook_nodes: set[str]) -> None:
        latest = calls[-1]
        original = latest.original_content if latest.error is None else get_error_text(latest.error)
        super().__init__(original, hook_nodes)
        self._calls = calls
        self._unverified_output: Omission | None = None

    def accept_node_output(self, message: Any, redact: Redactor, output_chars: int, is_in_custom_hook: bool) -> bool:
        """Take the `message` that the tools node passed on. Return False if it has nothing that the spans record."""
        self.message = message
        if self._calls[-1].error:
            is_quoted = message is not None and rewrites.contains_original(message.content, self.original, redact)
            if message is None or not (is_quoted or is_in_custom_hook):
                return False
            self.compare_with_original(redact)
        elif not is_in_custom_hook:  # any change so far is the framework's
            self.original = take_snapshot(getattr(message, "content", message))
        elif not self._accept_eviction(output_chars):
            self.compare_with_original(redact)
        return True

    def _accept_eviction(self, output_chars: int) -> bool:
        """Whether the message is deepagents' preview of the result, with no sign of another change.

        A custom hook runs before the eviction, so only the part that the preview quotes is known to have passed.
        Spans that would record more than that, in their `output_chars`, lose their output.
        """
        if not (isinstance(self.message, ToolMessage) and builtin_tools.is_evicted(self.message)):
            return False
        text = ToolMessage(self.original, tool_call_id="").text
        lines = builtin_tools.get_preview_lines(text)
        if not all(line in self.message.text for line in lines):
            return False
        if not "\n".join(lines).startswith(text[:output_chars].rstrip("\n")):
            self._unverified_output = Omission.UNCHECKED
        self.original = take_snapshot(self.message.content)
        return True

    def apply_request(
        self,
        stored: Sequence[Any],
        stored_results: ResultIndex,
        sent: Sequence[BaseMessage],
        sent_results: ResultIndex,
        redact: Redactor,
    ) -> None:
        """A wrapping hook has turned the conversation `stored` into the request `sent`."""
        call_id = self._calls[-1].call_id or ""
        if call_id not in stored_results:  # built-in middleware has removed it from the state
            return
        message = self._select_version(sent, sent_results)
        if message is None and rewrites.is_quoted(self.message, sent):
            return
        is_compacted = middleware.is_cleared(message) if message else middleware.is_compacted(sent, stored)
        if not is_compacted:
            self.replace_message(message, redact)

    def end_calls(self) -> None:
        for call in self._calls:
            call.end_with_message(self.message, self.omission, self.omission or self._unverified_output)

    def _find_message(self, before: Sequence[Any], after: Sequence[Any], results: ResultIndex) -> Any:
        message = self._select_version(after, results)
        if message is None and (self._calls[-1].call_id or "") not in rewrites.index_results(before):
            return self.message  # built-in middleware had removed it before this hook
        return message

    def _select_version(self, messages: Sequence[Any], results: ResultIndex) -> Any:
        """Parallel calls can share an id, so the message itself is preferred to another with its call id."""
        message = results.get(self._calls[-1].call_id or "")
        if message is not self.message and message is not None and any(each is self.message for each in messages):
            return self.message
        return message
