"""A span tree as a waterfall with times and tokens. Lines are rich's `Text`, in which nothing is read as markup."""

from rich.text import Text

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views import labels
from lanetrace_otel._views.formatting import format_duration, format_line
from lanetrace_otel._views.model.annotations import format_score
from lanetrace_otel._views.model.messages import parse_input_messages, parse_output_messages
from lanetrace_otel._views.model.span import Span, SpanKind

_BAR_WIDTH = 20
_NARROW_BAR_WIDTH = 10
_MIN_TITLE_WIDTH = 24
_PREFERRED_TITLE_WIDTH = 40
_DURATION_WIDTH = 8
_SEPARATORS_WIDTH = 5


def render_waterfall(root: Span, width: int | None) -> list[Text]:
    """Return a heading, the question, a row for each span, and the answer."""
    name = root.attributes.get(names.RUN_NAME, root.name)
    ending = dict.fromkeys((root.get_string(names.RUN_STATUS), labels.format_unusual_end_reason(root)))
    lines = [render_heading(name, *ending, root.trace_id, color=_choose_color(root))]
    if question := labels.format_last_message(parse_input_messages(root)):
        lines.append(Text(f"> {question}"))
    lines += render_rows([root], width)
    if answer := labels.format_last_message(parse_output_messages(root)):
        lines.append(Text(f"< {answer}"))
    return lines


def render_heading(*parts: object, color: str = "") -> Text:
    return Text(" · ".join(format_line(part) for part in parts if part), f"bold {color}")


def render_rows(roots: list[Span], width: int | None) -> list[Text]:
    """Return a row for each span, on one time scale. To fit `width`, the bar shrinks first and then the names."""
    rows = [(span, flags) for root in roots for span, flags in root.walk() if span.kind is not SpanKind.PROGRESS]
    if not rows:
        return []
    start = min(root.start for root in roots)
    end = max(root.end for root in roots)
    titles = [Text.assemble((_draw_branches(flags), "dim"), labels.format_title(span)) for span, flags in rows]
    badges = [_render_badges(span) for span, _ in rows]
    usages = [labels.format_span_usage(span) for span, _ in rows]
    title_width, bar_width = _fit_columns(
        title_width=max(title.cell_len + badge.cell_len for title, badge in zip(titles, badges, strict=True)),
        available_width=width and width - _DURATION_WIDTH - max(map(len, usages)) - _SEPARATORS_WIDTH,
    )
    lines = []
    for (span, flags), title, badge, usage in zip(rows, titles, badges, usages, strict=True):
        title.truncate(max(1, title_width - badge.cell_len), overflow="ellipsis")
        line = Text.assemble(title, badge, style=_choose_color(span))
        line.truncate(title_width, overflow="ellipsis", pad=True)
        duration = format_duration(span.duration)
        line.append(f"  {_draw_bar(span, start, end, bar_width)} {duration:>{_DURATION_WIDTH}}  {usage}")
        line.rstrip()
        if width:
            line.truncate(width, overflow="ellipsis")
        lines.append(line)
        if span.error is not None:
            indent = _draw_branches((*flags, True)).removesuffix("└─ ")
            lines.append(Text.assemble((indent, "dim"), (f"✗ {labels.format_error(span)}", "red")))
    return lines


def _fit_columns(title_width: int, available_width: int | None) -> tuple[int, int]:
    """Return the widths of the title and the bar."""
    if available_width is None or available_width >= title_width + _BAR_WIDTH:
        return title_width, _BAR_WIDTH
    has_bar = available_width - _NARROW_BAR_WIDTH >= min(title_width, _PREFERRED_TITLE_WIDTH)
    bar_width = _NARROW_BAR_WIDTH if has_bar else 0
    return min(title_width, max(_MIN_TITLE_WIDTH, available_width - bar_width)), bar_width


def _render_badges(span: Span) -> Text:
    repeat = span.get_number(names.REPEAT)
    badges = (
        labels.format_unusual_end_reason(span) or labels.format_unusual_outcome(span),
        span.attributes.get(names.STEP_SLOW) and "slow",
        repeat and f"repeat {repeat}",
    )
    score = f" = {format_line(format_score(span), 30)}" if span.kind is SpanKind.SCORE else ""
    return Text(score + "".join(f" [{badge}]" for badge in badges if badge))


def _choose_color(span: Span) -> str:
    if span.error is not None:
        return "red"
    has_unusual_ending = labels.format_unusual_end_reason(span) or labels.format_unusual_outcome(span)
    return "yellow" if has_unusual_ending or span.attributes.get(names.STEP_SLOW) else ""


def _draw_branches(last_child_flags: tuple[bool, ...]) -> str:
    if not last_child_flags:
        return ""
    *ancestor_flags, is_last = last_child_flags
    return "".join("   " if flag else "│  " for flag in ancestor_flags) + ("└─ " if is_last else "├─ ")


def _draw_bar(span: Span, start: int, end: int, width: int) -> str:
    if not width:
        return ""
    scale = width / max(1, end - start)
    first_cell = min(width - 1, max(0, int((span.start - start) * scale)))
    end_cell = min(width, max(first_cell + 1, round((span.end - start) * scale)))
    return ("·" * first_cell + "█" * (end_cell - first_cell)).ljust(width, "·")
