"""Selects the spans that count as model calls, tool calls and errors, so that each is counted once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import TOOL_KINDS, Span, SpanKind
from lanetrace_otel._views.model.totals import INPUT_TOKEN_KEYS, Totals


class Calls(NamedTuple):
    model_calls: list[Span]
    tool_calls: list[Span]  # includes handoffs
    errors: list[Span]  # for each error, the span where it was raised

    @classmethod
    def from_spans(cls, spans: Sequence[Span]) -> Calls:
        """If any span is ours, only ours count: another instrumentor may have recorded the same calls."""
        if own_spans := [span for span in spans if span.event]:
            return cls(
                model_calls=[span for span in own_spans if span.kind is SpanKind.MODEL_CALL],
                tool_calls=[span for span in own_spans if span.kind in TOOL_KINDS],
                errors=[span for span in own_spans if span.error is not None and _is_own_error_origin(span)],
            )
        return cls(
            model_calls=_select_foreign_model_calls(spans),
            tool_calls=[span for span in spans if span.kind in TOOL_KINDS],
            errors=[span for span in spans if span.error is not None and _is_foreign_error_origin(span)],
        )

    def compute_totals(self) -> Totals:
        return Totals.from_calls(self.model_calls, len(self.tool_calls), len(self.errors))


def _is_own_error_origin(span: Span) -> bool:
    """Only the span where an exception was raised has its event. The spans that it passes through repeat its type."""
    if any("exception.type" in event for event in span.events):
        return True
    error_type = span.attributes.get(names.ERROR_TYPE)
    return not any(
        other is not span and other.event and other.attributes.get(names.ERROR_TYPE) == error_type
        for other in span.iter_subtree()
    )


def _is_foreign_error_origin(span: Span) -> bool:
    """Other tracers record an exception on every span that it passes through."""
    return all(child.error is None for child in span.children)


def _select_foreign_model_calls(spans: Sequence[Span]) -> list[Span]:
    """A framework and a client can both record one call, as nested spans. Keep the innermost that has tokens."""
    model_calls = [span for span in spans if span.kind is SpanKind.MODEL_CALL]
    duplicates: set[Span] = set()
    has_usage: set[Span] = {span for span in model_calls if span.get_number(*INPUT_TOKEN_KEYS) is not None}
    kept_calls: dict[Span, list[Span]] = {}
    for span in reversed(model_calls):  # descendants first
        inner_calls = [kept for inner in _iter_nested_model_calls(span) for kept in kept_calls.pop(inner, ())]
        if inner_calls and (span not in has_usage or has_usage.intersection(inner_calls)):
            duplicates.add(span)
            kept_calls[span] = inner_calls
        else:
            duplicates.update(inner_calls)
            kept_calls[span] = [span]
    return [span for span in model_calls if span not in duplicates]


def _iter_nested_model_calls(span: Span) -> Iterator[Span]:
    stack = list(span.children)
    while stack:
        child = stack.pop()
        if child.kind is SpanKind.MODEL_CALL:
            yield child
        elif child.kind is SpanKind.OTHER:
            stack += child.children
