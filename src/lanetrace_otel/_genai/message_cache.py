"""Encodes each message of a run once, however often it is sent to a model."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from lanetrace_otel._content import MAX_SNAPSHOT_ITEMS, ContentPolicy, take_snapshot
from lanetrace_otel._genai.parts import encode_message, sanitize_author
from lanetrace_otel._text import ELLIPSIS, append_json_field

_MAX_CACHED_MESSAGES = 1000


@dataclass(slots=True)
class EncodedMessage:
    json: str
    size: int  # in bytes, with the comma that follows an item of an array
    # What the JSON was built from. The reference to the message keeps its id from being reused.
    message: BaseMessage
    snapshot: tuple[Any, ...]
    name: object
    limit: int
    latest_secret: str


class MessageCache:
    __slots__ = ("_content", "_encoded_messages", "_known_secrets")

    def __init__(self, content: ContentPolicy) -> None:
        self._content = content
        self._known_secrets = content.get_known_secrets()
        self._encoded_messages: dict[int, EncodedMessage] = {}

    def encode(self, message: BaseMessage, limit: int) -> EncodedMessage:
        """Encode `message` again only if it was mutated, or if `limit` or a new secret would change its JSON."""
        fields = message.__dict__
        body = fields["content"]
        tool_calls = fields.get("tool_calls") or None
        name = fields.get("name")
        latest_secret = self._known_secrets.latest_value
        cached = self._encoded_messages.get(id(message))
        if cached is not None:
            try:
                is_unchanged = cached.snapshot == (body, tool_calls)
            except Exception:  # a value that cannot be compared, such as an array, was added
                is_unchanged = False
            if is_unchanged and (limit == cached.limit or (limit > cached.limit and ELLIPSIS not in cached.json)):
                if name and not cached.name:  # a named agent sets it on every response, after the model call
                    self._add_name(cached, name)
                if name == cached.name and (latest_secret is cached.latest_secret or self._revalidate(cached)):
                    return cached
        elif len(self._encoded_messages) >= _MAX_CACHED_MESSAGES:
            self._encoded_messages.clear()
        body_snapshot = body if type(body) is str else take_snapshot(body)
        snapshot = (body_snapshot, tool_calls and _take_tool_calls_snapshot(tool_calls))
        json = encode_message(self._content, message, limit)
        encoded = EncodedMessage(json, _measure_item(json), message, snapshot, name, limit, latest_secret)
        self._encoded_messages[id(message)] = encoded
        return encoded

    def _add_name(self, cached: EncodedMessage, name: object) -> None:
        cached.name = name
        cached.json = append_json_field(cached.json, "name", sanitize_author(self._content, name))
        cached.size = _measure_item(cached.json)

    def _revalidate(self, cached: EncodedMessage) -> bool:
        """Return whether `cached` is free of the secrets that were learned after it was encoded."""
        latest_secret = self._known_secrets.latest_value
        if self._known_secrets.may_contain_newer_value(cached.json, cached.latest_secret):
            return False
        cached.latest_secret = latest_secret
        return True


def _measure_item(json: str) -> int:
    return len(json if json.isascii() else json.encode()) + len(",")


def _take_tool_calls_snapshot(calls: list[Any]) -> list[Any]:
    max_items = MAX_SNAPSHOT_ITEMS // len(calls)
    return [
        call | {"args": take_snapshot(call.get("args"), max_items)} if type(call) is dict else call for call in calls
    ]
