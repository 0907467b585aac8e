"""Converts one LangChain message to the conventions' shape, with masked and truncated parts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from langchain_core.messages import BaseMessage

from lanetrace_otel._content import ContentPolicy, allocate_chars, truncate_json
from lanetrace_otel._content.limits import MIN_LIMIT
from lanetrace_otel._genai.shapes import Message, Part
from lanetrace_otel._masking import build_blob_part, build_media_uri_part, sanitize_name
from lanetrace_otel._masking.masker import MAX_NAME_CHARS
from lanetrace_otel._providers import blocks
from lanetrace_otel._text import dump_json, truncate_text

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "function": "tool", "system": "system"}
_TOOL_MESSAGE_TYPES = ("tool", "function")
_TEXT_BLOCK_TYPES = ("text", "input_text", "output_text", "refusal")
_REASONING_BLOCK_TYPES = ("thinking", "reasoning", "redacted_thinking", "reasoning_content")
_TOOL_CALL_BLOCK_TYPES = (
    "tool_use",
    "tool_call",
    "tool_call_chunk",
    "invalid_tool_call",
    "function_call",
    "custom_tool_call",
)
_SERVER_TOOL_RESPONSE = "server_tool_call_response"
_MIN_CHARS_PER_PART = 16
_MIN_PART_COUNT = 4
_MAX_REASONING_STEPS = 32


# A part whose content is not sanitized yet, the dictionary that holds that content, and its key there.
type _RawPart = tuple[Part, dict[str, Any], str | None]
type _ContentLocation = tuple[dict[str, Any], str]


def encode_message(
    content: ContentPolicy, message: BaseMessage, limit: int, *, include_extra_output: bool = False
) -> str:
    """Return the JSON of `message`. Its parts have at most `limit` characters in total.

    Extra output is what a provider's client stores outside `content`, such as reasoning.
    """
    fields = message.__dict__  # faster than pydantic's attribute access, above all for a missing field
    body = fields["content"]
    message_type = fields["type"]
    parts: list[Part] = []
    locations: Sequence[_ContentLocation] = ()
    if message_type in _TOOL_MESSAGE_TYPES:
        parts.append(_build_tool_response_part(content, body, fields.get("tool_call_id"), limit))
    else:
        tool_calls = fields.get("tool_calls") or ()
        if invalid_tool_calls := fields.get("invalid_tool_calls"):
            tool_calls = [*tool_calls, *invalid_tool_calls]
        if type(body) is str and body and not tool_calls and not include_extra_output:
            parts.append({"type": "text", "content": content.sanitize_text(body, limit)})
        else:
            raw_parts: Iterable[_RawPart] = map(_convert_tool_call, tool_calls)
            if body or include_extra_output:
                raw_blocks = blocks.iter_response_blocks(message) if include_extra_output else blocks.iter_blocks(body)
                raw_parts = chain(filter(None, map(_convert_block, raw_blocks)), raw_parts)
            parts, locations = _sanitize_parts(content, raw_parts, limit)
    role = _ROLES.get(message_type) or sanitize_name(fields.get("role", "assistant"))
    shape: Message = {"role": role, "parts": parts}
    if name := fields.get("name"):
        shape["name"] = sanitize_author(content, name)
    encoded = dump_json(shape)
    if locations and len(encoded) > limit and _truncate_to_shared_limit(locations, limit):
        encoded = dump_json(shape)
    return encoded


def sanitize_author(content: ContentPolicy, name: object) -> str:
    """The name is that of an agent, a tool or a person, so it is content and redactors apply."""
    return content.sanitize_text(str(name), MAX_NAME_CHARS)


def iter_texts(body: Any) -> Iterator[str]:
    return (_get_block_text(block) for block in blocks.iter_blocks(body) if block["type"] in _TEXT_BLOCK_TYPES)


def _build_tool_response_part(content: ContentPolicy, body: Any, call_id: Any, limit: int) -> Part:
    if isinstance(body, str):
        response = content.sanitize_result(body, limit)
    else:
        response = _truncate_content(content.sanitize_value(body, limit), limit)
    safe_id = None if call_id is None else sanitize_name(call_id)
    return {"type": "tool_call_response", "id": safe_id, "response": response}


def _sanitize_parts(
    content: ContentPolicy, raw_parts: Iterable[_RawPart], limit: int
) -> tuple[list[Part], list[_ContentLocation]]:
    parts: list[Part] = []
    locations = []
    for part, container, key in raw_parts:
        if len(parts) >= _MIN_PART_COUNT and len(parts) >= limit // _MIN_CHARS_PER_PART:
            parts.append({"type": "omitted"})
            break
        parts.append(part)
        if key is not None:
            sanitize = content.sanitize_text if isinstance(container[key], str) else content.sanitize_value
            container[key] = sanitize(container[key], limit)
            locations.append((container, key))
    return parts, locations


def _truncate_to_shared_limit(locations: Sequence[_ContentLocation], limit: int) -> bool:
    """Truncate the values so that together they fit `limit`. Return False if they do already."""
    values = [container[key] for container, key in locations]
    sizes = [len(value if isinstance(value, str) else dump_json(value)) for value in values]
    if sum(sizes) <= limit:
        return False
    for (container, key), size, allocation in zip(locations, sizes, allocate_chars(sizes, limit), strict=True):
        if allocation < size:
            container[key] = _truncate_content(container[key], allocation)
    return True


def _truncate_content(value: Any, limit: int) -> Any:
    if isinstance(value, str):
        return truncate_text(value, limit)
    return truncate_json(value, limit) if limit >= MIN_LIMIT else ""


def _create_raw_part(part: Part, key: str | None = "content") -> _RawPart:
    return part, part, key


def _convert_tool_call(call: Any) -> _RawPart:
    if not isinstance(call, dict):  # pydantic does not validate a call that is added to a message later
        call = {}
    call_id = call.get("id") and sanitize_name(call["id"])
    part = {"type": "tool_call", "id": call_id, "name": sanitize_name(call.get("name")), "arguments": call.get("args")}
    return part, part, "arguments"


def _convert_block(block: dict[str, Any]) -> _RawPart | None:
    block_type = block["type"]
    if block_type in _TEXT_BLOCK_TYPES:
        return _create_raw_part({"type": "text", "content": _get_block_text(block)})
    if block_type in _REASONING_BLOCK_TYPES:
        return _create_raw_part({"type": "reasoning", "content": _get_reasoning_text(block)})
    if block_type in _TOOL_CALL_BLOCK_TYPES:
        return None  # the message's `tool_calls` has it too
    if block_type == blocks.SERVER_TOOL_CALL:
        call = {"type": block["name"], "arguments": block["args"]}
        part = {"type": block_type, "id": block["id"], "name": block["name"], block_type: call}
        return part, call, "arguments"
    if block_type == blocks.SERVER_TOOL_RESULT:
        response = {"type": "error" if block["failed"] else "result", "content": block["output"]}
        part = {"type": _SERVER_TOOL_RESPONSE, "id": block["id"], _SERVER_TOOL_RESPONSE: response}
        return part, response, "content"
    if block_type == "compaction":
        return _convert_compaction(block)
    if blob_part := build_blob_part(block):
        return _create_raw_part(blob_part, None)
    if uri_part := build_media_uri_part(block):
        return _create_raw_part(uri_part, "uri")
    if file_part := _build_file_part(block):
        return _create_raw_part(file_part, "file_id")
    return _create_raw_part({"type": sanitize_name(block_type), "content": block})


def _convert_compaction(block: dict[str, Any]) -> _RawPart:
    part: Part = {"type": "compaction"}
    if block.get("id"):
        part["id"] = sanitize_name(block["id"])
    if not block.get("content"):  # OpenAI encrypts it
        return _create_raw_part(part, None)
    return _create_raw_part(part | {"content": block["content"]})


def _build_file_part(block: dict[str, Any]) -> Part | None:
    """Build the part for a file that was uploaded to the provider."""
    source = block.get("source") or block.get("file")
    file_id = (source if isinstance(source, dict) else block).get("file_id") or block.get("file_uri")
    if not isinstance(file_id, str):
        return None
    mime_type = _get_string(block.get("mime_type"))
    type_names = block["type"] + mime_type
    modality = next((modality for modality in ("image", "audio", "video") if modality in type_names), "document")
    part = {"type": "file", "modality": modality, "file_id": file_id}
    if mime_type:
        part["mime_type"] = sanitize_name(mime_type)
    return part


def _get_block_text(block: dict[str, Any]) -> str:
    return _get_string(block.get("text") or block.get("refusal"))


def _get_reasoning_text(block: dict[str, Any]) -> str:
    """The reasoning is a string, a block with text (Bedrock), or a list of those (OpenAI, Mistral)."""
    reasoning = block.get(block["type"]) or block.get("summary") or block.get("content") or block.get("text")
    steps = islice(reasoning, _MAX_REASONING_STEPS) if isinstance(reasoning, list) else [reasoning]
    return "\n".join(_get_string(step.get("text") if isinstance(step, dict) else step) for step in steps)


def _get_string(value: Any) -> str:
    return value if isinstance(value, str) else ""
