"""A trace as a conversation for a terminal. Lines are rich's `Text`, in which nothing is read as markup."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from lanetrace_otel._views import outline
from lanetrace_otel._views.formatting import format_line, split_printable_lines
from lanetrace_otel._views.model.findings import FindingKind
from lanetrace_otel._views.model.span import QUERY_KINDS

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace

_LABEL_WIDTH = 11
_MIN_BODY_WIDTH = 30
_MAX_DETAIL_LENGTH = 200
_LABEL_STYLES = {
    "user": "bold cyan",
    "answer": "bold green",
    "assistant": "green",
    "model": "magenta",
    "tool": "blue",
    **{kind.label: "blue" for kind in QUERY_KINDS.values()},
    "agent": "bold magenta",
    "error": "bold red",
    **dict.fromkeys(("paused", "resumed", "unfinished", "omitted", "score"), "yellow"),
}
_CONTENT_STYLES = {"error": "red", "system": "dim", "earlier": "dim", "reasoning": "dim italic"}


def render_text(trace: Trace, console: Console | None = None) -> list[Text]:
    """With a `console`, long lines wrap at its width and keep their indentation."""
    lines = [
        Text(_join_details([trace.title, *outline.list_header_details(trace)]), "bold"),
        Text(_join_details(outline.list_context_details(trace))),
        *_render_findings(trace, console),
    ]
    for turn in trace.turns:
        lines += [Text(), Text(_join_details([f"Turn {turn.number}", *outline.list_turn_details(trace, turn)]), "bold")]
        for line in outline.iter_turn_lines(turn):
            lines += _render_line(line, console)
    return lines


def _render_findings(trace: Trace, console: Console | None) -> Iterator[Text]:
    finding_lines = outline.list_finding_lines(trace)
    yield Text()
    yield Text("Findings" if finding_lines else "No findings", "bold")
    kind_width = max((len(line.finding.kind) for line in finding_lines), default=0) + 2
    for finding, details in finding_lines[: outline.MAX_FINDING_LINES]:
        label = Text(finding.kind.ljust(kind_width), "bold red" if finding.kind is FindingKind.ERROR else "yellow")
        body = Text.assemble(finding.message, (f" ({', '.join(details)})", "dim"))
        yield from _indent(Text("  "), label, [body], console)
    if (hidden_count := len(finding_lines) - outline.MAX_FINDING_LINES) > 0:
        yield Text(f"  … and {hidden_count:,} more; --format json lists all", "dim")


def _render_line(line: outline.Line, console: Console | None) -> Iterator[Text]:
    name = format_line(line.name, _MAX_DETAIL_LENGTH)
    details = _join_details(line.details)
    body = [Text.assemble((name, "bold" if line.details else ""))]
    if line.content:
        content = [
            Text.assemble((text, _CONTENT_STYLES.get(line.label, "")))
            for text in split_printable_lines(line.content.text)
        ]
        if line.content.is_truncated:
            content[-1].append(f" {outline.TRUNCATION_MARK}", "yellow")
        separator = "" if not name else " " if line.details else ": "
        body = [Text.assemble(body[0], separator, content[0]), *content[1:]]
    if details:
        body[-1].append(f" · {details}" if body[-1] else details, "dim")
    label = Text(line.label.ljust(_LABEL_WIDTH), _LABEL_STYLES.get(line.label, "dim"))
    return _indent(Text("  " + "│ " * line.depth, "dim"), label, body, console)


def _indent(margin: Text, label: Text, body: list[Text], console: Console | None) -> Iterator[Text]:
    """Continuation lines are indented past the label, so that content cannot imitate another entry."""
    if console:
        width = max(_MIN_BODY_WIDTH, console.width - len(margin) - len(label))
        body = [part for text in body for part in (text.wrap(console, width) if text.cell_len > width else [text])]
    for index, text in enumerate(body):
        line = Text.assemble(margin, " " * len(label) if index else label, text)
        line.rstrip()
        yield line


def _join_details(details: Iterable[str]) -> str:
    return " · ".join(format_line(detail, _MAX_DETAIL_LENGTH) for detail in details)
