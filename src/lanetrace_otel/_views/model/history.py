"""Remembers which messages a conversation has shown."""

from collections import defaultdict, deque

from lanetrace_otel._views.model.messages import Content

_PREFIX_LENGTH = 12
_MAX_COMPARISONS = 100


class MessageHistory:
    """A set of messages in which copies that were truncated at different limits are equal."""

    def __init__(self) -> None:
        self._texts: set[tuple[str, str]] = set()
        self._by_prefix: dict[tuple[str, str], deque[Content]] = defaultdict(lambda: deque(maxlen=_MAX_COMPARISONS))

    def add(self, role: str, content: Content) -> bool:
        """Add a message, and return whether it is new."""
        text = content.text.strip()
        if (role, text) in self._texts:
            return False
        self._texts.add((role, text))
        similar = self._by_prefix[role, text[:_PREFIX_LENGTH]]
        candidates = similar if content.is_truncated else [other for other in similar if other.is_truncated]
        if any(map(content.is_same_message, candidates)):
            return False
        similar.append(content)
        return True
