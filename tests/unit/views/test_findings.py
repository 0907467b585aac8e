"""Each kind of finding, and the counts that a run's spans give."""

import pytest

from lanetrace_otel.query import Trace
from support.trace_data import build_model_call, build_root, build_run, build_span, build_tool_call


def list_findings(*spans):
    return [(finding.kind, finding.span_id) for finding in Trace.from_spans(spans).findings]


def build_rounds(root, count, calls_per_round=1, **attributes):
    return [
        span
        for index in range(count)
        for span in (
            build_model_call(root, index),
            *(build_tool_call(root, index + 0.5, **attributes) for _ in range(calls_per_round)),
        )
    ]


@pytest.mark.parametrize("end_reason", ["answered", "paused", "handoff"])
def test_healthy_run_has_no_findings_even_if_its_callers_span_is_missing(end_reason):
    root = build_root(parent=build_span("GET /"), END_REASON=end_reason)
    trace = Trace.from_spans([root, *build_rounds(root, 9)])
    assert (trace.totals.tool_call_count, trace.findings) == (9, [])


def test_exception_counts_once_and_an_error_result_counts_separately():
    root = build_root()
    handoff = build_tool_call(root, name="task", error="gave up", ERROR_TYPE="tool_error")
    agent = build_span("invoke_agent a", handoff, error="x", EVENT="run", ERROR_TYPE="KeyError", END_REASON="raised")
    tool_call = build_tool_call(agent, error="x", ERROR_TYPE="KeyError")
    tool_call.events.append({"exception.type": "KeyError"})
    request = build_span("GET /", tool_call, error="500")
    assert list_findings(root, handoff, agent, tool_call, request) == [
        ("error", handoff.span_id),
        ("error", tool_call.span_id),
        ("bad_end_reason", agent.span_id),
    ]


def test_identical_calls_across_sub_agents_are_a_loop():
    root = build_root()
    agents = [build_span("invoke_agent a", root, index, EVENT="run") for index in range(3)]
    calls = [build_tool_call(agent, TOOL_ARGUMENTS='{"q":1}') for agent in agents]
    assert list_findings(root, *agents, *calls) == [("loop", calls[-1].span_id)]
    assert list_findings(root, *agents, *calls[:2]) == []


@pytest.mark.parametrize(
    "attributes", [{"TOOL_ARGUMENTS": '{"q":"long…"}'}, {"TOOL_ARGUMENTS": "{}", "ATTEMPT": 2}, {}]
)
def test_truncated_arguments_retries_and_parallel_calls_are_not_a_loop(attributes):
    root = build_root()
    trace = Trace.from_spans([root, *build_rounds(root, 2, calls_per_round=20, **attributes)])
    assert (trace.totals.tool_call_count, trace.findings) == (40, [])


def test_repeat_attribute_shows_a_loop_with_content_off():
    root = build_root()
    calls = [build_tool_call(root, 0), build_tool_call(root, 1, REPEAT=2), build_tool_call(root, 2, REPEAT=3)]
    assert list_findings(root, *calls) == [("loop", calls[-1].span_id)]


def test_one_tool_in_ten_consecutive_rounds_is_a_loop():
    root = build_root()
    spans = build_rounds(root, 10)
    assert list_findings(root, *spans) == [("loop", spans[-1].span_id)]


def test_slow_finding_names_the_innermost_span():
    root = build_root(duration=100)
    outer_call = build_tool_call(root, name="research", duration=70)
    model_call = build_model_call(outer_call, duration=65)
    slow_hook = build_span("step Guard", root, 71, duration=2, EVENT="step", STEP_SLOW=True)
    brief_hook = build_span("step Log", root, 74, duration=0.2, EVENT="step", STEP_SLOW=True)
    tool_call = build_tool_call(root, 80, duration=11)
    expected = [("slow", span.span_id) for span in (slow_hook, model_call, tool_call)]
    assert list_findings(root, outer_call, model_call, slow_hook, brief_hook, tool_call) == expected


def test_context_pressure_names_the_fullest_call():
    root = build_root()
    calls = [build_model_call(root, index, CONTEXT_USED=share) for index, share in enumerate((0.5, 0.95, 0.85))]
    assert list_findings(root, *calls) == [("context_pressure", calls[1].span_id)]


def test_prompt_change_is_found_within_a_run_and_between_runs_of_a_thread():
    first, second = (build_root(start=start, CONVERSATION_ID="t") for start in (0, 10))
    other_thread = build_root(start=20, CONVERSATION_ID="other")
    calls = [
        build_model_call(first, 0, PROMPT_ID="a"),
        build_model_call(first, 0.1, PROMPT_ID="judge", PURPOSE="middleware"),
        build_model_call(first, 0.2, PROMPT_ID="b"),
        build_model_call(second, 10, PROMPT_ID="c"),
        build_model_call(other_thread, 20, PROMPT_ID="d"),
    ]
    expected = [("prompt_changed", calls[2].span_id), ("prompt_changed", calls[3].span_id)]
    assert list_findings(first, second, other_thread, *calls) == expected


def test_orphans_join_the_run_in_progress():
    root = build_root(duration=10)
    orphan = build_model_call(build_span("lost", root), 1)
    trace = Trace.from_spans([root, orphan])
    assert [run.totals.input_tokens for run in trace.runs] == [10]
    assert [(finding.kind, finding.span_id) for finding in trace.findings] == [("incomplete_trace", orphan.span_id)]


def test_lost_call_is_found_from_the_recorded_totals():
    (finding,) = Trace.from_spans(build_run(TOTAL_INPUT_TOKENS=25)).findings
    assert finding.message == "Spans are missing: the run recorded 25 input tokens, and its spans have 10."


def test_unfinished_run_takes_its_name_start_and_open_call_from_progress():
    root = build_root()
    progress = {"PROGRESS_RUN_NAME": "nightly", "PROGRESS_CALL": "execute_tool db", "PROGRESS_CALL_MS": 25_000}
    spans = [
        build_model_call(root, 1),
        build_span("p", root, 30, EVENT="progress", PROGRESS_ELAPSED_MS=30_000, **progress),
    ]
    (run,) = Trace.from_spans(spans).runs
    summary = run.summary
    assert (summary.run_name, summary.duration_ms, summary.end_reason, run.root.start) == (
        "nightly",
        None,
        None,
        root.start,
    )
    assert "execute_tool db for 25.00 s" in run.findings[0].message


def test_nested_run_and_duplicate_spans_count_once():
    outer = build_run()
    handoff = build_tool_call(outer[-1], 0.1, name="ask_remote")
    inner = build_run(0.2, name="remote", parent=handoff)
    client_span = build_span("chat small", outer[0], OPERATION="chat", INPUT_TOKENS=10)
    trace = Trace.from_spans([*outer, handoff, *inner, client_span, *outer])
    assert [run.totals.input_tokens for run in trace.runs] == [10, 10]
    assert [turn.totals.input_tokens for turn in trace.turns] == [trace.totals.input_tokens] == [20]


def test_another_tracers_nested_copies_of_a_model_call_count_once():
    root = build_span("invoke_agent a", OPERATION="invoke_agent", INPUT_TOKENS=12)
    framework_call = build_span("call_llm", root, REQUEST_MODEL="m", INPUT_TOKENS=5)
    client_call = build_span("chat m", framework_call, OPERATION="chat", INPUT_TOKENS=5)
    tool_call = build_span("execute_tool t", framework_call, OPERATION="execute_tool")
    inner_call = build_span("chat m", tool_call, OPERATION="chat", **{"gen_ai.usage.prompt_tokens": 7})
    totals = Trace.from_spans([root, framework_call, client_call, tool_call, inner_call]).totals
    assert (totals.input_tokens, totals.model_call_count, totals.tool_call_count, totals.cost_usd) == (12, 2, 1, None)
