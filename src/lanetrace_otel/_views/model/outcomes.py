"""How a span ended."""

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import Span

UNFINISHED = "unfinished"
HEALTHY_END_REASONS = ("answered", "handoff", "paused")

# Release 0.1.0 recorded no end reason. A successful outcome implies none: the run may have reached a limit.
_END_REASONS_BY_OUTCOME = {
    "interrupted": "paused",
    "error": "raised",
    "cancelled": "cancelled",
    "abandoned": "abandoned",
    "handoff": "handoff",
}
_SUCCESSFUL_OUTCOMES = ("llm_result", "tool_result", "final_answer", "documents", "completed")


def get_end_reason(span: Span) -> str | None:
    """Return the end reason of an agent's, a workflow's or a run's span, if it is known."""
    return span.get_string(names.END_REASON) or _END_REASONS_BY_OUTCOME.get(span.get_string(names.OUTCOME) or "")


def describe_ending(span: Span) -> str:
    """Return the end reason, or else `unfinished`, `failed` or `completed`."""
    if span.is_placeholder:
        return UNFINISHED
    return get_end_reason(span) or ("completed" if span.error is None else "failed")


def get_unusual_outcome(span: Span) -> str | None:
    """Return `lanetrace.outcome` unless it is a success."""
    outcome = span.get_string(names.OUTCOME)
    return None if outcome in _SUCCESSFUL_OUTCOMES else outcome


def describe_error(span: Span) -> str:
    """Return the error's type and, with content on, its message."""
    exception = next((event for event in span.events if "exception.type" in event), {})
    error_type = span.get_string(names.ERROR_TYPE) or str(exception.get("exception.type", "error"))
    message = span.error or exception.get("exception.message")
    return f"{error_type}: {message}" if message else error_type
