"""Runs that are interrupted for approval, and the runs that resume them."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.interrupts import PauseStore
from lanetrace_otel.testing import call
from support.agents import (
    ASK_WEATHER,
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_single,
    weather,
)

THREAD_CONFIG = {"configurable": {"thread_id": "t"}}
APPROVE = {"type": "approve"}
REJECT = {"type": "reject", "message": "Not there"}
EDIT = {"type": "edit", "edited_action": {"name": "weather", "args": {"city": "Edited"}}}
RESPOND = {"type": "respond", "message": "Rain"}


def build_approval_agent(*calls, approval_middleware=None, has_checkpointer=True, **kwargs):
    approval_middleware = approval_middleware or HumanInTheLoopMiddleware({"weather": True})
    saver = InMemorySaver() if has_checkpointer else None
    return build_agent(
        list(calls),
        "Done.",
        tools=[weather, build_constant_tool("ok")],
        after=[approval_middleware],
        checkpointer=saver,
        **kwargs,
    )


def get_decisions(run_span):
    """Return the approval decision and the outcome of each tool call, by label."""
    tool_calls = [span.attributes for span, _ in run_span.walk() if "gen_ai.tool.name" in span.attributes]
    return {
        attributes["lanetrace.label"][:26]: (
            attributes.get("lanetrace.approval.decision"),
            attributes["lanetrace.outcome"],
        )
        for attributes in tool_calls
    }


@pytest.mark.parametrize("process", ["same", "another"])
def test_each_decision_of_batch_is_recorded_on_its_call(traced, run, process):
    agent = build_approval_agent(
        *(call("weather", city=city) for city in "ABC"), call("fetch"), call("weather", city="D")
    )
    run(agent, config=THREAD_CONFIG)
    paused = get_single(traced.roots)
    assert (paused.error, paused.attributes["lanetrace.run.status"]) == (None, "interrupted")
    assert paused.attributes["lanetrace.pause.tools"] == ["weather"] * 4
    assert paused.attributes["lanetrace.pause.id"] == agent.get_state(THREAD_CONFIG).tasks[0].id

    if process == "another":
        get_runtime().add_service(PauseStore())
    run(agent, Command(resume={"decisions": [APPROVE, EDIT, REJECT, RESPOND]}), THREAD_CONFIG)
    resumed = traced.roots[1]
    assert get_decisions(resumed) == {
        'weather({"city":"A"})': ("approve", "tool_result"),
        'weather({"city":"Edited"})': ("edit", "tool_result"),
        'weather({"city":"C"})': ("reject", "rejected"),
        'weather({"city":"D"})': (RESPOND["type"], "tool_result"),
        "fetch({})": (None, "tool_result"),
    }
    assert resumed.attributes["lanetrace.resume.decisions"] == ["approve", "edit", "reject", RESPOND["type"]]
    assert resumed.attributes["lanetrace.resume.pause_id"] == paused.attributes["lanetrace.pause.id"]
    assert all(span.error is None for span in traced.spans)
    if process == "same":
        assert resumed.links == [paused.span_id]
        waited_ms = resumed.attributes["lanetrace.resume.waited_ms"]
        assert waited_ms == pytest.approx((resumed.start - paused.end) / 1e6, abs=0.001)


@pytest.mark.parametrize(("process", "decision"), [("same", "approve"), ("another", None)])
def test_approval_is_not_recorded_on_call_that_needs_none(traced, process, decision):
    agent = build_approval_agent(call("fetch"), ASK_WEATHER)
    agent.invoke({"messages": "Hi"}, THREAD_CONFIG)
    if process == "another":
        get_runtime().add_service(PauseStore())
    agent.invoke(Command(resume={"decisions": [APPROVE]}), THREAD_CONFIG)
    assert get_decisions(traced.roots[1]) == {
        "fetch({})": (None, "tool_result"),
        'weather({"city":"Oslo"})': (decision, "tool_result"),
    }


def test_per_call_interrupts_record_decision_of_each_call(traced, run):
    middleware = HumanInTheLoopMiddleware({"weather": True}, interrupt_mode="per_call")
    agent = build_approval_agent(call("weather", city="A"), call("weather", city="B"), approval_middleware=middleware)
    run(agent, config=THREAD_CONFIG)
    resume_values = {
        interrupt.id: APPROVE if interrupt.value["args"]["city"] == "A" else REJECT
        for interrupt in agent.get_state(THREAD_CONFIG).interrupts
    }
    run(agent, Command(resume=resume_values), THREAD_CONFIG)
    paused, resumed = traced.roots
    assert paused.attributes["lanetrace.pause.tools"] == ["weather", "weather"]
    assert resumed.attributes["lanetrace.resume.pause_id"] == paused.attributes["lanetrace.pause.id"]
    assert resumed.links == [paused.span_id]
    assert get_decisions(resumed) == {
        'weather({"city":"A"})': ("approve", "tool_result"),
        'weather({"city":"B"})': ("reject", "rejected"),
    }


def test_decision_in_sub_agent_is_recorded_only_on_its_call(traced, run):
    sub_agent = build_sub_agent("helper", ASK_WEATHER, "Refused.", interrupt_on={"weather": True})
    agent = build_deep_agent(build_task_call("helper"), "Done.", subagents=[sub_agent], checkpointer=InMemorySaver())
    run(agent, config=THREAD_CONFIG)
    run(agent, Command(resume={"decisions": [REJECT]}), THREAD_CONFIG)
    paused, resumed = traced.roots
    assert paused.attributes["lanetrace.pause.tools"] == ["weather"]
    assert list(get_decisions(resumed).values()) == [(None, "tool_result"), ("reject", "rejected")]
    assert resumed.attributes["lanetrace.resume.decisions"] == ["reject"]
    paused_sub_agent, resumed_sub_agent = traced.named("invoke_agent helper")
    assert resumed_sub_agent.links == [paused_sub_agent.span_id]


def test_approval_inside_workflow_links_resumed_run(traced):
    graph = (
        StateGraph(MessagesState)
        .add_node("agent", build_approval_agent(ASK_WEATHER, has_checkpointer=False))
        .add_edge(START, "agent")
    )
    workflow = graph.compile(InMemorySaver())
    workflow.invoke({"messages": "Hi"}, THREAD_CONFIG)
    workflow.invoke(Command(resume={"decisions": [APPROVE]}), THREAD_CONFIG)
    paused, resumed = traced.roots
    assert paused.attributes["lanetrace.pause.tools"] == ["weather"]
    assert resumed.links == [paused.span_id]
    assert list(get_decisions(resumed).values()) == [("approve", "tool_result")]


def test_evicted_pause_is_not_linked(traced):
    get_runtime().add_service(PauseStore(max_size=2))
    agent = build_approval_agent(ASK_WEATHER)
    configs = [{"configurable": {"thread_id": thread_id}} for thread_id in "abc"]
    for config in configs:
        agent.invoke({"messages": "Hi"}, config)
    for config in configs:
        agent.invoke(Command(resume={"decisions": [APPROVE]}), config)
    assert [len(root.links) for root in traced.roots[3:]] == [0, 1, 1]
