"""Maps spans and their outcomes to the icon and color classes of the style sheets."""

from lanetrace_otel._views.formatting import format_time
from lanetrace_otel._views.model.run import convert_to_datetime
from lanetrace_otel._views.model.span import CONTENT_KEYS, QUERY_KINDS, Span, SpanKind

_ICONS_AND_COLORS = {
    SpanKind.AGENT: ("agent", "agent"),
    SpanKind.WORKFLOW: ("workflow", "workflow"),
    SpanKind.MODEL_CALL: ("model", "model"),
    SpanKind.TOOL_CALL: ("tool", "tool"),
    SpanKind.HANDOFF: ("handoff", "agent"),
    **dict.fromkeys(QUERY_KINDS, ("retriever", "retriever")),
    SpanKind.STEP: ("step", "neutral"),
    SpanKind.PROGRESS: ("clock", "neutral"),
    SpanKind.SCORE: ("score", "neutral"),
    SpanKind.OTHER: ("other", "neutral"),
}
_ENDING_COLORS = {
    "answered": "success",
    "completed": "success",
    "handoff": "success",
    "raised": "error",
    "failed": "error",
    "model_failed": "error",
}
_WARNING_LABEL_PREFIXES = (
    *("abandoned", "attempt", "cancelled", "content omitted", "exit code", "finish reason", "interrupted"),
    *("rejected", "repeat", "slow", "unfinished", "waiting"),
)
_CONTENT_KEYS = (*CONTENT_KEYS, "gen_ai.prompt.0.content", "gen_ai.completion.0.content")


def get_icon(span: Span) -> str:
    return _ICONS_AND_COLORS[span.kind][0]


def get_color(span: Span) -> str:
    return _ICONS_AND_COLORS[span.kind][1] if span.error is None else "error"


def get_ending_color(ending: str) -> str:
    return _ENDING_COLORS.get(ending, "warning")


def get_label_color(label: str) -> str:
    if label == "approved":
        return "success"
    return "warning" if label.startswith(_WARNING_LABEL_PREFIXES) else "neutral"


def has_content(span: Span) -> bool:
    return any(key in span.attributes for key in _CONTENT_KEYS)


def format_number(number: float) -> str:
    return f"{number:,.0f}"


def format_timestamp(nanoseconds: int) -> str:
    return format_time(convert_to_datetime(nanoseconds))
