"""Agents that `create_agent` did not build, on the real packages."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.agents import create_react_agent as create_text_agent
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from pydantic import BaseModel

from lanetrace_otel import LaneTraceMiddleware, instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    broken,
    build_agent,
    build_deep_agent,
    build_task_call,
    get_message_text,
    get_single,
    weather,
)
from support.middleware import parametrize_modes

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")

END_REASON = "lanetrace.run.end_reason"
TOOL_TURN = ["chat scripted", "execute_tool weather", "chat scripted"]
TEXT_ACTION = "I need the weather.\nAction: weather\nAction Input: Oslo"
TEXT_ANSWER = "I know it.\nFinal Answer: Sunny."


class Forecast(BaseModel):
    """A weather forecast."""

    sky: str


def get_child_names(span):
    return [child.name for child in span.children]


def get_purposes(traced, name="chat scripted"):
    return [span.attributes["lanetrace.purpose"] for span in traced.named(name)]


def get_end_reasons(spans):
    return [(span.name, span.attributes.get(END_REASON)) for span in spans]


def build_sequential_model(*responses):
    """Return `responses` in call order, repeating the last, whatever the messages are."""
    remaining = list(responses)
    return ScriptedModel(lambda _: remaining.pop(0) if len(remaining) > 1 else remaining[0])


def build_prebuilt_agent(*script, tools=(weather, broken), name="helper", **kwargs):
    return create_react_agent(build_sequential_model(*script), list(tools), name=name, **kwargs)


def build_tool_calling_executor(*script, **kwargs):
    prompt = ChatPromptTemplate([("human", "{input}"), ("placeholder", "{agent_scratchpad}")])
    tools = [weather, broken]
    agent = create_tool_calling_agent(build_sequential_model(*script), tools, prompt)
    return AgentExecutor(agent=agent, tools=tools, name="helper", **kwargs)


def build_text_executor(*script, **kwargs):
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input} {agent_scratchpad}")
    agent = create_text_agent(build_sequential_model(*script), [weather], prompt)
    return AgentExecutor(agent=agent, tools=[weather], name="helper", **kwargs)


EXECUTORS = {
    "tool calling": (build_tool_calling_executor, ASK_WEATHER, "Sunny."),
    "text": (build_text_executor, TEXT_ACTION, TEXT_ANSWER),
}


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream"])
def run_executor(request):
    async def collect_chunks(executor):
        return [chunk async for chunk in executor.astream({"input": "Hello"})]

    return {
        "invoke": lambda executor: executor.invoke({"input": "Hello"}),
        "ainvoke": lambda executor: asyncio.run(executor.ainvoke({"input": "Hello"})),
        "stream": lambda executor: list(executor.stream({"input": "Hello"})),
        "astream": lambda executor: asyncio.run(collect_chunks(executor)),
    }[request.param]


def assert_answered_after_tool_call(traced):
    root = get_single(traced.roots)
    assert get_end_reasons([root]) == [("invoke_agent helper", "answered")]
    assert get_child_names(root) == TOOL_TURN
    assert get_purposes(traced) == ["agent", "agent"]
    assert {span.attributes["gen_ai.agent.name"] for span in traced.spans} == {"helper"}
    assert get_message_text(root, "gen_ai.input.messages") == "Hello"
    assert get_message_text(root, "gen_ai.output.messages") == "Sunny."
    assert root.children[1].attributes["gen_ai.tool.call.result"] == "Sunny in Oslo"


@pytest.mark.parametrize("version", ["v1", "v2"])
@parametrize_modes("invoke", "ainvoke")
def test_prebuilt_agent_has_agent_span(traced, run, version):
    instrument()
    run(build_prebuilt_agent(ASK_WEATHER, "Sunny.", version=version, prompt="Be brief"))
    assert_answered_after_tool_call(traced)


def test_unnamed_prebuilt_agent_without_tools_has_default_name(traced):
    instrument()
    build_prebuilt_agent("Hi", tools=[], name=None).invoke({"messages": "Hello"})
    assert traced.tree() == "invoke_agent Orchestrator\n  chat scripted"


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_prebuilt_agent_has_span_for_each_parallel_tool_call(traced, version):
    instrument()
    calls = [ASK_WEATHER, call("weather", city="Rome"), call("invented")]
    build_prebuilt_agent(calls, "Sunny.", version=version).invoke({"messages": "Hello"})
    assert len(traced.named("execute_tool weather")) == 2
    assert get_single(traced.named("execute_tool invented")).attributes["error.type"] == "unknown_tool"
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "answered")]


@pytest.mark.parametrize("hook", ["pre_model_hook", "post_model_hook"])
@parametrize_modes("invoke", "ainvoke")
def test_model_call_in_prebuilt_hook_has_middleware_purpose(traced, run, hook):
    def call_judge(state):
        ScriptedModel("Fine", model="judge").invoke("Check")
        return {"messages": []}

    instrument()
    run(build_prebuilt_agent(ASK_WEATHER, "Sunny.", **{hook: call_judge}))
    assert get_purposes(traced) == ["agent", "agent"]
    assert get_purposes(traced, "chat judge") == ["middleware", "middleware"]
    assert not [span for span in traced.spans if span.event == "step"]
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "answered")]


def test_prebuilt_agent_records_structured_response(traced):
    instrument()
    agent = build_prebuilt_agent("Sunny.", call("Forecast", sky="clear"), response_format=Forecast)
    assert agent.invoke({"messages": "Hello"})["structured_response"] == Forecast(sky="clear")
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "answered")]
    assert get_purposes(traced) == ["agent", "agent"]
    assert "clear" in traced.roots[0].attributes["gen_ai.output.messages"]


@pytest.mark.parametrize("version", ["v1", "v2"])
@parametrize_modes("invoke", "ainvoke")
def test_prebuilt_agent_without_remaining_steps_ends_with_limit(traced, run, version):
    instrument()
    state = run(build_prebuilt_agent(ASK_WEATHER, version=version), config={"recursion_limit": 4})
    assert "need more steps" in state["messages"][-1].text
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "limit")]
    assert "Oslo" in traced.named("chat scripted")[-1].attributes["gen_ai.output.messages"]


def test_model_response_equal_to_limit_notice_is_an_answer(traced):
    instrument()
    build_prebuilt_agent("Sorry, need more steps to process this request.").invoke({"messages": "Hello"})
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "answered")]


def test_graph_with_node_named_agent_is_a_workflow(traced):
    instrument()
    graph = StateGraph(MessagesState).add_node("agent", lambda state: {"messages": ScriptedModel("Hi").invoke("Hi")})
    graph.add_node("tools", lambda state: None).add_edge(START, "agent").compile().invoke({"messages": "Hello"})
    assert get_single(traced.roots).name == "invoke_workflow LangGraph"
    assert get_purposes(traced) == ["node"]


@pytest.mark.parametrize("prefix", [None, "consult_"])
@pytest.mark.parametrize("build_worker", [create_react_agent, create_agent])
@parametrize_modes("invoke", "ainvoke")
def test_supervisor_hands_off_to_worker(traced, run, build_worker, prefix):
    instrument()
    tool_name = f"{prefix or 'transfer_to_'}helper"
    worker = build_worker(build_sequential_model(ASK_WEATHER, "Sunny."), [weather], name="helper")
    model = build_sequential_model(call(tool_name), "It is sunny.")
    run(create_supervisor([worker], model=model, handoff_tool_prefix=prefix).compile(name="team"))
    assert get_end_reasons(traced.roots) == [("invoke_workflow team", "answered")]
    assert get_end_reasons(traced.roots[0].children) == [
        ("invoke_agent supervisor", "handoff"),
        ("invoke_agent helper", "answered"),
        ("invoke_agent supervisor", "answered"),
    ]
    handoff = get_single([span for span in traced.spans if span.event == "handoff"])
    assert handoff.name == f"execute_tool {tool_name}"
    assert handoff.attributes["gen_ai.transfer.target.name"] == "helper"
    assert handoff.attributes["gen_ai.transfer.mode"] == "pass_control"
    assert get_purposes(traced) == ["agent"] * 4
    assert [span.name for span in traced.spans if span.error is not None] == []


def test_parallel_supervisor_handoffs_name_their_targets(traced):
    instrument()
    workers = [build_prebuilt_agent("Done.", name=name) for name in ("North Desk", "South Desk")]
    model = build_sequential_model([call("transfer_to_north_desk"), call("transfer_to_south_desk")], "Done.")
    create_supervisor(workers, model=model).compile().invoke({"messages": "Hello"})
    targets = {span.attributes["gen_ai.transfer.target.name"] for span in traced.spans if span.event == "handoff"}
    assert targets == {"North Desk", "South Desk"}
    assert get_end_reasons(traced.named("invoke_agent supervisor"))[0] == ("invoke_agent supervisor", "handoff")


@pytest.mark.parametrize("builder", ["prebuilt", "create_agent with middleware"])
@parametrize_modes("invoke", "ainvoke")
def test_swarm_agent_hands_off_to_peer(traced, run, builder):
    def build_member(name, tools, *script):
        if builder == "prebuilt":
            return build_prebuilt_agent(*script, tools=tools, name=name)
        return create_agent(build_sequential_model(*script), tools, name=name, middleware=[LaneTraceMiddleware()])

    if builder == "prebuilt":
        instrument()
    first = build_member("triage", [create_handoff_tool(agent_name="helper")], call("transfer_to_helper"))
    second = build_member("helper", [weather], ASK_WEATHER, "Sunny.")
    run(create_swarm([first, second], default_active_agent="triage").compile(name="swarm"))
    assert get_end_reasons(traced.roots) == [("invoke_workflow swarm", "answered")]
    expected = [("invoke_agent triage", "handoff"), ("invoke_agent helper", "answered")]
    assert get_end_reasons(traced.roots[0].children) == expected
    handoff = get_single(traced.named("execute_tool transfer_to_helper"))
    assert (handoff.event, handoff.attributes["gen_ai.transfer.target.name"]) == ("handoff", "helper")
    assert get_purposes(traced) == ["agent"] * 3


@pytest.mark.parametrize("kind", EXECUTORS)
def test_executor_has_agent_span(traced, run_executor, kind):
    instrument()
    build_executor, action, answer = EXECUTORS[kind]
    run_executor(build_executor(action, answer))
    assert_answered_after_tool_call(traced)


@pytest.mark.parametrize("kind", EXECUTORS)
def test_executor_at_max_iterations_ends_with_limit(traced, run_executor, kind):
    instrument()
    build_executor, action, _ = EXECUTORS[kind]
    run_executor(build_executor(action, max_iterations=2))
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "limit")]
    assert [span.attributes.get("lanetrace.repeat") for span in traced.named("execute_tool weather")] == [None, 2]


def test_handled_parsing_error_is_recorded(traced, run_executor):
    instrument()
    run_executor(build_text_executor("Unparsable", TEXT_ANSWER, handle_parsing_errors=True))
    root = get_single(traced.roots)
    assert get_end_reasons([root]) == [("invoke_agent helper", "answered")]
    assert root.error is None
    assert len([span for span in root.children if span.error is not None]) == 1


def test_unhandled_parsing_error_ends_executor_with_raised(traced):
    instrument()
    with pytest.raises(ValueError, match="output parsing error"):
        build_text_executor("Unparsable").invoke({"input": "Hello"})
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "raised")]


def test_executor_records_unknown_tool_under_requested_name(traced):
    instrument()
    build_tool_calling_executor(call("invented"), "Sorry.").invoke({"input": "Hello"})
    assert get_child_names(get_single(traced.roots)) == ["chat scripted", "execute_tool invented", "chat scripted"]
    assert traced.roots[0].children[1].attributes["error.type"] == "unknown_tool"


def test_tool_exception_ends_executor_with_raised(traced):
    instrument()
    with pytest.raises(RuntimeError, match="no luck"):
        build_tool_calling_executor(call("broken")).invoke({"input": "Hello"})
    assert get_end_reasons(traced.roots) == [("invoke_agent helper", "raised")]
    assert get_single(traced.named("execute_tool broken")).error == "no luck"


@pytest.mark.parametrize("kind", ["prebuilt", *EXECUTORS])
@parametrize_modes("invoke", "ainvoke")
def test_agent_inside_tool_is_a_sub_agent(traced, run, kind):
    @tool
    def ask():
        """Run the sub-agent."""
        if kind == "prebuilt":
            return build_prebuilt_agent(ASK_WEATHER, "Sunny.").invoke({"messages": "Hello"})["messages"][-1].text
        build_executor, action, answer = EXECUTORS[kind]
        return build_executor(action, answer).invoke({"input": "Hello"})["output"]

    run(build_agent(call("ask"), "Done.", tools=[ask]))
    handoff = get_single(traced.named("execute_tool ask"))
    assert get_end_reasons(handoff.children) == [("invoke_agent helper", "answered")]
    assert (handoff.event, handoff.attributes["gen_ai.transfer.target.name"]) == ("handoff", "helper")
    assert get_child_names(handoff.children[0]) == TOOL_TURN
    assert get_purposes(traced) == ["agent"] * 4


def test_prebuilt_agent_is_a_sub_agent_of_deep_agent(traced):
    helper = {"name": "helper", "description": "Help.", "runnable": build_prebuilt_agent(ASK_WEATHER, "Sunny.")}
    build_deep_agent(build_task_call("helper"), "Done.", subagents=[helper]).invoke({"messages": "Hello"})
    sub_agent = get_single(get_single(traced.named("execute_tool task")).children)
    assert get_end_reasons([sub_agent]) == [("invoke_agent helper", "answered")]
    assert get_child_names(sub_agent) == TOOL_TURN
    assert get_purposes(traced) == ["agent"] * 4
