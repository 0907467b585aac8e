"""Parses the message attributes of a span, including JSON that a backend truncated."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import ELLIPSIS
from lanetrace_otel._views.model.span import Span

_TRUNCATED_JSON_STRING = re.compile(f'{ELLIPSIS}"[,:}}\\]]')
_INDEXED_KEY = re.compile(r"(\d{1,6})\.(?:tool_calls\.(\d{1,6})\.)?(\w+)")
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)  # as the tracer writes it
_MEDIA_PART_TYPES = ("blob", "uri", "file")


class Content(NamedTuple):
    """Text from a span. It is not escaped for any output format."""

    text: str
    is_truncated: bool = False

    @classmethod
    def from_value(cls, value: Any) -> Content:
        """The tracer ends truncated text, and each truncated string in JSON, with an ellipsis."""
        try:
            text = value if isinstance(value, str) else _JSON_ENCODER.encode(value)
        except RecursionError:
            text = ELLIPSIS
        is_json = text.startswith(("{", "["))
        return cls(text, text.endswith(ELLIPSIS) or (is_json and _TRUNCATED_JSON_STRING.search(text) is not None))

    def is_same_message(self, other: Content) -> bool:
        """Whether both can be copies of one message that were truncated at different limits."""
        shorter, longer = sorted((self.text.strip(), other.text.strip()), key=len)
        if shorter.endswith(ELLIPSIS) and len(shorter) > len(ELLIPSIS):
            return longer.startswith(shorter.removesuffix(ELLIPSIS))
        return shorter == longer


class ToolRequest(NamedTuple):
    call_id: str | None
    name: str
    arguments: Content | None


@dataclass(slots=True)
class Message:
    role: str
    content: Content | None = None  # text parts, and a description of each media part
    reasoning: Content | None = None
    tool_requests: list[ToolRequest] = field(default_factory=list)
    tool_results: dict[str, Content] = field(default_factory=dict)  # by call id


def get_content(span: Span, *keys: str) -> Content | None:
    """Return the first of the text or JSON attributes `keys` that the span has, such as a tool's arguments."""
    value = next((span.attributes[key] for key in keys if key in span.attributes), None)
    if value is None:
        return None
    content = Content.from_value(value)
    if not content.is_truncated and content.text.startswith(('{"', '[{"')) and _parse_json(content.text)[1]:
        return Content(content.text + ELLIPSIS, is_truncated=True)
    return content


def parse_input_messages(span: Span) -> list[Message]:
    """Return the messages that the span received, oldest first."""
    earlier = [message for text in span.get_strings(names.EARLIER_MESSAGES) for message in _parse_messages(text)]
    return earlier + _parse_attribute(span, names.INPUT_MESSAGES, "gen_ai.prompt.")


def parse_output_messages(span: Span) -> list[Message]:
    return _parse_attribute(span, names.OUTPUT_MESSAGES, "gen_ai.completion.")


def parse_system_instructions(span: Span) -> Content | None:
    value = span.attributes.get(names.SYSTEM_INSTRUCTIONS)
    if value is None:
        return None
    parts, is_truncated = _parse_json(value)
    return _build_message({"parts": parts}, is_truncated).content


def _parse_attribute(span: Span, key: str, indexed_prefix: str) -> list[Message]:
    if key in span.attributes:
        return _parse_messages(span.attributes[key])
    return [] if span.event else _parse_indexed_messages(span, indexed_prefix)


def _parse_json(value: Any) -> tuple[Any, bool]:
    """Return the parsed value and whether its JSON was incomplete. Text that is not JSON is returned unchanged."""
    if not isinstance(value, str):
        return value, False
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value), False
    from pydantic_core import from_json  # importing it would add a fifth to the time of `show`

    with contextlib.suppress(ValueError, TypeError):
        return from_json(value, allow_partial="trailing-strings"), True
    return value, False


def _parse_messages(value: Any) -> list[Message]:
    parsed, is_truncated = _parse_json(value)
    items = parsed if isinstance(parsed, list) else [parsed]
    items = [item if isinstance(item, dict) else {"content": item} for item in items]
    return [_build_message(item, is_truncated and item is items[-1]) for item in items]


def _build_message(fields: dict[str, Any], is_truncated: bool) -> Message:
    message = Message(str(fields.get("role", "user")))
    texts: list[Content] = []
    thoughts: list[Content] = []
    parts = list(_iter_parts(fields))
    for part in parts:
        is_part_truncated = is_truncated and part is parts[-1]
        match part.get("type", "text"):
            case "text":
                texts.append(_build_content(part.get("content", part.get("text", "")), is_part_truncated))
            case "reasoning":
                thoughts.append(_build_content(part.get("content", ""), is_part_truncated))
            case "tool_call":
                arguments = _build_content(part["arguments"], is_part_truncated) if "arguments" in part else None
                call_id = str(part["id"]) if part.get("id") else None
                message.tool_requests.append(ToolRequest(call_id, str(part.get("name", "?")), arguments))
            case "tool_call_response":
                result = part.get("response", part.get("result", ""))
                message.tool_results[str(part.get("id"))] = _build_content(result, is_part_truncated)
            case "server_tool_call" | "server_tool_call_response":
                pass  # these have spans of their own
            case "omitted":
                texts.append(Content(ELLIPSIS, is_truncated=True))
            case _:
                texts.append(Content(_describe_part(part), is_part_truncated))
    message.content = _join_contents(texts)
    message.reasoning = _join_contents(thoughts)
    return message


def _iter_parts(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    parts = fields.get("parts", fields.get("content"))
    for part in parts if isinstance(parts, list) else [parts]:
        if part is not None:
            yield part if isinstance(part, dict) else {"content": part}


def _build_content(value: Any, is_truncated: bool) -> Content:
    content = Content.from_value(value)
    return Content(content.text.removesuffix(ELLIPSIS) + ELLIPSIS, is_truncated=True) if is_truncated else content


def _describe_part(part: dict[str, Any]) -> str:
    keys = ("modality", "mime_type", "uri", "file_id") if part["type"] in _MEDIA_PART_TYPES else ("type", "content")
    details = [Content.from_value(part[key]).text for key in keys if part.get(key)]
    return f"[{' '.join(details) or part['type']}]"


def _join_contents(contents: list[Content]) -> Content | None:
    text = "\n".join(content.text for content in contents if content.text)
    return Content(text, any(content.is_truncated for content in contents)) if text else None


def _parse_indexed_messages(span: Span, prefix: str) -> list[Message]:
    """Parse attributes such as `gen_ai.prompt.0.content`, which other tracers write."""
    messages: dict[int, dict[str, Any]] = {}
    for key, value in span.attributes.items():
        if key.startswith(prefix) and (match := _INDEXED_KEY.fullmatch(key, len(prefix))):
            message_index, call_index, field_name = match.groups()
            fields = messages.setdefault(int(message_index), {"calls": {}})
            if call_index is not None:
                fields["calls"].setdefault(call_index, {"type": "tool_call"})[field_name] = value
            elif field_name != "calls":
                fields[field_name] = value
    for fields in messages.values():
        first_part = {"content": fields.get("content", "")}
        if "tool_call_id" in fields:
            first_part = {"type": "tool_call_response", "id": fields["tool_call_id"], "response": first_part["content"]}
        fields["parts"] = [first_part, *fields["calls"].values()]
    return [_build_message(messages[index], is_truncated=False) for index in sorted(messages)]
