"""Links spans into trees."""

from collections.abc import Iterable
from operator import attrgetter

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.messages import parse_output_messages
from lanetrace_otel._views.model.span import TOOL_KINDS, Span, SpanKind


def link_spans(spans: Iterable[Span]) -> list[Span]:
    """Set each span's `children`, and return the spans whose parent is not in `spans`.

    Both are in start order, except that parallel tool calls are in the order in which the model requested them.
    A span that occurs twice is kept once.
    """
    spans_by_id = {(span.trace_id, span.span_id): span for span in spans}
    ordered_spans = sorted(spans_by_id.values(), key=attrgetter("start"))
    for span in ordered_spans:
        span.children = []
    roots: list[Span] = []
    may_have_cycle = False
    for span in ordered_spans:
        parent = spans_by_id.get((span.trace_id, span.parent_id)) if span.parent_id else None
        if parent is None:
            roots.append(span)
        else:
            parent.children.append(span)
            may_have_cycle = may_have_cycle or parent.start >= span.start
    if may_have_cycle:
        roots += _break_cycles(spans_by_id, roots)
    for span in ordered_spans:
        if len(span.children) > 1:
            _sort_parallel_tool_calls(span.children)
    return roots


def _break_cycles(spans_by_id: dict[tuple[str, str], Span], roots: list[Span]) -> list[Span]:
    """Detach spans that no root reaches, so that every traversal terminates. Return them as additional roots."""
    reachable = {span for root in roots for span in root.iter_subtree()}
    detached = []
    for span in spans_by_id.values():
        if span not in reachable:
            spans_by_id[span.trace_id, span.parent_id].children.remove(span)
            reachable.update(span.iter_subtree())
            detached.append(span)
    return detached


def _sort_parallel_tool_calls(siblings: list[Span]) -> None:
    """Reorder the tool calls between each pair of model calls in place. Other spans keep their index."""
    model_call = None
    indexes: list[int] = []
    for index, span in enumerate(siblings):
        if span.kind in TOOL_KINDS:
            indexes.append(index)
        elif span.kind is SpanKind.MODEL_CALL and span.attributes.get(names.PURPOSE) != "middleware":
            _sort_by_request_index(siblings, indexes, model_call)
            model_call = span
            indexes = []
    _sort_by_request_index(siblings, indexes, model_call)


def _sort_by_request_index(siblings: list[Span], indexes: list[int], model_call: Span | None) -> None:
    if len(indexes) < 2:
        return
    tool_calls = [siblings[index] for index in indexes]
    if all(names.TOOL_INDEX in span.attributes for span in tool_calls):
        tool_calls.sort(key=lambda span: span.get_number(names.TOOL_INDEX) or 0)
    elif model_call:
        requests = [request for message in parse_output_messages(model_call) for request in message.tool_requests]
        request_indexes = {request.call_id: index for index, request in enumerate(requests)}
        tool_calls.sort(key=lambda span: request_indexes.get(span.get_string(names.TOOL_CALL_ID), len(requests)))
    for index, span in zip(indexes, tool_calls, strict=True):
        siblings[index] = span
