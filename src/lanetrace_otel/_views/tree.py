"""A span tree as indented names, independent of timing."""

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.labels import format_title, format_unusual_outcome
from lanetrace_otel._views.model.span import Span, SpanKind


def render_tree(root: Span) -> list[str]:
    """Return a line for each span, with its outcome unless that is a success. Tests can keep it as a snapshot."""
    lines = []
    depths = {root: 0}
    for span in root.iter_subtree():
        is_visible = not (span.kind is SpanKind.PROGRESS or span.attributes.get(names.STEP_SLOW))
        depths |= dict.fromkeys(span.children, depths[span] + is_visible)
        if is_visible:
            outcome = format_unusual_outcome(span)
            lines.append("  " * depths[span] + format_title(span) + (f" [{outcome}]" if outcome else ""))
    return lines
