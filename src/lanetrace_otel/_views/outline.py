"""The content of the text and Markdown views: a header, findings, and each turn as labeled, nested lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_count, format_duration, format_time, format_usage
from lanetrace_otel._views.model.entries import (
    AgentEntry,
    Entry,
    MessageEntry,
    MessageKind,
    ModelCallEntry,
    NoteEntry,
    NoteKind,
    ToolCallEntry,
    Turn,
)
from lanetrace_otel._views.model.findings import Finding
from lanetrace_otel._views.model.messages import Content
from lanetrace_otel._views.model.outcomes import describe_ending
from lanetrace_otel._views.model.run import convert_to_datetime
from lanetrace_otel._views.model.span import CONTENT_KEYS, QUERY_KINDS, Span, SpanKind
from lanetrace_otel._views.model.totals import Totals

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace

MAX_FINDING_LINES = 20
TRUNCATION_MARK = "[truncated]"
_STACK_FRAME = re.compile(r'File "([^"\n]*)", line (\d+), in (\S+)')
_LIBRARY_PATH = re.compile(r"(?i)(site|dist)-packages|[/\\]lib[/\\]python3")
_CONTENT_KEYS = (*CONTENT_KEYS, names.CONTENT_OMITTED)
_MESSAGE_LABELS = {MessageKind.QUESTION: "user", MessageKind.RESPONSE: "assistant"}
_NOTE_LABELS = {NoteKind.PAUSE: "paused", NoteKind.RESUME: "resumed"}


class Line(NamedTuple):
    """Every string except `label` may come from a span, and is not escaped."""

    depth: int
    label: str
    name: str = ""  # of a model, tool or agent
    content: Content | None = None
    details: Sequence[str] = ()  # such as the duration and the tokens


class FindingLine(NamedTuple):
    finding: Finding
    details: list[str]


def list_header_details(trace: Trace) -> list[str]:
    """Return what follows the title: the ending, the time and the totals."""
    turns = trace.turns
    summary = describe_ending(turns[0].runs[-1].root) if len(turns) == 1 else format_count(len(turns), "turn")
    return _remove_empty(summary, format_duration(trace.duration), _format_totals(trace.totals))


def list_context_details(trace: Trace) -> list[str]:
    totals = trace.totals
    counts = (
        (totals.model_call_count, "model call"),
        (totals.tool_call_count, "tool call"),
        (totals.error_count, "error"),
    )
    details = [", ".join(format_count(count, noun) for count, noun in counts)]
    if totals.calls_without_cost:
        details.append(f"{format_count(totals.calls_without_cost, 'model call')} without cost")
    service_names = [run.root.resource.get("service.name") for run in trace.runs]
    for label, values in (
        ("thread", [run.thread_id for run in trace.runs if trace.thread_id is None]),
        ("user", [run.find_string(names.USER_ID) for run in trace.runs]),
        ("service", [name for name in service_names if not str(name).startswith("unknown_service")]),
    ):
        if distinct_values := list(dict.fromkeys(map(str, filter(None, values)))):
            details.append(f"{label} {', '.join(distinct_values[:3])}")
    own_spans = [span for span in trace.spans if span.event and span.kind is not SpanKind.PROGRESS]
    if own_spans and not any(key in span.attributes for span in own_spans for key in _CONTENT_KEYS):
        details.append("content was not recorded")
    return details


def list_finding_lines(trace: Trace) -> list[FindingLine]:
    """Return the findings in order. Those with the same message share a line."""
    turn_numbers = {
        span.span_id: turn.number for turn in trace.turns for run in turn.runs for span in run.root.iter_subtree()
    }
    groups = defaultdict(list)
    for finding in trace.findings:
        groups[finding.message].append(finding)
    lines = []
    for first, *repeats in groups.values():
        details = [f"{len(repeats) + 1:,} times"] if repeats else []
        if len(trace.turns) > 1 and first.span_id in turn_numbers:
            details.append(f"{'first in ' if repeats else ''}turn {turn_numbers[first.span_id]}")
        lines.append(FindingLine(first, [*details, f"span {first.span_id}"]))
    return lines


def list_turn_details(trace: Trace, turn: Turn) -> list[str]:
    """The header already has the figures of a single turn."""
    details = [format_time(convert_to_datetime(turn.runs[0].root.start))]
    if len(trace.turns) > 1:
        details += _remove_empty(
            describe_ending(turn.runs[-1].root), format_duration(turn.duration), _format_totals(turn.totals)
        )
    return details


def iter_turn_lines(turn: Turn) -> Iterator[Line]:
    yield Line(0, "trace", details=list(dict.fromkeys(run.trace_id for run in turn.runs)))
    yield from _iter_lines(turn.entries, depth=0)


def _iter_lines(entries: Sequence[Entry], depth: int) -> Iterator[Line]:
    for entry in entries:
        match entry:
            case MessageEntry(kind=MessageKind.HISTORY | MessageKind.INPUT):
                yield Line(
                    depth, "earlier" if entry.kind is MessageKind.HISTORY else "input", entry.role, entry.content
                )
            case MessageEntry():
                yield Line(depth, _MESSAGE_LABELS.get(entry.kind, entry.kind.value), content=entry.content)
            case ModelCallEntry():
                details = _remove_empty(
                    format_duration(entry.span.duration), _format_totals(entry.totals), *entry.labels
                )
                yield Line(depth, "model", entry.model, details=details)
                yield from _iter_lines(entry.messages, depth)
                yield from _iter_error_lines(entry.error, entry.span, depth)
            case ToolCallEntry():
                yield from _iter_tool_call_lines(entry, depth)
            case AgentEntry():
                details = _remove_empty(
                    entry.ending, format_duration(entry.span.duration), _format_totals(entry.totals)
                )
                yield Line(depth, "agent", entry.name, details=details)
                yield from _iter_lines(entry.entries, depth + 1)
            case NoteEntry(kind=NoteKind.ERROR):
                yield from _iter_error_lines(entry.text, entry.span, depth)
            case NoteEntry():
                label = _NOTE_LABELS.get(entry.kind, entry.kind.value)
                # A note's text is a complete phrase, whose first word the label may repeat.
                text = re.sub(rf"(?i)^(content )?{label}:? ?", "", entry.text)
                yield Line(depth, label, content=entry.content, name=text)


def _iter_tool_call_lines(entry: ToolCallEntry, depth: int) -> Iterator[Line]:
    span = entry.span
    details = list(entry.labels)
    if span:
        details = _remove_empty(format_duration(span.duration), "" if span.error is None else "failed", *details)
    label = QUERY_KINDS[span.kind].label if span and span.kind in QUERY_KINDS else "tool"
    yield Line(depth, label, entry.name, entry.arguments, details)
    for inner_entry in entry.entries:  # a sub-agent indents its own entries
        yield from _iter_lines([inner_entry], depth + (not isinstance(inner_entry, AgentEntry)))
    if span:
        yield from _iter_error_lines(entry.error, span, depth)
    if entry.result:
        yield Line(depth, "result", content=entry.result)


def _iter_error_lines(error: str | None, span: Span, depth: int) -> Iterator[Line]:
    if error is None:
        return
    yield Line(depth, "error", content=Content.from_value(error))
    stacktraces = (str(event.get("exception.stacktrace", "")) for event in span.events)
    if frames := _STACK_FRAME.findall(next(filter(None, stacktraces), "").partition("\nCaused by:")[0]):
        application_frames = [frame for frame in frames if not _LIBRARY_PATH.search(frame[0])]
        path, line_number, function = (application_frames or frames)[-1]
        yield Line(depth, "raised at", details=[f"{path}:{line_number} in {function}"])


def _format_totals(totals: Totals) -> str:
    return format_usage(totals.input_tokens, totals.output_tokens, totals.cost_usd)


def _remove_empty(*details: str) -> list[str]:
    return [detail for detail in details if detail]
