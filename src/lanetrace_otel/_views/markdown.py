"""A trace as compact Markdown, for a ticket or a coding assistant."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from lanetrace_otel._views import outline
from lanetrace_otel._views.formatting import format_line, split_printable_lines

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace

_MAX_DETAIL_LENGTH = 400
# Anything that could start markup, HTML, an entity, an autolink, a mention, an emoji code or a formula.
_SYNTAX = re.compile(r"[\\`*~\[\]<>&|#@{}]|(?<![^\W_])_|_(?![^\W_])|[.:][^\s\d]|\$.*\$|  ")


def render_markdown(trace: Trace) -> str:
    lines = [
        f"# {_join_details([trace.title, *outline.list_header_details(trace)])}",
        "",
        _join_details(outline.list_context_details(trace)),
        "",
    ]
    finding_lines = outline.list_finding_lines(trace)
    lines += ["## Findings", ""] if finding_lines else ["No findings."]
    for finding, details in finding_lines[: outline.MAX_FINDING_LINES]:
        lines.append(f"- **{finding.kind}** {_quote(finding.message)} ({_quote(', '.join(details))})")
    if (hidden_count := len(finding_lines) - outline.MAX_FINDING_LINES) > 0:
        lines.append(f"- … and {hidden_count:,} more")
    for turn in trace.turns:
        lines += ["", f"## {_join_details([f'Turn {turn.number}', *outline.list_turn_details(trace, turn)])}", ""]
        for line in outline.iter_turn_lines(turn):
            lines += _render_line(line)
    return "\n".join(lines)


def _render_line(line: outline.Line) -> Iterator[str]:
    """Return a list item. Content with several lines follows it as a code block."""
    indent = "  " * line.depth
    content_lines = split_printable_lines(line.content.text) if line.content else []
    words = [
        f"{indent}- **{line.label}**",
        _quote(format_line(line.name, _MAX_DETAIL_LENGTH)),
        _quote(content_lines[0]) if len(content_lines) == 1 else "",
        "*(truncated)*" if line.content and line.content.is_truncated else "",
    ]
    if line.details:
        words += ["·" if any(words[1:]) else "", _join_details(line.details)]
    yield " ".join(filter(None, words))
    if len(content_lines) > 1:
        fence = _build_fence("\n".join(content_lines), min_length=3)
        yield from (f"{indent}  {text}" for text in (fence, *content_lines, fence))


def _quote(text: str) -> str:
    """Return one line as it is, or as a code span if a renderer could interpret it."""
    if not _SYNTAX.search(text):
        return text
    fence = _build_fence(text, min_length=1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _build_fence(text: str, min_length: int) -> str:
    return "`" * max(min_length, max(map(len, re.findall("`+", text)), default=0) + 1)


def _join_details(details: Iterable[str]) -> str:
    return " · ".join(_quote(format_line(detail, _MAX_DETAIL_LENGTH)) for detail in details)
