"""Reads the chunks of a streamed response."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from lanetrace_otel._logging import suppress_and_log_errors

_OUTPUT_FIELDS = ("text", "thinking", "reasoning", "reasoning_content", "summary", "refusal", "name", "args", "fields")


@suppress_and_log_errors
def has_output(chunk: Any) -> bool:
    """Return whether a token, chunk or event contains text, reasoning or a tool call."""
    if isinstance(chunk, dict):
        return _block_has_output(chunk.get("delta") or chunk.get("content"))
    if (message := getattr(chunk, "message", None)) is None:
        return bool(getattr(chunk, "text", chunk))
    if getattr(message, "tool_call_chunks", None) or _block_has_output(message.additional_kwargs):
        return True
    return bool(message.content) if isinstance(message.content, str) else any(map(_block_has_output, message.content))


def _block_has_output(block: Any) -> bool:
    return any(map(block.get, _OUTPUT_FIELDS)) if isinstance(block, dict) else bool(block)


def remove_repetition(value: str) -> str:
    """LangChain concatenates the metadata of chunks, so a value that the server sends twice becomes `stopstop`."""
    return value[: (value + value).find(value, 1)]


def get_final_usage(chunks: Sequence[Any], summed_usage: Mapping[str, Any]) -> Mapping[str, Any]:
    """LangChain sums the usage of all chunks, which is wrong if the server sends a cumulative total with each."""
    usages = (usage for chunk in reversed(chunks) if (usage := _get_chunk_usage(chunk)))
    last_usage = next(usages, None)
    if last_usage is None or not 0 < last_usage["input_tokens"] < summed_usage["input_tokens"]:
        return summed_usage
    cumulative_usages = [last_usage, *(usage for usage in usages if usage["input_tokens"])]
    is_cumulative = all(
        earlier["input_tokens"] <= later["input_tokens"] and earlier["output_tokens"] <= later["output_tokens"]
        for later, earlier in pairwise(cumulative_usages)
    )
    return last_usage if is_cumulative else summed_usage


def _get_chunk_usage(chunk: Any) -> Mapping[str, Any] | None:
    return getattr(chunk.message, "usage_metadata", None) if type(chunk) is ChatGenerationChunk else None


@suppress_and_log_errors
def build_partial_message(chunks: Sequence[Any]) -> BaseMessage:
    """Merge the chunks of a failed stream. LangChain provides the partial message only for `model.stream()`."""
    if message_chunks := [chunk for chunk in chunks if isinstance(chunk, ChatGenerationChunk)]:
        try:
            return (message_chunks[0] + message_chunks[1:]).message
        except TypeError:  # their metadata conflicts, which may be why the call failed
            chunks = message_chunks
    if isinstance(chunks[0], dict):
        return _merge_events(chunks)
    return AIMessage("".join(str(getattr(chunk, "text", chunk)) for chunk in chunks))


def _merge_events(events: Sequence[Mapping[str, Any]]) -> AIMessage:
    blocks: dict[Any, dict[str, Any]] = {}
    for event in events:
        if "content" in event:  # the start of a block, or the complete block at its end
            blocks[event.get("index")] = dict(event["content"])
        elif "delta" in event:
            block = blocks.setdefault(event.get("index"), {})
            for field in event["delta"].keys() & {"text", "reasoning", "args"}:
                block[field] = (block.get(field) or "") + event["delta"][field]
    calls = [block for block in blocks.values() if block.get("type") in ("tool_call", "tool_call_chunk")]
    return AIMessage.model_construct(content=list(blocks.values()), tool_calls=[], invalid_tool_calls=calls)
