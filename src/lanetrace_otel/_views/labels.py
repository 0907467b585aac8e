"""Describes a span in short, printable lines for the tree, the waterfall and the sequence diagram."""

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_line, format_usage
from lanetrace_otel._views.model.messages import Message
from lanetrace_otel._views.model.outcomes import describe_error, get_unusual_outcome
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import INPUT_TOKEN_KEYS, OUTPUT_TOKEN_KEYS


def format_title(span: Span) -> str:
    target = span.attributes.get(names.TRANSFER_TARGET)
    return format_line(span.name + (f" → {target}" if target else ""))


def format_unusual_outcome(span: Span) -> str:
    return format_line(get_unusual_outcome(span) or "", 20)


def format_unusual_end_reason(span: Span) -> str:
    reason = span.attributes.get(names.END_REASON, "")
    return "" if reason == "answered" else format_line(reason, 20)


def format_span_usage(span: Span) -> str:
    """Return the span's own tokens and cost, its totals, or the totals that a progress span reports."""
    return format_usage(
        span.get_number(*INPUT_TOKEN_KEYS, names.TOTAL_INPUT_TOKENS, names.PROGRESS_INPUT_TOKENS),
        span.get_number(*OUTPUT_TOKEN_KEYS, names.TOTAL_OUTPUT_TOKENS, names.PROGRESS_OUTPUT_TOKENS),
        span.get_number(names.COST, names.TOTAL_COST, names.PROGRESS_COST),
    )


def format_error(span: Span) -> str:
    return format_line(describe_error(span))


def format_last_message(messages: list[Message]) -> str:
    return format_line(messages[-1].content.text) if messages and messages[-1].content else ""
