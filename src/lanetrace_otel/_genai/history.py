"""Selects the messages that each model call records, so that the size of a trace is linear in its run's length."""

from collections.abc import Container, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._genai.message_cache import MessageCache
from lanetrace_otel._genai.parts import encode_message
from lanetrace_otel._text import join_json_array

# A chat service starts every run with a long history. The SDK's batch of 512 spans exceeds 4 MiB at 8 kB a span.
_INITIAL_EARLIER_BYTES = 4096
_EMPTY_ARRAY = "[]"


class History:
    """The input messages of the model calls of one agent run."""

    __slots__ = ("_cache", "_content", "_is_incremental", "_limits", "_recorded_hashes", "_repeated_bytes")

    def __init__(self, content: ContentPolicy, cache: MessageCache) -> None:
        self._content = content
        self._cache = cache
        self._limits = content.limits
        self._repeated_bytes = content.limits.get_repeated_bytes()
        self._is_incremental = self._repeated_bytes < content.limits.history_bytes
        self._recorded_hashes: set[int] = set()  # of the JSON, because some middleware copies messages for each call

    def encode_input(self, messages: Sequence[BaseMessage], start: int) -> dict[str, Any]:
        """Build the attributes of a model call from `messages[start:]`."""
        encoded, hashes = self._encode_newest(messages, start, self._recorded_hashes)
        attributes: dict[str, Any] = {names.INPUT_MESSAGES: encoded}
        included_count = 0 if encoded == _EMPTY_ARRAY else max(1, len(hashes))
        if omitted_count := len(messages) - start - included_count:
            attributes[names.OMITTED_MESSAGES] = omitted_count
            max_bytes = self._get_earlier_bytes(encoded)
            if earlier_messages := self._encode_earlier(messages, start, start + omitted_count, max_bytes):
                attributes[names.EARLIER_MESSAGES] = earlier_messages
        self._recorded_hashes.update(hashes)
        return attributes

    def encode_newest(self, messages: Sequence[BaseMessage]) -> str:
        """Encode as many of the last `messages` as fit `history_bytes`, without counting them as recorded."""
        return self._encode_newest(messages, 0, ())[0]

    def _encode_newest(
        self, messages: Sequence[BaseMessage], start: int, recorded_hashes: Container[int]
    ) -> tuple[str, list[int]]:
        """Return the JSON array, and the hashes of the messages that later calls need not record."""
        encode = self._cache.encode
        limit = self._limits.message
        remaining_bytes = self._limits.history_bytes - len("[")
        remaining_repeated_bytes = self._repeated_bytes
        items: list[str] = []
        for index in range(len(messages) - 1, start - 1, -1):
            encoded = encode(messages[index], limit)
            remaining_bytes -= encoded.size
            if self._is_incremental and hash(encoded.json) in recorded_hashes:
                remaining_repeated_bytes -= encoded.size
            if remaining_bytes >= 0 and remaining_repeated_bytes >= 0:
                items.append(encoded.json)
            elif items:
                break
            else:
                max_bytes = self._repeated_bytes if remaining_repeated_bytes < 0 else self._limits.history_bytes
                # With a small `history_bytes`, a later call has more space for this message in `EARLIER_MESSAGES`.
                hashes = [hash(encoded.json)] if self._is_incremental else []
                return self._encode_truncated(messages[index], max_bytes), hashes
        items.reverse()
        return join_json_array(items), list(map(hash, items))

    def _encode_truncated(self, message: BaseMessage, max_bytes: int) -> str:
        def render(limit: int) -> str:
            return join_json_array([encode_message(self._content, message, limit)])

        return self._content.fit_to_bytes(render, min(self._limits.message, max_bytes), max_bytes) or _EMPTY_ARRAY

    def _get_earlier_bytes(self, encoded_input: str) -> int:
        limits = self._limits
        if self._is_incremental:  # both attributes share one limit, so that the span fits a gRPC message
            return max(_INITIAL_EARLIER_BYTES, limits.attribute_bytes - len(encoded_input.encode()))
        return limits.attribute_bytes if self._recorded_hashes else limits.cap_limit(_INITIAL_EARLIER_BYTES)

    def _encode_earlier(self, messages: Sequence[BaseMessage], start: int, end: int, max_bytes: int) -> tuple[str, ...]:
        """Encode the unrecorded messages before `end`. A history grows at its end, or its start becomes a summary."""
        limit = self._limits.message
        remaining_bytes = max_bytes
        items = []
        for index in range(end - 1, start, -1):
            encoded = self._cache.encode(messages[index], limit)
            if hash(encoded.json) in self._recorded_hashes:
                break
            remaining_bytes -= encoded.size
            if remaining_bytes < 0:
                break
            items.append(encoded.json)
        oldest = self._cache.encode(messages[start], limit)
        if hash(oldest.json) not in self._recorded_hashes:
            # If it does not fit now, it is never recorded: catching up on a long history would fill every later span.
            self._recorded_hashes.add(hash(oldest.json))
            if oldest.size <= remaining_bytes:
                items.append(oldest.json)
        self._recorded_hashes.update(map(hash, items))
        return tuple(reversed(items))
