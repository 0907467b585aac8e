import html

import pytest
from langchain.agents.middleware import ToolRetryMiddleware

from lanetrace_otel.testing import Totals, call
from support.agents import AroundTools, build_agent, build_constant_tool
from support.conversations import run_support_thread
from support.receivers import wait_until


def test_totals_add_up_every_run(traced):
    run_support_thread()

    def sum_roots(name):
        return sum(root.attributes.get(f"lanetrace.total.{name}", 0) for root in traced.roots)

    assert len(traced.roots) == 4
    assert traced.totals == Totals(
        input_tokens=sum_roots("input_tokens"),
        output_tokens=sum_roots("output_tokens"),
        cost_usd=round(sum_roots("cost_usd"), 10),
        model_call_count=7,
        tool_call_count=4,
        error_count=1,
    )


def test_findings_name_the_failed_span(traced):
    build_agent().invoke({"messages": "Weather?"})
    assert (traced.totals.tool_call_count, traced.findings) == (1, [])
    build_agent(call("broken"), "Sorry.", after=[ToolRetryMiddleware(max_retries=0)]).invoke({"messages": "Try"})
    (failed_span,) = traced.named("execute_tool broken")
    assert [(finding.kind, finding.span_id) for finding in traced.findings] == [("error", failed_span.span_id)]


def test_str_is_the_conversation_and_repr_is_one_line(traced):
    build_agent().invoke({"messages": "Weather?"})
    text = str(traced)
    assert text.index("Weather?") < text.index("Sunny in Oslo") < text.index("Sunny.")
    assert repr(traced) == "<Captured with 4 spans>"


@pytest.mark.extended
def test_notebook_frame_contains_the_page(traced):
    build_agent().invoke({"messages": "Weather?"})
    assert "Sunny in Oslo" in traced.render_html()
    assert traced.render_html() in html.unescape(traced._repr_html_())


def test_capture_without_runs_has_every_view(traced):
    assert (traced.totals, traced.findings, traced.tree()) == (Totals(), [], "")
    assert "No runs" in str(traced)
    assert "No spans" in traced.render_html()


@pytest.mark.parametrize("capture_content", [True, False])
def test_tree_lists_parallel_tools_in_request_order(traced, capture_content):
    names = ["charlie", "alpha", "bravo"]

    def start_in_reverse_order(request):
        later_names = names[names.index(request.tool_call["name"]) + 1 :]
        wait_until(lambda: set(later_names) <= set(finished_names))

    finished_names = []
    ordering = AroundTools(start_in_reverse_order, lambda result: finished_names.append(result.name) or result)
    tools = [build_constant_tool("", name) for name in names]
    options = {"capture_content": capture_content}
    agent = build_agent([call(name) for name in names], "Done.", tools=tools, before=[ordering], options=options)
    agent.invoke({"messages": "Hello"})
    assert finished_names == names[::-1]
    assert traced.tree().splitlines()[2:-1] == [f"  execute_tool {name}" for name in names]
