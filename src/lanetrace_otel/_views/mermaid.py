"""Span trees as a Mermaid sequence diagram."""

import re
from collections.abc import Iterable

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_duration, format_line
from lanetrace_otel._views.labels import format_span_usage, format_unusual_end_reason
from lanetrace_otel._views.model.span import Span, SpanKind
from lanetrace_otel._views.sequence import USER_LANE, Arrow, ArrowKind, Lane, build_arrows, list_lanes

_MAX_RESPONSE_LENGTH = 60


def render_sequence_diagram(roots: Iterable[Span]) -> str:
    arrows = [arrow for root in roots for arrow in build_arrows(root)]
    lane_ids = {lane: f"p{index}" for index, lane in enumerate(list_lanes(arrows))}
    participants = [
        f"{'actor' if lane == USER_LANE else 'participant'} {lane_id} as {_escape(lane.name)}"
        for lane, lane_id in lane_ids.items()
    ]
    return "\n    ".join(["sequenceDiagram", *participants, *(_render_arrow(arrow, lane_ids) for arrow in arrows)])


def _render_arrow(arrow: Arrow, lane_ids: dict[Lane, str]) -> str:
    span = arrow.span
    source = lane_ids[arrow.source]
    target = lane_ids[arrow.target]
    if arrow.kind is ArrowKind.NOTE:
        duration = f" ({format_duration(span.duration)})" if span.kind is SpanKind.STEP else ""
        return f"Note over {source}: {_escape(arrow.text + duration)}"
    if arrow.kind is ArrowKind.ERROR:
        return f"{source}--x{target}: {_escape(arrow.text)}"
    if not arrow.is_response:
        label = span.get_string(names.LABEL) if arrow.kind is ArrowKind.TOOL_CALL else None
        return f"{source}->>{target}: {_escape(format_line(label or arrow.text or span.name))}"
    end_reason = "" if arrow.kind is ArrowKind.STOPPED else format_unusual_end_reason(span)
    details = ", ".join(filter(None, (end_reason, format_duration(span.duration), format_span_usage(span))))
    return (
        f"{source}-->>{target}: {_escape(f'{format_line(arrow.text or arrow.kind, _MAX_RESPONSE_LENGTH)} ({details})')}"
    )


def _escape(text: str) -> str:
    """Replace anything that Mermaid, Markdown or HTML could read as syntax with an entity code."""
    return re.sub(r"[^\w .,()=/!?…-]", lambda match: f"#{ord(match[0])};", text) or "-"
