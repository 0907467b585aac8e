"""Serializes what the detail panel shows for each span.

The script builds the panel for one span at a time, because markup for every span would make a large page slow to open.
The JSON is `{"strings": [...], "spans": [...]}`. Model calls repeat each other's messages, so a span refers to each of
its texts by an index into `strings`.
"""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_cost, format_count, format_duration, format_line
from lanetrace_otel._views.html.appearance import format_number, format_timestamp, get_color, get_icon
from lanetrace_otel._views.html.span_index import SpanIndex
from lanetrace_otel._views.model.messages import (
    Content,
    Message,
    get_content,
    parse_input_messages,
    parse_output_messages,
    parse_system_instructions,
)
from lanetrace_otel._views.model.outcomes import describe_ending, describe_error
from lanetrace_otel._views.model.span import AGENT_KINDS, QUERY_KINDS, Span
from lanetrace_otel._views.model.totals import Totals

_VALUE_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)

_CONTENT_SECTION_TITLES = {
    names.TOOL_ARGUMENTS: "Arguments",
    names.TOOL_RESULT: "Result",
    **{kind.query_key: "Query" for kind in QUERY_KINDS.values()},
    **{kind.result_key: "Documents" for kind in QUERY_KINDS.values()},
    names.TODO_ITEMS: "To-do list",
    names.PAUSE_PAYLOAD: "Interrupt",
    names.RESUME_VALUE: "Resume value",
    names.EXPLANATION: "Comment",
}
# The panel shows these in sections of their own, so its attribute list leaves them out.
_SECTION_KEYS = frozenset(
    (*_CONTENT_SECTION_TITLES, names.SYSTEM_INSTRUCTIONS, names.INPUT_MESSAGES, names.EARLIER_MESSAGES)
) | {names.OUTPUT_MESSAGES}


class _Style(StrEnum):
    PROSE = "prose"
    CODE = "code"
    ERROR = "error"
    STACK_TRACE = "stack-trace"
    NOTE = "note"


class _Block(NamedTuple):
    label: str
    content: Content
    style: _Style


def serialize_details(span_index: SpanIndex) -> Markup:
    """Return JSON that is safe inside a script element."""
    string_indexes: dict[str, int] = {}

    def intern_string(text: str) -> int:
        return string_indexes.setdefault(text, len(string_indexes))

    def encode_block(block: _Block) -> tuple[int, int, _Style, bool]:
        return intern_string(block.label), intern_string(block.content.text), block.style, block.content.is_truncated

    spans = [
        {
            "id": span.span_id,
            "parent": span_index.get_parent_index(span),
            "name": intern_string(format_line(span.name, 200)),
            "icon": get_icon(span),
            "color": get_color(span),
            "facts": [intern_string(text) for pair in _iter_facts(span, span_index.get_totals(span)) for text in pair],
            "sections": [(title, list(map(encode_block, blocks))) for title, blocks in _iter_sections(span) if blocks],
            "attributes": [intern_string(text) for pair in _iter_attributes(span) for text in pair],
        }
        for span in span_index.spans
    ]
    return htmlsafe_json_dumps(
        {"strings": list(string_indexes), "spans": spans}, ensure_ascii=False, separators=(",", ":")
    )


def _iter_facts(span: Span, totals: Totals) -> Iterator[tuple[str, str]]:
    yield "Duration so far" if span.is_placeholder else "Duration", format_duration(span.duration)
    if span.kind in AGENT_KINDS:
        yield "End reason", describe_ending(span)
    else:
        yield "Outcome", span.get_string(names.OUTCOME) or describe_ending(span)
    if agent_name := span.get_string(names.AGENT_NAME):
        yield "Agent", agent_name
    if totals.input_tokens is not None:
        yield "Input tokens", format_number(totals.input_tokens)
    if totals.output_tokens is not None:
        yield "Output tokens", format_number(totals.output_tokens)
    if totals.cost_usd is not None:
        yield "Cost", format_cost(totals.cost_usd)
    if (seconds := span.get_number(names.TIME_TO_FIRST_CHUNK)) is not None:
        yield "First chunk", format_duration(seconds * 1e9)
    if (context_used := span.get_number(names.CONTEXT_USED)) is not None:
        yield "Context used", f"{context_used:.0%}"


def _iter_sections(span: Span) -> Iterator[tuple[str, list[_Block]]]:
    if span.error is not None:
        yield "Error", [_Block("", Content.from_value(describe_error(span)), _Style.ERROR)]
    yield "Not recorded", [_Block("", Content(note), _Style.NOTE) for note in _iter_missing_data_notes(span)]
    input_blocks = [block for message in parse_input_messages(span) for block in _iter_message_blocks(message)]
    if omitted_count := span.get_number(names.OMITTED_MESSAGES):
        note = f"{format_count(int(omitted_count), 'older message')} exceeded the history limit."
        input_blocks.insert(0, _Block("", Content(note), _Style.NOTE))
    if system_prompt := parse_system_instructions(span):
        input_blocks.insert(0, _Block("system", system_prompt, _Style.PROSE))
    yield "Input", input_blocks
    yield "Output", [block for message in parse_output_messages(span) for block in _iter_message_blocks(message)]
    for key, title in _CONTENT_SECTION_TITLES.items():
        if key in span.attributes and (content := get_content(span, key)):
            yield title, [_Block("", content, _Style.CODE)]
    for event in span.events:
        if stack_trace := event.get("exception.stacktrace"):
            yield "Stack trace", [_Block("", Content.from_value(stack_trace), _Style.STACK_TRACE)]
    other_events = [event for event in span.events if "exception.type" not in event or span.error is None]
    yield "Events", [_Block("", Content.from_value(event), _Style.CODE) for event in other_events]


def _iter_missing_data_notes(span: Span) -> Iterator[str]:
    if span.is_placeholder:
        yield "This span has not arrived. Its name and times are inferred from its children."
    if reason := span.get_string(names.CONTENT_OMITTED):
        yield f"Content omitted: {reason}."


def _iter_message_blocks(message: Message) -> Iterator[_Block]:
    if message.reasoning:
        yield _Block(f"{message.role} · reasoning", message.reasoning, _Style.PROSE)
    if message.content:
        yield _Block(message.role, message.content, _Style.PROSE)
    for request in message.tool_requests:
        yield _Block(f"{message.role} · calls {request.name}", request.arguments or Content(""), _Style.CODE)
    for result in message.tool_results.values():
        yield _Block("tool result", result, _Style.CODE)


def _iter_attributes(span: Span) -> Iterator[tuple[str, str]]:
    yield "trace id", span.trace_id
    yield "start time", format_timestamp(span.start)
    for linked_span_id in span.links:
        yield "linked span id", linked_span_id
    for key, value in sorted(span.attributes.items()):
        if key not in _SECTION_KEYS:
            yield key, value if isinstance(value, str) else _VALUE_ENCODER.encode(value)
    if service_name := span.resource.get("service.name"):
        yield "service.name", str(service_name)
