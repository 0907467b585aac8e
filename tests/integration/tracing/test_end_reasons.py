"""`lanetrace.run.end_reason`, and the corresponding run status."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    after_model,
    before_agent,
    wrap_model_call,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from lanetrace_otel import instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    build_agent,
    build_deep_agent,
    build_task_call,
    get_single,
    parse_attribute,
    weather,
)

THREAD = {"configurable": {"thread_id": "t"}}
direct_tool = tool("direct", description="Answer.", return_direct=True)(lambda: "The answer")


def build_response(text, reason):
    return AIMessage(text, response_metadata={"finish_reason": reason})


def build_ending_hook(hook, **update):
    return hook(can_jump_to=["end"])(lambda *_: {"jump_to": "end", **update})


CASES = {  # script, middleware, and the expected end reason, status and finish reason
    "an answer": (["Hi"], [], "answered", "completed", "stop"),
    "a return_direct tool": ([call("direct")], [], "answered", "completed", "stop"),
    "a hook that ends a finished run": (["Hi"], [build_ending_hook(after_model)], "answered", "completed", "stop"),
    "truncated": ([build_response("It is", "length")], [], "truncated", "completed", "length"),
    "truncated before any text": ([build_response("", "length")], [], "truncated", "completed", "length"),
    "refused": ([build_response("", "content_filter")], [], "refused", "completed", "content_filter"),
    "empty": ([build_response(" \n", "stop")], [], "empty", "completed", "stop"),
    "only reasoning": ([AIMessage([{"type": "reasoning", "reasoning": "Hm"}])], [], "empty", "completed", "stop"),
    "only an image": ([AIMessage([{"type": "image", "url": "x"}])], [], "answered", "completed", "stop"),
    "exhausted retries": (
        [TimeoutError()],
        [ModelRetryMiddleware(max_retries=1, initial_delay=0)],
        *("model_failed", "failed", "error"),
    ),
    "the model limit": ([ASK_WEATHER], [ModelCallLimitMiddleware(run_limit=2)], "limit", "completed", "stop"),
    "the tool limit": (
        [ASK_WEATHER],
        [ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")],
        *("limit", "completed", "stop"),
    ),
    "a limit that raises": (
        [ASK_WEATHER],
        [ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")],
        *("limit", "failed", None),
    ),
    "the recursion limit": ([ASK_WEATHER], [], "limit", "failed", None),
    "a guardrail": (
        ["Hi"],
        [build_ending_hook(before_agent, messages=[AIMessage("No")])],
        "middleware",
        "completed",
        "stop",
    ),
    "a hook that drops a call": (
        [ASK_WEATHER],
        [build_ending_hook(after_model)],
        "middleware",
        "completed",
        "tool_call",
    ),
    "an exception": ([KeyError()], [], "raised", "failed", None),
}


@pytest.mark.parametrize("capture_content", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_end_reason_and_status(traced, case, capture_content):
    script, middleware, *expected, finish_reason = CASES[case]
    agent = build_agent(
        *script, tools=[weather, direct_tool], after=middleware, options={"capture_content": capture_content}
    )
    with contextlib.suppress(Exception):
        agent.invoke({"messages": "Hi"}, {"recursion_limit": 20})
    root = get_single(traced.roots)
    assert [root.attributes[f"lanetrace.run.{name}"] for name in ("end_reason", "status")] == expected
    assert (root.error is not None) == (expected[1] == "failed")
    if capture_content and finish_reason:
        assert get_single(parse_attribute(root, "gen_ai.output.messages"))["finish_reason"] == finish_reason


def test_model_failure_handled_by_middleware_sets_error_type(traced, run):
    run(build_agent(ASK_WEATHER, TimeoutError("Down"), after=[ModelRetryMiddleware(max_retries=0)]))
    assert (traced.roots[0].error, traced.roots[0].attributes["error.type"]) == ("Down", "TimeoutError")


def test_wrapper_that_skips_model_has_end_reason_middleware(traced):
    build_agent(after=[wrap_model_call(lambda request, handler: AIMessage("No"))]).invoke({"messages": "Hi"})
    assert get_single(traced.spans).attributes["lanetrace.run.end_reason"] == "middleware"


@pytest.mark.parametrize("configured_at", ["compile", "invoke"])
@pytest.mark.parametrize("tracing", ["middleware", "instrument"])
@pytest.mark.parametrize("position", ["after tools", "before model", "before tools", "after model"])
def test_breakpoint_has_end_reason_paused(traced, run, position, tracing, configured_at):
    when, node = position.split()
    breakpoints = {f"interrupt_{when}": [node]}
    agent_options = {"checkpointer": InMemorySaver(), **(breakpoints if configured_at == "compile" else {})}
    if tracing == "instrument":
        instrument()
    agent = (
        build_agent(**agent_options)
        if tracing == "middleware"
        else create_agent(ScriptedModel(ASK_WEATHER), [weather], **agent_options)
    )
    if configured_at == "compile":
        run(agent, config=THREAD)
    else:
        agent.invoke({"messages": "Hi"}, THREAD, **breakpoints)
    root = get_single(traced.roots).attributes
    assert (root["lanetrace.run.status"], root["lanetrace.run.end_reason"]) == ("interrupted", "paused")
    assert "gen_ai.output.messages" not in root


def test_run_resumed_from_breakpoint_has_end_reason_answered(traced, run):
    agent = build_agent(checkpointer=InMemorySaver(), interrupt_after=["model"])
    run(agent, config=THREAD)
    run(agent, None, THREAD)
    assert [root.attributes["lanetrace.run.end_reason"] for root in traced.roots] == ["paused", "answered"]


def test_workflow_breakpoint_links_resumed_run(traced, run):
    instrument()
    workflow = StateGraph(MessagesState).add_sequence([("draft", lambda _: None), ("send", lambda _: None)])
    workflow = workflow.add_edge(START, "draft").compile(InMemorySaver(), interrupt_before=["send"])
    run(workflow, config=THREAD)
    run(workflow, None, THREAD)
    paused, resumed = traced.roots
    assert [root.attributes["lanetrace.run.end_reason"] for root in (paused, resumed)] == ["paused", "answered"]
    assert resumed.links == [paused.span_id]


def test_guardrail_command_has_end_reason_middleware(traced):
    guardrail = before_agent(can_jump_to=["end"])(
        lambda *_: Command(update={"jump_to": "end", "messages": [AIMessage("No")]})
    )
    build_agent(after=[guardrail]).invoke({"messages": "Hi"})
    assert get_single(traced.spans).attributes["lanetrace.run.end_reason"] == "middleware"


@pytest.mark.parametrize("case", ["exhausted retries", "truncated", "the model limit"])
@pytest.mark.parametrize("next_node", [None, "an agent that answers"])
def test_workflow_has_end_reason_of_last_agent(traced, case, next_node):
    script, middleware, reason, status, _ = CASES[case]
    nodes = [("first", build_agent(*script, after=middleware)), *[("second", build_agent("Hi"))] * bool(next_node)]
    StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "first").compile().invoke({"messages": "Hi"})
    root = get_single(traced.roots).attributes
    assert (root["lanetrace.run.end_reason"], root["lanetrace.run.status"]) == (
        ("answered", "completed") if next_node else (reason, status)
    )


def test_chain_with_truncated_response_has_end_reason_truncated(traced):
    instrument()
    (ScriptedModel(build_response("It is", "length")) | (lambda message: message.text)).invoke("Hi")
    assert get_single(traced.roots).attributes["lanetrace.run.end_reason"] == "truncated"


def test_custom_sub_agent_with_fallback_has_end_reason_answered(traced):
    model = ScriptedModel(TimeoutError()).with_fallbacks([ScriptedModel("Found.")])
    graph = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [model.invoke("Hi")]})
    helper = {"name": "helper", "description": "-", "runnable": graph.add_edge(START, "ask").compile()}
    build_deep_agent(build_task_call("helper"), "Done.", subagents=[helper]).invoke({"messages": "Hi"})
    assert get_single(traced.named("invoke_agent helper")).attributes["lanetrace.run.end_reason"] == "answered"


def test_workflow_has_end_reason_limit_if_node_catches_recursion_error(traced):
    agent = build_agent(ASK_WEATHER)

    def run_with_default(state):
        with contextlib.suppress(RecursionError):
            agent.invoke(state, {"recursion_limit": 2})

    StateGraph(MessagesState).add_node(run_with_default).add_edge(START, "run_with_default").compile().invoke(
        {"messages": "Hi"}
    )
    assert get_single(traced.roots).attributes["lanetrace.run.end_reason"] == "limit"


def test_subgraph_without_model_calls_keeps_end_reason_of_workflow(traced):
    instrument()
    formatter = StateGraph(MessagesState).add_node("format", lambda state: None).add_edge(START, "format").compile()
    nodes = [("first", build_agent(build_response("It is", "length"))), ("second", formatter)]
    StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "first").compile().invoke({"messages": "Hi"})
    assert get_single(traced.roots).attributes["lanetrace.run.end_reason"] == "truncated"
