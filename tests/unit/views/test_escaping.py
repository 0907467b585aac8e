"""Span text stays text in every view, and malformed spans do not break a view."""

import csv
import io
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.markdown import render_markdown
from lanetrace_otel._views.mermaid import render_sequence_diagram
from lanetrace_otel._views.records import render_report_csv, render_trace_json
from lanetrace_otel._views.tables import render_report_table, render_summary_table
from lanetrace_otel._views.waterfall import render_waterfall
from lanetrace_otel.query import Trace
from lanetrace_otel.query._report import Report
from support.trace_data import build_model_call, build_root, build_run, build_span, build_tool_call, encode_messages

ATTRIBUTE_CONSTANTS = [key for key, value in vars(names).items() if key.isupper() and isinstance(value, str)]
VALUES = st.one_of(st.text(), st.floats(), st.integers(-(2**63), 2**63), st.lists(st.none() | st.text(max_size=3)))
EVENTS = st.sampled_from(["run", "llm_call", "tool_call", "handoff", "progress", "score", "step", ""])
MARKDOWN_FRAGMENTS = [
    "`",
    "```",
    "\n",
    "\r",
    "<b>",
    "[a](b)",
    "![a](b)",
    "*a*",
    "_a_",
    "# ",
    "- ",
    "&lt;",
    "\\",
    "a",
    " ",
    "~~",
]


def build_trace_with_text(text):
    root = build_root(text, INPUT_MESSAGES=encode_messages(text), CONVERSATION_ID=text, USER_ID=text)
    tool_call = build_tool_call(root, name=text, error=text, TOOL_ARGUMENTS=text, TOOL_RESULT=f"{text}!", DECISION=text)
    return Trace.from_spans([root, tool_call])


def render_terminal_views(trace):
    lines = [
        *str(trace).split("\n"),
        *render_sequence_diagram(trace.roots).split("\n"),
        *render_markdown(trace).split("\n"),
    ]
    texts = [line for root in trace.roots for line in render_waterfall(root, 80)]
    texts += render_summary_table([run.summary for run in trace.runs])
    for key in ("user", "agent", "tool", "model"):
        texts += render_report_table(Report(key, trace.runs).build_rows(), key, is_by_tool=False)
    return "".join([*lines, *(text.plain for text in texts)])


@pytest.mark.extended
@given(st.lists(st.tuples(EVENTS, VALUES, st.booleans()), min_size=1, max_size=3))
def test_any_value_in_any_attribute_is_printable(span_specs):
    spans = [build_span()]
    for event, value, is_run in span_specs:
        attributes = {key: value for key in ATTRIBUTE_CONSTANTS if is_run or key != "RUN_NAME"} | {"EVENT": event}
        spans.append(build_span(str(value), spans[-1], **attributes))
    output = render_terminal_views(Trace.from_spans(spans[1:]))
    assert output.replace("\u200c", "").replace("\u200d", "").isprintable()


def test_terminal_escapes_are_replaced_and_a_line_break_cannot_imitate_an_entry():
    trace = build_trace_with_text("\x1b[2J\x9b\u202e\ud800[red]x[/]\n  answer     forged")
    assert render_terminal_views(trace).isprintable()
    assert "[red]x[/]" in str(trace)
    assert "\n  answer" not in str(trace)
    assert render_trace_json(trace).isascii()


@pytest.mark.extended
@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS), max_size=6).map("".join))
@example("<img src=x> www.example.com https://example.com")
def test_markdown_has_only_its_own_structure(text):
    def list_token_types(trace):
        tokens = MarkdownIt().enable(["strikethrough", "table"]).parse(render_markdown(trace))
        types = [each.type for token in tokens for each in (token, *(token.children or ()))]
        return [kind for kind in types if kind not in ("text", "code_inline", "fence")]

    assert list_token_types(build_trace_with_text(f"{text}x{text}")) == list_token_types(build_trace_with_text("x"))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", '=HYPERLINK("a","b")'])
def test_csv_cell_is_not_a_formula(text):
    rows = Report("user", Trace.from_spans(build_run(USER_ID=text)).runs).build_rows()
    (record,) = csv.DictReader(io.StringIO(render_report_csv(rows)))
    assert record["key"] == "'" + text.replace("\t", " ")


def test_deeply_nested_json_in_an_attribute_is_rendered():
    text = '[{"parts":[{"content":' + "[" * 200_000
    assert "Turn 1" in str(Trace.from_spans(build_run(INPUT_MESSAGES=text)))


def test_parent_cycle_and_deep_nesting_are_rendered():
    cycle = [build_root(), build_model_call(build_span())]
    cycle[1].trace_id = cycle[0].trace_id
    cycle[0].parent_id = cycle[1].span_id
    cycle[1].parent_id = cycle[0].span_id
    chain = [build_root()]
    for _ in range(1500):
        chain.append(build_tool_call(chain[-1], start=0.1))
    trace = Trace.from_spans([*cycle, *chain])
    assert "nested deeper than 24 levels" in str(trace)
    assert json.loads(render_trace_json(trace))["totals"]["tool_call_count"] == 1500
    assert trace.totals.model_call_count == 1
