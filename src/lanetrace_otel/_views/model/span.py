"""A span as a backend stores it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from lanetrace_otel import _attribute_names as names

_MAX_NUMBER = 1e15
_MAX_BRANCH_DEPTH = 32


class SpanKind(StrEnum):
    """What a span records. The values are those of `lanetrace.event`."""

    AGENT = "run"
    WORKFLOW = "workflow"
    MODEL_CALL = "llm_call"
    TOOL_CALL = "tool_call"
    HANDOFF = "handoff"
    RETRIEVAL = "retrieval"
    STEP = "step"
    PROGRESS = "progress"
    SCORE = "score"
    OTHER = "other"


class QueryKind(NamedTuple):
    """A kind of call that takes a query, and that the views show like a tool call. The keys name its attributes."""

    label: str
    name_key: str
    query_key: str
    result_key: str
    count_key: str


QUERY_KINDS = {
    SpanKind.RETRIEVAL: QueryKind(
        "retriever", names.RETRIEVER_NAME, names.RETRIEVAL_QUERY, names.RETRIEVAL_DOCUMENTS, names.RETRIEVAL_COUNT
    ),
}
AGENT_KINDS = frozenset({SpanKind.AGENT, SpanKind.WORKFLOW})
TOOL_KINDS = frozenset({SpanKind.TOOL_CALL, SpanKind.HANDOFF})

CALL_NAME_KEYS = (names.TOOL_NAME, *(kind.name_key for kind in QUERY_KINDS.values()))
ARGUMENT_KEYS = (names.TOOL_ARGUMENTS, *(kind.query_key for kind in QUERY_KINDS.values()))
RESULT_KEYS = (names.TOOL_RESULT, *(kind.result_key for kind in QUERY_KINDS.values()))
CONTENT_KEYS = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, *ARGUMENT_KEYS, *RESULT_KEYS)

_KINDS_BY_EVENT = {kind.value: kind for kind in SpanKind}
_KINDS_BY_OPERATION = {
    "invoke_agent": SpanKind.AGENT,
    "invoke_workflow": SpanKind.WORKFLOW,
    "chat": SpanKind.MODEL_CALL,
    "text_completion": SpanKind.MODEL_CALL,
    "generate_content": SpanKind.MODEL_CALL,
    "execute_tool": SpanKind.TOOL_CALL,
    "retrieval": SpanKind.RETRIEVAL,
}


@dataclass(eq=False, slots=True)
class Span:
    """Ids are lower-case hexadecimal, and times are nanoseconds since the epoch."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str  # empty for a root span
    start: int
    end: int
    attributes: dict[str, Any]
    error: str | None  # the status description if the status is ERROR
    events: list[dict[str, Any]]  # the attributes of each event
    links: list[str]  # span ids
    resource: dict[str, Any] = field(repr=False)
    children: list[Span] = field(default_factory=list, repr=False)
    backend_warning: str = field(default="", repr=False)  # why the backend returned only a part of the trace
    is_placeholder: bool = field(default=False, repr=False)  # represents a parent span that has not arrived
    event: str = field(init=False, repr=False)  # `lanetrace.event`; empty for another tracer's span
    kind: SpanKind = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.event = str(self.attributes.get(names.EVENT, ""))
        self.kind = _KINDS_BY_EVENT.get(self.event) or self._infer_kind()

    @property
    def duration(self) -> int:
        """In nanoseconds."""
        return max(0, self.end - self.start)

    def get_string(self, *keys: str) -> str | None:
        """Return the first of these attributes that is set, as a string."""
        for key in keys:
            if (value := self.attributes.get(key)) is not None:
                return str(value)
        return None

    def get_number(self, *keys: str) -> float | None:
        """Return the first of these attributes that is a finite number of a plausible size."""
        for key in keys:
            value = self.attributes.get(key)
            if isinstance(value, int | float) and abs(value) < _MAX_NUMBER:
                return value
        return None

    def get_strings(self, key: str) -> list[str]:
        """Return the elements of an array attribute, or an empty list."""
        values = self.attributes.get(key)
        return [str(value) for value in values if value is not None] if isinstance(values, list) else []

    def iter_subtree(self) -> Iterator[Span]:
        """Yield this span and its descendants in pre-order."""
        stack = [self]
        while stack:
            span = stack.pop()
            yield span
            stack += reversed(span.children)

    def walk(self) -> Iterator[tuple[Span, tuple[bool, ...]]]:
        """Like `iter_subtree`, with a flag for each level that says whether the span there is a last child."""
        stack: list[tuple[Span, tuple[bool, ...]]] = [(self, ())]
        while stack:
            span, last_child_flags = stack.pop()
            yield span, last_child_flags
            inherited_flags = last_child_flags[: _MAX_BRANCH_DEPTH - 1]
            stack += [(child, (*inherited_flags, child is span.children[-1])) for child in reversed(span.children)]

    def _infer_kind(self) -> SpanKind:
        """Classify another tracer's span. Early versions of the GenAI conventions had no operation name."""
        if operation := self.get_string(names.OPERATION):
            return _KINDS_BY_OPERATION.get(operation, SpanKind.OTHER)
        return SpanKind.MODEL_CALL if names.REQUEST_MODEL in self.attributes else SpanKind.OTHER
