"""Finds the version of a message in a hook's update, or in the request that a model is sent."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, cast

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lanetrace_otel._content import take_snapshot
from lanetrace_otel._framework.metadata import get_source
from lanetrace_otel._framework.middleware import is_cleared
from lanetrace_otel._framework.state import is_same_message
from lanetrace_otel._genai.parts import iter_texts
from lanetrace_otel._masking import build_blob_part
from lanetrace_otel._providers.blocks import iter_blocks

_MIN_QUOTATION_CHARS = 8
_QUOTATION_PREFIX_CHARS = 24
_MAX_QUOTED_LINES = 64


def contains_original(content: Any, original: Any, redact: Callable[[str], str] | None = None) -> bool:
    """Whether a message's `content` has all of `original`. Neither an addition nor `redact` is a rewrite."""
    if content is original or not (type(content) in (str, list) and type(original) in (str, list)):
        return content is original
    if content == original:
        return True
    blocks = list(iter_blocks(content))
    text = "".join(iter_texts(content))
    for block in iter_blocks(original):
        if block in blocks or build_blob_part(block):  # a span shows only the type and size of a file
            continue
        if block["type"] != "text" or not (block["text"] in text or (redact and redact(block["text"]) in text)):
            return False
    return True


def get_question_contents(messages: Sequence[Any]) -> list[Any]:
    """Return the contents of the user's messages at the end of a conversation."""
    newest = takewhile(lambda message: getattr(message, "type", None) in ("human", "system"), reversed(messages))
    return [take_snapshot(message.content) for message in newest if message.type == "human"]


def copy_contents(messages: Sequence[BaseMessage]) -> list[Any]:
    """Only the user's content blocks are copied: a pending response or result has a copy of its own."""
    return [take_snapshot(message.content) if message.type == "human" else message.content for message in messages]


def has_partial_quotation(error_text: str, text: str) -> bool:
    """Whether `error_text` has the start of a line of `text`, as it does after `repr` or truncation."""
    lines = (line.strip() for line in text.split("\n", _MAX_QUOTED_LINES))
    return any(len(line) >= _MIN_QUOTATION_CHARS and line[:_QUOTATION_PREFIX_CHARS] in error_text for line in lines)


def apply_update(messages: Sequence[Any], written: Sequence[BaseMessage]) -> Sequence[Any]:
    """Return the conversation after a node has `written` messages, as LangGraph's `add_messages` builds it."""
    if not written:
        return messages
    by_id: dict[object, Any] = {message.id or object(): message for message in messages}
    for message in written:
        if message.id == REMOVE_ALL_MESSAGES:
            by_id.clear()
        elif isinstance(message, RemoveMessage):
            by_id.pop(message.id, None)
        else:
            by_id[message.id or object()] = message
    return list(by_id.values())


def has_removed_text(contents: Sequence[Any], messages: Sequence[Any]) -> bool:
    """Whether `messages` lack any of the `contents` that the conversation had, in the same order, before a hook."""
    current_contents = (message.content for message in messages)
    return len(messages) < len(contents) or not all(map(contains_original, current_contents, contents, strict=False))


def has_removed_request_text(stored: Sequence[Any], sent: Sequence[BaseMessage]) -> bool:
    """Whether a model was sent less than the state holds, apart from the oldest messages and cleared results."""
    sent = [message for message in sent if _is_conversation_message(message)]
    texts = [message.text for message in sent]
    cleared_ids = {message.id for message in sent if is_cleared(message)}
    newest = stored[-len(texts) :]
    expected = {each.text for each in newest if _is_conversation_message(each) and each.id not in cleared_ids}
    return not all(any(missing in text for text in texts) for missing in expected.difference(texts))


def _is_conversation_message(message: BaseMessage) -> bool:
    return message.type != "system" and not get_source(message.additional_kwargs)


def find_response(response: BaseMessage, before: Sequence[Any], after: Sequence[Any]) -> BaseMessage | None:
    """Return a model's `response` in the conversation `after` a hook. An answer that the hook adds replaces it."""
    responses = [message for message in after if message.type == "ai"]
    if responses and not any(is_same_message(responses[-1], message) for message in reversed(before)):
        return cast(BaseMessage, responses[-1])
    same = next((message for message in reversed(responses) if is_same_message(message, response)), None)
    # A hook may also put another message into the state's own list.
    return same or (responses[-1] if responses and before and responses[-1] is before[-1] else None)


def index_results(messages: Sequence[Any]) -> dict[str, BaseMessage]:
    """Return the newest tool message for each call id."""
    return {message.tool_call_id: message for message in messages if message.type == "tool"}


def is_quoted(result: BaseMessage, messages: Sequence[BaseMessage]) -> bool:
    """For a model that takes no tool messages, middleware may pass a result on in another role."""
    return bool(result.text) and any(result.text in message.text for message in reversed(messages))
