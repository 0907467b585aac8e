"""Keeps off the spans what an agent's custom hooks rewrite or block. docs/privacy.md states the rules.

A message is pending from the end of its node until each custom hook that comes after that node has seen it. An agent
without custom hooks has no review, and its calls end with their node.
"""

import threading
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._framework.agents import AgentInfo, Hook
from lanetrace_otel._framework.pii import PiiRedactor
from lanetrace_otel._framework.state import get_model_input, get_written_messages, read_conversation
from lanetrace_otel._genai.errors import get_error_text
from lanetrace_otel._genai.parts import iter_texts
from lanetrace_otel._tracing import rewrites
from lanetrace_otel._tracing.holds import ContentHold
from lanetrace_otel._tracing.model_call import ModelCall
from lanetrace_otel._tracing.outcomes import EndReason, Omission
from lanetrace_otel._tracing.pending_messages import PendingMessage, PendingResponse, PendingResult
from lanetrace_otel._tracing.tool_matching import AnsweredCall

_QUESTION_HOOKS = (Hook.BEFORE_AGENT, Hook.BEFORE_MODEL, Hook.WRAP_MODEL_CALL)
_RESULT_HOOKS: tuple[Hook, ...] = (Hook.BEFORE_MODEL, Hook.WRAP_MODEL_CALL)


class MessageReview:
    """The pending messages of one agent run, and the spans of the calls that its hooks make."""

    def __init__(self, agent: AgentInfo, redactors: Sequence[PiiRedactor], answer_chars: int) -> None:
        self._agent = agent
        self._answer_chars = answer_chars  # how much of an answer a span records
        self._redactors = redactors
        self._lock = threading.RLock()  # tools nodes run in parallel
        self._pending: list[PendingMessage] = []
        self._question: list[Any] | None = None if self.has_hook(*_QUESTION_HOOKS) else []  # None until it is known
        self._finished_holds: list[ContentHold] = []  # of the nodes that have ended
        self._last_request: tuple[Sequence[Any], Sequence[BaseMessage]] | None = None
        self.omission: Omission | None = None  # set from the first message that was not let through
        self.question_omission: Omission | None = None

    def has_hook(self, *hooks: Hook) -> bool:
        return any(hook in hooks for hook in self._agent.custom_hooks.values())

    def handle_node_start(self, state: Any) -> None:
        if self._question is None:
            self._question = rewrites.get_question_contents(read_conversation(state))

    def handle_turn_start(self) -> None:
        """A model or tools node starts, so the response before it has passed, even if a jump skipped a hook."""
        with self._lock:
            self._finalize_messages([message for message in self._pending if isinstance(message, PendingResponse)])

    def add_response(self, call: ModelCall, message: BaseMessage | None, *, is_in_custom_hook: bool) -> None:
        """The model node has passed on `message` for `call`, or has discarded its response."""
        is_rejected = call.failure is not None or call.get_end_reason() is EndReason.REFUSED
        if message is None and (is_rejected or not is_in_custom_hook):  # the framework discarded it before any hook
            call.end_with_message(None, Omission.UNCHECKED)
            return
        is_final = not call.run.runs_tools(getattr(message, "tool_calls", ()))
        hooks = (Hook.AFTER_MODEL, Hook.AFTER_AGENT) if is_final else (Hook.AFTER_MODEL,)
        response = PendingResponse(call, self._get_hook_nodes(*hooks))
        response.replace_message(message, self._redact_text)
        self._add_message(response)

    def add_result(self, answered: AnsweredCall, *, is_in_custom_hook: bool, is_final: bool) -> None:
        """A node has passed on a message for a tool call. `is_final` means that no further hook will see it."""
        latest = answered.attempts[-1]
        hooks = () if is_final else _RESULT_HOOKS + (Hook.AFTER_AGENT,) * latest.run.returns_directly(latest.name)
        # The errors of earlier attempts usually have the same text as the last, so they are reviewed together with it.
        calls = [call for call in answered.attempts if call is latest or (call.error and latest.error)]
        for call in answered.attempts:
            if call not in calls and call.result and is_in_custom_hook:
                self.drop_result(AnsweredCall([call], None), Omission.BLOCKED)
            elif call not in calls:
                call.end_with_own_result()
        result = PendingResult(calls, self._get_hook_nodes(*hooks))
        if result.accept_node_output(answered.message, self._redact_text, self._answer_chars, is_in_custom_hook):
            self._add_message(result)
        else:
            result.end_calls()

    def drop_result(self, answered: AnsweredCall, omission: Omission | None) -> None:
        """A custom hook has passed on no message for a tool call."""
        with self._lock:
            self.omission = self.omission or omission
        for call in answered.attempts:
            call.end_with_message(None, omission, omission)

    def add_hold(self, hold: ContentHold) -> None:
        """The node that owns `hold` has ended."""
        with self._lock:
            self._finished_holds.append(hold)
            self._release_holds()

    def review_hook_update(self, node: str, contents: Sequence[Any], before: Sequence[Any], output: Any) -> None:
        """The custom hook in `node` was given the conversation `before`, which then had `contents`."""
        after = get_model_input(output) or rewrites.apply_update(before, get_written_messages(output))
        with self._lock:
            if rewrites.has_removed_text(contents, after):
                self.omission = self.omission or Omission.REWRITTEN
                self._review_question(after)
            results = rewrites.index_results(after) if self._pending else {}
            for message in self._pending:
                message.apply_hook_update(node, before, after, results, self._redact_text)
            self._finalize_messages([message for message in self._pending if message.is_resolved])

    def review_request(self, stored: Sequence[Any], sent: Sequence[BaseMessage]) -> None:
        """The agent's model is sent `sent`, so every message in it has passed. The state holds `stored`."""
        with self._lock:
            results = [message for message in self._pending if isinstance(message, PendingResult)]
            if self.has_hook(Hook.WRAP_MODEL_CALL):
                self._last_request = stored, sent
                if self._question:
                    self._question = rewrites.get_question_contents(stored)  # built-in hooks may have changed it
                    self._review_question(sent)
                if results:
                    stored_results = rewrites.index_results(stored)
                    sent_results = rewrites.index_results(sent)
                    for result in results:
                        result.apply_request(stored, stored_results, sent, sent_results, self._redact_text)
            self._question = []
            self._finalize_messages(results)

    def block_messages(self, *, includes_responses: bool) -> None:
        """A custom hook has kept the pending messages from the model or the caller."""
        with self._lock:
            self._drop_question(Omission.BLOCKED)
            self.omission = self.omission or Omission.BLOCKED  # a resumed run blocks a message that is not pending
            blocked = [each for each in self._pending if includes_responses or isinstance(each, PendingResult)]
            for message in blocked:
                message.omit(Omission.BLOCKED)
            self._finalize_messages(blocked)

    def mask_quoted_messages(self, content: ContentPolicy, error: BaseException, originals: Sequence[Any]) -> None:
        """A hook that blocks a message by raising `error` may quote it. `originals` are the node's own messages."""
        error_text = get_error_text(error)
        for original in (*originals, *(message.original for message in self._pending), *(self._question or ())):
            for text in iter_texts(original) if type(original) in (str, list) else ():
                if text in error_text:
                    content.add_known_secret(text)
                elif rewrites.has_partial_quotation(error_text, text):
                    content.add_known_secret(error_text)

    def close(self, *, is_complete: bool) -> None:
        """The run has ended. Unless it `is_complete`, the hooks that have not run never will."""
        with self._lock:
            self._drop_question(Omission.UNCHECKED)
            if not is_complete:
                for message in self._pending:
                    message.omit(Omission.UNCHECKED)
            self._finalize_messages(self._pending.copy())
            self._last_request = None

    def _get_hook_nodes(self, *hooks: Hook) -> set[str]:
        return {node for node, hook in self._agent.custom_hooks.items() if hook in hooks}

    def _redact_text(self, text: str) -> str:
        """Apply the agent's `PIIMiddleware`, whose changes must not be taken for a custom hook's."""
        for redact in self._redactors:
            text = redact(text)
        return text

    def _add_message(self, message: PendingMessage) -> None:
        with self._lock:
            if message.is_resolved:
                self._finalize_messages([message])
            else:
                self._pending.append(message)

    def _review_question(self, messages: Sequence[Any]) -> None:
        for original in self._question or ():
            contents = (message.content for message in reversed(messages))
            if not any(rewrites.contains_original(content, original, self._redact_text) for content in contents):
                self._drop_question(Omission.REWRITTEN)

    def _drop_question(self, omission: Omission) -> None:
        if self._question:
            self.question_omission = omission
            self.omission = self.omission or omission
        self._question = []

    def _finalize_messages(self, messages: Sequence[PendingMessage]) -> None:
        if messages and self._pending:
            concluded = set(messages)
            self._pending = [message for message in self._pending if message not in concluded]
        for message in messages:
            self.omission = self.omission or message.omission
            message.end_calls()
        self._release_holds()

    def _release_holds(self) -> None:
        """A hook's call may quote any message, so it waits until none is pending."""
        if self._pending or self._question or not self._finished_holds:
            return
        holds = self._finished_holds
        self._finished_holds = []
        # A hook that rewrites only the request leaves the original in the state, where any other hook can quote it.
        is_quoted = self._last_request and not self.omission and any(hold.has_spans for hold in holds)
        if is_quoted and self._last_request and rewrites.has_removed_request_text(*self._last_request):
            self.omission = Omission.REWRITTEN
        for hold in holds:
            hold.release(self.omission)
