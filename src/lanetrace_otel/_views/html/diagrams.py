"""Computes the layout of the waterfall and of the sequence diagram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_cost, format_duration, format_line
from lanetrace_otel._views.html.appearance import format_number, get_color, get_ending_color, get_icon
from lanetrace_otel._views.html.span_index import SpanIndex
from lanetrace_otel._views.html.usage import count_tokens
from lanetrace_otel._views.model.annotations import format_score
from lanetrace_otel._views.model.outcomes import describe_ending, get_unusual_outcome
from lanetrace_otel._views.model.span import AGENT_KINDS, ARGUMENT_KEYS, Span, SpanKind
from lanetrace_otel._views.sequence import Arrow, ArrowKind, Lane, build_arrows, list_lanes

# Deeper spans are listed without further nesting: the template recurses, and HTML parsers limit the depth.
MAX_NESTING_DEPTH = 32

_OPERATION_PREFIXES = ("invoke_agent ", "invoke_workflow ", "execute_tool ", "chat ", "text_completion ")
_ARROW_COLORS = {ArrowKind.ERROR: "error", ArrowKind.STOPPED: "warning", ArrowKind.FINAL_ANSWER: "success"}


@dataclass(slots=True)
class WaterfallRow:
    span_index: int
    depth: int
    icon: str
    color: str
    name: str
    summary: str
    status: str  # empty for a success
    duration: str
    tokens: str
    cost: str
    start_percentage: float
    length_percentage: float
    children: list[WaterfallRow]


class Waterfall(NamedTuple):
    root: Span
    duration: int  # of the time axis, in nanoseconds
    root_row: WaterfallRow


class ArrowRow(NamedTuple):
    arrow: Arrow
    css_classes: str
    left_lane_index: int
    lane_distance: int


class SequenceDiagram(NamedTuple):
    lanes: list[Lane]
    rows_by_root: dict[Span, list[ArrowRow]]


def build_waterfall(root: Span, span_index: SpanIndex) -> Waterfall:
    """Lay out one run. A score can arrive days later, so it does not extend the time axis."""
    timed_spans = [span for span in root.iter_subtree() if span.kind is not SpanKind.SCORE] or [root]
    axis_start = min(span.start for span in timed_spans)
    axis_duration = max(1, max(span.end for span in timed_spans) - axis_start)

    def build_row(span: Span, depth: int, children: Sequence[Span]) -> WaterfallRow:
        if depth < MAX_NESTING_DEPTH:
            child_rows = [build_row(child, depth + 1, child.children) for child in children]
        else:
            child_rows = [build_row(each, depth + 1, ()) for child in children for each in child.iter_subtree()]
        totals = span_index.get_totals(span)
        token_count = count_tokens(totals)
        start_percentage = min(100, max(0, 100 * (span.start - axis_start) / axis_duration))
        return WaterfallRow(
            span_index=span_index.get_index(span),
            depth=depth,
            icon=get_icon(span),
            color=get_color(span),
            name=format_line(_strip_operation(span)),
            summary=format_line(_summarize_span(span), 80),
            status=_describe_status(span),
            duration=format_duration(span.duration),
            tokens="" if token_count is None else format_number(token_count),
            cost="" if totals.cost_usd is None else format_cost(totals.cost_usd),
            start_percentage=round(start_percentage, 2),
            length_percentage=round(min(100 - start_percentage, 100 * span.duration / axis_duration), 2),
            children=child_rows,
        )

    return Waterfall(root, axis_duration, build_row(root, 0, root.children))


def _strip_operation(span: Span) -> str:
    """The icon shows the operation, so the name can do without it."""
    return span.name.partition(" ")[2] if span.name.startswith(_OPERATION_PREFIXES) else span.name


def _summarize_span(span: Span) -> str:
    if span.kind is SpanKind.SCORE:
        return format_score(span)
    if target := span.get_string(names.TRANSFER_TARGET):
        return f"→ {target}"
    return span.get_string(*ARGUMENT_KEYS, names.PROGRESS_CALL) or ""


def _describe_status(span: Span) -> str:
    if span.kind in AGENT_KINDS:
        ending = describe_ending(span)
        return "" if get_ending_color(ending) == "success" else format_line(ending, 20)
    if span.error is not None:
        return "error"
    return format_line(get_unusual_outcome(span) or ("slow" if span.attributes.get(names.STEP_SLOW) else ""), 20)


def build_sequence(roots: Sequence[Span]) -> SequenceDiagram:
    arrows_by_root = {root: build_arrows(root) for root in roots}
    lanes = list_lanes(arrow for arrows in arrows_by_root.values() for arrow in arrows)
    lane_indexes = {lane: index for index, lane in enumerate(lanes)}
    rows_by_root = {
        root: [_build_arrow_row(arrow, lane_indexes[arrow.source], lane_indexes[arrow.target]) for arrow in arrows]
        for root, arrows in arrows_by_root.items()
    }
    return SequenceDiagram(lanes, rows_by_root)


def _build_arrow_row(arrow: Arrow, source_index: int, target_index: int) -> ArrowRow:
    callee = arrow.source if arrow.is_response else arrow.target
    css_classes = ["neutral local" if arrow.kind is ArrowKind.NOTE else _ARROW_COLORS.get(arrow.kind, callee.kind)]
    if arrow.is_response:
        css_classes.append("response")
    if target_index < source_index:
        css_classes.append("leftward")
    return ArrowRow(arrow, " ".join(css_classes), min(source_index, target_index), abs(target_index - source_index))
