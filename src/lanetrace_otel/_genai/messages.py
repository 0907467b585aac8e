"""Encodes an agent's messages as the attributes of its spans."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import ContentPolicy, take_snapshot
from lanetrace_otel._framework.metadata import get_source
from lanetrace_otel._framework.state import get_state_messages
from lanetrace_otel._genai.history import History
from lanetrace_otel._genai.message_cache import MessageCache
from lanetrace_otel._genai.parts import encode_message, iter_texts
from lanetrace_otel._genai.prompts import compute_prompt_id
from lanetrace_otel._genai.shapes import Message, Part
from lanetrace_otel._providers import get_finish_reason
from lanetrace_otel._providers.blocks import has_extra_output
from lanetrace_otel._text import ELLIPSIS, append_json_field, dump_json, join_json_array, truncate_text


class _Prompt(NamedTuple):
    """The contents of the system messages, the hash of the offered tools, and the attributes for both."""

    bodies: list[Any]
    tools_hash: bytes
    attributes: dict[str, str]


_NO_PROMPT = _Prompt([], b"", {})


class MessageEncoder:
    """Encodes the messages of one agent run."""

    __slots__ = ("_cache", "_content", "_history", "_latest_prompt", "_limits")

    def __init__(self, content: ContentPolicy) -> None:
        self._content = content
        self._limits = content.limits
        self._cache = MessageCache(content)
        self._history = History(content, self._cache)
        self._latest_prompt = _NO_PROMPT

    def encode_request(self, messages: Sequence[BaseMessage], tools_hash: bytes = b"") -> dict[str, Any]:
        """Build the attributes for the input of a model call. `tools_hash` is from `hash_tools`."""
        system_bodies = []
        for message in messages:
            if message.type != "system":
                break
            system_bodies.append(message.content)
        prompt = self._latest_prompt
        if system_bodies != prompt.bodies or tools_hash != prompt.tools_hash:
            prompt = self._latest_prompt = self._encode_prompt(system_bodies, tools_hash)
        return self._history.encode_input(messages, len(system_bodies)) | prompt.attributes

    def encode_question(self, messages: Sequence[BaseMessage]) -> dict[str, Any]:
        """Encode the user's latest messages, without those that middleware wrote in the user's role."""
        user_messages: list[BaseMessage] = []
        for message in reversed(messages):
            if message.type != "human":
                if user_messages:
                    break
            elif not get_source(message.additional_kwargs):
                user_messages.append(message)
        return {names.INPUT_MESSAGES: self._history.encode_newest(user_messages[::-1])} if user_messages else {}

    def encode_output(
        self, messages: Sequence[BaseMessage], limit: int, finish_reasons: Sequence[str], *, include_extra_output: bool
    ) -> str:
        """Encode one message for each choice, within `limit`. `include_extra_output` adds what is outside `content`."""
        max_bytes = self._limits.get_message_bytes(limit)
        if len(messages) == 1 and not (include_extra_output and has_extra_output(messages[0])):
            json = self._cache.encode(messages[0], limit).json
            encoded = f"[{_add_finish_reason(json, finish_reasons[0] if finish_reasons else None, messages[0])}]"
            if len(encoded if encoded.isascii() else encoded.encode()) <= max_bytes:
                return encoded

        def render(length: int) -> str:
            items = [
                _add_finish_reason(
                    encode_message(self._content, message, length, include_extra_output=include_extra_output),
                    reason,
                    message,
                )
                for message, reason in zip(messages, finish_reasons or repeat(None), strict=False)
            ]
            return join_json_array(items)

        return self._content.fit_to_bytes(render, limit // len(messages), max_bytes) or "[]"

    def encode_answer(self, state: Any, finish_reasons: Sequence[str] = ()) -> dict[str, str]:
        """Encode the answer in an agent's final state: its structured response, or else its last message."""
        if isinstance(state, dict) and state.get("structured_response") is not None:
            return {names.OUTPUT_MESSAGES: self.encode_value(state["structured_response"], is_answer=True)}
        message = get_state_messages(state)[-1]
        message_type = getattr(message, "type", None)
        limit = self._limits.answer
        if message_type == "tool":  # from a tool with return_direct
            return {
                names.OUTPUT_MESSAGES: self.encode_output(
                    [AIMessage(message.content)], limit, (), include_extra_output=False
                )
            }
        if message_type != "ai":
            return {}
        reported_reason = None if finish_reasons and message.content else get_finish_reason(message)
        finish_reasons = finish_reasons or [reported_reason or ""]
        # A refusal is an answer. Reasoning is not, and a hook that rewrote the content has left it unchanged.
        is_refusal = reported_reason == "content_filter" and not message.content
        return {
            names.OUTPUT_MESSAGES: self.encode_output([message], limit, finish_reasons, include_extra_output=is_refusal)
        }

    def encode_value(self, value: Any, *, is_answer: bool) -> str:
        """Encode an input or output that is not a conversation as one message."""
        limit = self._limits.answer if is_answer else self._limits.message
        if isinstance(value, str):
            text = self._content.sanitize_text(value, limit)
        else:
            text = self._content.build_json_attribute(value, limit)
        return self._encode_text(text, limit, _wrap_as_answer if is_answer else _wrap_as_question)

    def _encode_prompt(self, system_bodies: list[Any], tools_hash: bytes) -> _Prompt:
        attributes = {}
        if system_bodies:
            attributes[names.SYSTEM_INSTRUCTIONS] = self._encode_instructions(system_bodies)
        if system_bodies or tools_hash:
            attributes[names.PROMPT_ID] = compute_prompt_id(tools_hash, system_bodies)
        return _Prompt(take_snapshot(system_bodies), tools_hash, attributes)

    def _encode_instructions(self, bodies: Sequence[Any]) -> str:
        limit = self._limits.system
        is_plain_text = len(bodies) == 1 and type(bodies[0]) is str
        instructions = ""
        for text in bodies if is_plain_text else chain.from_iterable(map(iter_texts, bodies)):
            if instructions:
                instructions += "\n"
            instructions += self._content.sanitize_text(text, limit)
            if len(instructions) > limit or instructions.endswith(ELLIPSIS):
                break
        return self._encode_text(instructions, limit, lambda part: part)

    def _encode_text(self, text: str, limit: int, wrap_part: Callable[[Part], Message | Part]) -> str:
        def render(length: int) -> str:
            return dump_json([wrap_part({"type": "text", "content": truncate_text(text, length)})])

        return self._content.fit_to_bytes(render, limit, self._limits.get_message_bytes(limit)) or "[]"


def _wrap_as_question(part: Part) -> Message:
    return {"role": "user", "parts": [part]}


def _wrap_as_answer(part: Part) -> Message:
    return {"role": "assistant", "parts": [part], "finish_reason": "stop"}


def _add_finish_reason(json: str, finish_reason: str | None, message: BaseMessage) -> str:
    """Readers of the conventions' earlier schema reject an output message without a finish reason."""
    finish_reason = finish_reason or ("tool_call" if message.__dict__.get("tool_calls") else "stop")
    return append_json_field(json, "finish_reason", finish_reason)
