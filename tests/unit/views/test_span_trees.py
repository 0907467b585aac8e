"""The tree, the waterfall and the sequence diagram."""

import re
import time

import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware, before_model
from langgraph.graph import START, MessagesState, StateGraph

from lanetrace_otel import instrument, score, watch
from lanetrace_otel._views.mermaid import render_sequence_diagram
from lanetrace_otel._views.model.linking import link_spans
from lanetrace_otel._views.waterfall import render_rows, render_waterfall
from support.agents import ASK_WEATHER, build_agent, dedent_lines, get_single
from support.trace_data import build_model_call, build_root, build_tool_call


@pytest.fixture
def looping_run(traced):
    """The root span of a run with a slow hook that repeats a call until a limit ends it, and is then scored."""
    slow_hook = before_model(name="Guard")(lambda state, runtime: time.sleep(0.15))
    middleware = [ModelCallLimitMiddleware(run_limit=2), slow_hook]
    with watch() as run:
        build_agent(ASK_WEATHER, after=middleware, name="looper", options={"progress": 0.05}).invoke({"messages": "Hi"})
    score(run.traceparent, "helpful", "no")
    return get_single(traced.roots)


@pytest.mark.slow_steps
def test_tree_omits_spans_that_depend_on_timing(looping_run, traced):
    assert traced.named("step Guard.before_model")
    assert traced.tree() == dedent_lines("""
        invoke_agent looper
          chat scripted
          execute_tool weather
          chat scripted
          execute_tool weather
          evaluate helpful
    """)


@pytest.mark.slow_steps
def test_waterfall_shows_end_reason_slow_steps_repeats_and_scores(looping_run):
    heading, *lines = render_waterfall(looping_run, None)
    assert re.fullmatch(rf".* · completed · limit · {looping_run.trace_id}", heading.plain)
    titles = [re.split(r"  +[·█]", line.plain)[0] for line in lines]
    assert titles[1] == "invoke_agent looper [limit]"
    assert titles.count("├─ step Guard.before_model [slow]") == 2
    assert {"├─ execute_tool weather [repeat 2]", "└─ evaluate helpful = no"} <= set(titles)
    assert not any("progress" in title for title in titles)


@pytest.mark.parametrize("width", [20, 60, 80, 100])
def test_waterfall_rows_fit_the_width(width):
    root = build_root(END_REASON="limit")
    rows = render_rows(link_spans([root, build_model_call(root), build_tool_call(root, name="旅" * 100)]), width)
    assert len(rows) == 3
    assert max(row.cell_len for row in rows) <= width
    assert width < 60 or all(re.search(r"\d m?s\b", row.plain) for row in rows)


@pytest.mark.slow_steps
def test_diagram_has_notes_for_steps_and_scores(looping_run):
    diagram = render_sequence_diagram([looping_run])
    assert len(re.findall(r"Note over p1: step Guard.before_model \(", diagram)) == 2
    assert "Note over p1: evaluate helpful = no" in diagram
    assert re.search(r"p1-->>p0: .*\(limit, ", diagram)
    assert "progress" not in diagram


def test_recorded_index_orders_parallel_tool_calls_without_content():
    root = build_root()
    calls = [build_tool_call(root, start, name, TOOL_INDEX=1 - start) for start, name in enumerate("ab")]
    link_spans([root, *calls])
    assert root.children == calls[::-1]


def test_graph_nodes_are_in_the_tree_and_the_diagram(traced):
    instrument()
    graph = StateGraph(MessagesState).add_sequence(
        [("ask", build_agent("Hi", name="inner")), ("file", lambda state: {})]
    )
    graph.add_edge(START, "ask").compile(name="flow").invoke({"messages": "Hi"})
    assert traced.tree().splitlines()[-1] == "  step file"
    assert "Note over p1: step file" in render_sequence_diagram(traced.roots)
