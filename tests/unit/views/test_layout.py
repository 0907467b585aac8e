"""The text view and the tables on a terminal, and a trace in a notebook."""

import pytest
from rich.console import Console

from lanetrace_otel._views.tables import render_report_table, render_summary_table
from lanetrace_otel._views.text import render_text
from lanetrace_otel.query import Trace
from lanetrace_otel.query._report import Report
from support.trace_data import build_root, build_run, build_tool_call, encode_messages


@pytest.mark.parametrize("width", [80, 100, 130])
def test_tables_fit_the_width_and_name_the_hidden_columns(width):
    runs = Trace.from_spans(build_run(name="customer support chat", CONVERSATION_ID="t" * 36, USER_ID="u" * 30)).runs
    summary_table = render_summary_table([run.summary for run in runs], width)
    report_table = render_report_table(Report("user", runs).build_rows(), "user", is_by_tool=False, width=width)
    assert max(line.cell_len for line in (*summary_table, *report_table)) <= width
    assert runs[0].trace_id in summary_table[1].plain
    assert "$0.5000" in report_table[1].plain
    assert summary_table[-1].plain.startswith("A wider terminal also shows OUT, IN")


def test_long_message_wraps_under_its_label_and_loses_nothing():
    trace = Trace.from_spans(build_run(INPUT_MESSAGES=encode_messages("旅 word " * 40)))
    lines = [line for line in render_text(trace, Console(width=60)) if "word" in line.plain]
    assert max(line.cell_len for line in lines) <= 60
    assert {line.plain[:13] for line in lines} == {"  user       ", " " * 13}
    assert sum(line.plain.count("word") for line in lines) == 40


def test_repeated_findings_share_a_line_and_the_rest_are_counted():
    root = build_root()
    calls = [build_tool_call(root, error=f"code {index // 2}", ERROR_TYPE="tool_error") for index in range(50)]
    text = str(Trace.from_spans([root, *calls]))
    assert text.count("(2 times, span ") == 20
    assert "… and 5 more" in text


def test_notebook_shows_the_html_page_in_a_frame():
    html = Trace.from_spans(build_run(name="notebook run"))._repr_html_()
    assert html.lstrip().startswith("<iframe")
    assert "notebook run" in html
