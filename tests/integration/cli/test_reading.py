"""The show, list and report commands."""

import csv
import io
import json
import os
import subprocess
import sys
from collections import Counter
from datetime import date

import pytest

from lanetrace_otel._cli.reading import TerminalListener
from support.commands import EXECUTABLE, run_command
from support.trace_data import (
    build_model_call,
    build_root,
    build_run,
    build_span,
    build_tool_call,
    encode_json_lines,
    encode_messages,
)

TOTAL_FIELDS = ["input_tokens", "output_tokens", "cost_usd", "model_call_count", "tool_call_count", "error_count"]
SUMMARY_FIELDS = [
    "trace_id",
    "run_name",
    "agent_name",
    "thread_id",
    "start_time",
    "duration_ms",
    "end_reason",
    *TOTAL_FIELDS,
]


def build_spans():
    """Three runs, oldest first: one with a sub-agent, one that reached a limit, and one without user or cost."""
    first = build_root(
        "first", start=-40 * 86_400, USER_ID="ann", CONVERSATION_ID="t", INPUT_MESSAGES=encode_messages("Hi")
    )
    handoff = build_tool_call(
        first, -40 * 86_400 + 0.1, "task", EVENT="handoff", AGENT_NAME="first", TOOL_RESULT="12345"
    )
    helper = build_span("invoke_agent helper", handoff, -40 * 86_400 + 0.2, EVENT="run", AGENT_NAME="helper")
    second = build_root("second", 3, USER_ID="bob", CONVERSATION_ID="t", END_REASON="limit", PROMPT_ID="new")
    third = build_root("third", start=10)
    return [
        first,
        handoff,
        helper,
        build_model_call(first, -40 * 86_400, AGENT_NAME="first", PROMPT_ID="old"),
        build_model_call(
            helper, -40 * 86_400 + 0.3, AGENT_NAME="helper", REQUEST_MODEL="large", COST=2.0, PURPOSE="tool"
        ),
        second,
        build_model_call(second, AGENT_NAME="second", PROMPT_ID="new", COST=4.0),
        build_tool_call(second, 1, AGENT_NAME="second", error="down", ERROR_TYPE="tool_error"),
        build_tool_call(second, 2, AGENT_NAME="second", duration=0.5, TOOL_RESULT="a…", RESULT_ORIGINAL_CHARS=9000),
        *(build_span("evaluate", second, 60, EVENT="score", EVALUATION_NAME="helpful", SCORE_VALUE=v) for v in (0, 1)),
        third,
        build_model_call(third, 10, AGENT_NAME="third", COST=None),
    ]


SPANS = build_spans()


@pytest.fixture(autouse=True)
def trace_file(tmp_path, monkeypatch):
    path = tmp_path / "traces.jsonl"
    path.write_text(encode_json_lines(SPANS))
    monkeypatch.delenv("LANETRACE_OTEL_SOURCE", raising=False)
    monkeypatch.setenv("LANETRACE_OTEL_OUTPUT_FILE", str(path))
    return path


def run_report(key, *fields):
    rows = run_command("report", "--by", key, "--format", "json").parse_json()
    return [tuple(row[field] for field in ("key", *fields)) for row in rows]


def test_show_without_arguments_prints_the_newest_run():
    result = run_command("show")
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.startswith("third · answered · 1.00 s · 10 in, 2 out\n")
    assert "1 model call without cost" in result.stdout


def test_show_json_has_the_documented_shape():
    document = run_command("show", "--thread", "t", "--format", "JSON").parse_json()
    first, second = document["runs"]
    assert list(first) == [*SUMMARY_FIELDS, "findings", "spans"]
    assert document["totals"] == dict(zip(TOTAL_FIELDS, (30, 6, 6.5, 3, 3, 1), strict=True))
    assert [(span["span_id"], span["parent_span_id"]) for span in first["spans"][:1]] == [(SPANS[0].span_id, None)]
    assert [list(finding) for finding in second["findings"]] == [["kind", "span_id", "message"]] * 2
    assert [finding["kind"] for finding in second["findings"]] == ["error", "bad_end_reason"]


@pytest.mark.parametrize(
    ("format", "start"),
    [
        ("text", "first · "),
        ("markdown", "# first"),
        ("mermaid", "sequenceDiagram\n"),
        ("waterfall", "first · "),
        ("html", "<!doctype html>"),
    ],
)
def test_show_prints_a_trace_in_each_format(format, start):
    result = run_command("show", SPANS[0].trace_id, "--format", format)
    assert result.stdout.lower().startswith(start.lower())
    assert "helper" in result.stdout


@pytest.mark.parametrize("template", ["00-{}-00f067aa0ba902b7-01", " 0X{} ", "http://jaeger.test/trace/{}?uiFind=a"])
def test_show_accepts_a_traceparent_and_a_url(template):
    assert run_command("show", template.format(SPANS[0].trace_id)).stdout.startswith("first · ")


def test_list_is_newest_first_with_null_for_unknown_values():
    runs = run_command("list", "--format", "json").parse_json()
    assert [run["run_name"] for run in runs] == ["third", "second", "first"]
    assert list(runs[0]) == SUMMARY_FIELDS
    assert (runs[0]["thread_id"], runs[0]["cost_usd"], runs[0]["duration_ms"]) == (None, None, 1000)


def test_list_says_when_the_limit_hides_runs():
    limited = run_command("list", "--limit", "2")
    assert len(limited.stdout.splitlines()) == 3
    assert "More runs match than the limit of 2" in limited.stderr
    assert run_command("list", "--limit", "3").stderr == ""


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        (["--since", "1h"], ["third", "second"]),
        (["--until", "30 days ago"], ["first"]),
        (["--where", "gen_ai.request.model=large"], ["first"]),
        (["--where", "thread=t", "--where", "Tool = search"], ["second"]),
        (["--where", "thread=t", "user.id=ann"], ["first"]),
    ],
)
def test_list_filters_runs(arguments, expected_names):
    assert [
        run["run_name"] for run in run_command("list", *arguments, "--format", "json").parse_json()
    ] == expected_names


def test_report_orders_groups_by_cost_and_keeps_runs_without_the_key():
    assert run_report(
        "user", "run_count", "cost_usd", "error_count", "end_reasons", "mean_scores", "duration_p95_ms"
    ) == [
        ("bob", 1, 4.0, 1, {"limit": 1}, {"helpful": 0.5}, 3000),
        ("ann", 1, 2.5, 0, {"answered": 1}, {}, 1000),
        (None, 1, None, 0, {"answered": 1}, {}, 1000),
    ]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("thread", [("t", 2, 6.5), (None, 1, None)]),
        ("prompt", [("new", 1, 4.0), ("old", 1, 2.5), (None, 1, None)]),
        ("End-Reason", [("limit", 1, 4.0), ("answered", 2, 2.5)]),
        ("run_name", [("second", 1, 4.0), ("first", 1, 2.5), ("third", 1, None)]),
        ("model", [("small", 3, 4.5), ("large", 1, 2.0)]),
        ("agent", [("second", 1, 4.0), ("helper", 1, 2.0), ("first", 1, 0.5), ("third", 1, None)]),
        ("lanetrace.purpose", [("agent", 3, 4.5), ("tool", 1, 2.0)]),
        ("service.name", [("shop", 3, 6.5)]),
        ("unknown.key", [(None, 3, 6.5)]),
    ],
)
def test_report_counts_each_token_once(key, expected):
    assert run_report(key, "run_count", "cost_usd") == expected
    assert sum(tokens for _, tokens in run_report(key, "input_tokens")) == 40


def test_report_by_day_uses_the_start_of_each_run():
    days = [
        date.fromtimestamp(span.start / 1e9).isoformat() for span in SPANS if "lanetrace.run.name" in span.attributes
    ]
    assert dict(run_report("day", "run_count")) == Counter(days)


def test_report_by_tool_gives_calls_errors_time_and_result_size():
    rows = run_report("tool", "tool_call_count", "error_count", "duration_max_ms", "max_result_chars")
    assert rows == [("search", 2, 1, 500, 9000), ("task", 1, 0, 1, 5), (None, 0, 0, None, None)]


def test_report_says_what_it_does_not_count():
    result = run_command("report", "--by", "user")
    assert result.stdout.endswith("Total: 3 runs · 40 in, 8 out, $6.5000 · 1 error\n")
    assert "unknown for 1 of 4 model calls" in result.stderr
    assert "sampled, these figures undercount" in result.stderr


def test_report_csv_has_a_column_for_each_end_reason_and_score():
    records = list(csv.DictReader(io.StringIO(run_command("report", "--by", "user", "--format", "csv").stdout)))
    cells = [(row["key"], row["cost_usd"], row["end_reasons.limit"], row["mean_scores.helpful"]) for row in records]
    assert cells == [("bob", "4.0", "1", "0.5"), ("ann", "2.5", "0", ""), ("", "", "0", "")]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["show", "abc"], 1, "no trace 00000000000000000000000000000abc"),
        (["show", "--thread", "none"], 1, "no run with gen_ai.conversation.id=none"),
        (["list", "--where", "user=none"], 1, "no run with user.id=none"),
        (["report", "--by", "user", "--since", "1m"], 1, "no run since"),
        (["list", "--source", "missing.jsonl"], 1, "cannot read missing.jsonl"),
        (["list", "--source", __file__], 2, "line 1"),
        (["show", "t-42"], 2, "trace_id must be"),
        (["show", "abc", "--thread", "t"], 2, "not allowed with"),
        (["list", "--since", "soon"], 2, "since must be a duration"),
        (["list", "--since", "1h", "--until", "2h"], 2, "must be before until"),
        (["list", "--where", "user"], 2, "KEY=VALUE"),
        (["list", "--where", "user!=a"], 2, "KEY=VALUE"),
        (["list", "--limit", "0"], 2, "positive integer"),
        (["list", "--source", "ftp://host.test"], 2, "scheme http or https"),
        (["list", "--source", "host.test:16686"], 2, "needs a scheme"),
        (["list", "--source", "http://host.test", "--source", "a.jsonl"], 2, "one URL, or only files"),
    ],
)
def test_exit_status_and_message(arguments, status, message):
    result = run_command(*arguments)
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.extended
def test_commands_read_standard_input_and_import_no_framework(trace_file):
    script = """if True:
        import sys
        from lanetrace_otel._cli import main
        main(["list", "--source", "-", "--format", "json"])
        sys.stdout = sys.stderr
        main(["show"])
        main(["report", "--by", "user"])
        heavy = {"langchain", "langchain_core", "langgraph", "opentelemetry.sdk", "requests", "jinja2", "pydantic_core"}
        sys.exit(", ".join(heavy & sys.modules.keys()) or None)
    """
    process = subprocess.run(
        [sys.executable, "-c", script], input=trace_file.read_text(), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert len(json.loads(process.stdout)) == 3


@pytest.mark.extended
@pytest.mark.parametrize(
    "arguments", [["show"], ["list"], ["report", "--by", "user"]], ids=lambda arguments: arguments[0]
)
def test_closed_pipe_ends_a_command_quietly(arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w") as pipe:
        process = subprocess.run([EXECUTABLE, *arguments], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (141, "")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_appears_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    listener = TerminalListener(delay_seconds=0)
    listener.update_progress(0)
    listener.update_progress(0.5)
    listener.close()
    assert ("50%" in stream.getvalue()) == is_terminal


def test_thread_whose_start_is_outside_the_period_gets_a_note(trace_file):
    spans = build_run(CONVERSATION_ID="t", INPUT_MESSAGES=encode_messages("Second question"))
    spans[0].attributes["gen_ai.input.messages"] = encode_messages("First question", "Second question")
    trace_file.write_text(encode_json_lines(spans))
    assert "An earlier --since may include them" in run_command("show", "--thread", "t").stderr
