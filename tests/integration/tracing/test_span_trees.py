"""Sub-agents, workflows, concurrent runs and the caller's own spans."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import langsmith
import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from opentelemetry import trace

from lanetrace_otel import LaneTraceMiddleware, instrument, uninstrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    build_agent,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    dedent_lines,
    get_single,
    run_python,
    weather,
)

DELEGATION_TREE = """
    invoke_agent lead
      chat scripted
      execute_tool task → {0}
        invoke_agent {0}
          chat scripted
          execute_tool weather
          chat scripted
      chat scripted
"""


def build_untraced_agent(*script, **kwargs):
    return create_agent(ScriptedModel(*(script or (ASK_WEATHER, "Sunny."))), [weather], **kwargs)


def build_graph(**nodes):
    graph = StateGraph(MessagesState)
    for name, node in nodes.items():
        graph.add_node(name, node)
    return graph.add_edge(START, next(iter(nodes)))


@pytest.mark.parametrize(
    "kind",
    [
        "declared",
        "general-purpose",
        "forked",
        "precompiled",
        "with middleware",
        "instrumented",
    ],
)
def test_each_sub_agent_type_has_same_tree(traced, run, kind):
    name = "general-purpose" if kind == "general-purpose" else "scout"
    declared = build_sub_agent("scout", ASK_WEATHER, "Sunny.")
    spec = {
        "forked": {**declared, "mode": "fork"},
        "precompiled": {"name": "scout", "description": "Scouts.", "runnable": build_untraced_agent()},
        "with middleware": {**declared, "middleware": [LaneTraceMiddleware()]},
    }.get(kind, declared)
    if kind == "instrumented":
        instrument()

    def get_first_response(messages):
        return ASK_WEATHER if messages[-1].text == "Look it up" else build_task_call(name)

    run(build_deep_agent(get_first_response, "Done.", subagents=[spec]))
    assert traced.tree() == dedent_lines(DELEGATION_TREE.format(name))
    assert get_single(traced.named("execute_tool weather")).attributes["gen_ai.agent.name"] == name


@pytest.mark.extended
def test_nested_graph_and_function_sub_agents_have_spans(traced, run):
    def answer(state):
        return {"messages": [ScriptedModel("Found.").invoke("Look")]}

    inner = create_deep_agent(
        ScriptedModel(build_task_call("function"), build_task_call("graph"), "Done."),
        subagents=[
            {"name": "function", "description": "-", "runnable": RunnableLambda(answer)},
            {"name": "graph", "description": "-", "runnable": build_graph(answer=answer).compile()},
        ],
    )
    run(
        build_deep_agent(
            build_task_call("middle"), "Done.", subagents=[{"name": "middle", "description": "-", "runnable": inner}]
        )
    )
    assert traced.tree() == dedent_lines("""
        invoke_agent lead
          chat scripted
          execute_tool task → middle
            invoke_agent middle
              chat scripted
              execute_tool task → function
                invoke_agent function
                  chat scripted
              chat scripted
              execute_tool task → graph
                invoke_agent graph
                  step answer
                    chat scripted
              chat scripted
          chat scripted
    """)


@pytest.mark.parametrize(("name", "expected_name"), [("expert", "expert"), (None, "Sub-agent")])
def test_tool_that_invokes_agent_is_handoff(traced, run, name, expected_name):
    expert = build_untraced_agent(name=name)
    ask = tool("ask", description="Ask.")(lambda: expert.invoke({"messages": "Hi"})["messages"][-1].text)
    run(build_agent(call("ask"), "Done.", tools=[ask], name="lead"))
    assert traced.tree() == dedent_lines(DELEGATION_TREE.format(expected_name)).replace("task", "ask")
    assert get_single(traced.named("execute_tool ask")).attributes["lanetrace.event"] == "handoff"


def test_swarm_has_one_trace(traced, run):
    @tool
    def escalate(runtime: ToolRuntime) -> Command:
        """Pass the user on."""
        tool_message = ToolMessage("Passed on", tool_call_id=runtime.tool_call_id)
        return Command(
            goto="bob", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], tool_message]}
        )

    swarm = build_graph(
        alice=build_agent(call("escalate"), tools=[escalate], name="alice"), bob=build_agent("Hi", name="bob")
    )
    run(swarm.compile(name="swarm"))
    assert traced.tree() == dedent_lines("""
        invoke_workflow swarm
          invoke_agent alice [handoff]
            chat scripted
            execute_tool escalate → bob [handoff]
          invoke_agent bob
            chat scripted
    """)
    assert get_single(traced.named("execute_tool escalate")).attributes["gen_ai.transfer.mode"] == "pass_control"
    assert all(span.error is None for span in traced.spans)
    assert traced.roots[0].attributes["lanetrace.total.output_tokens"] == 21


def test_parallel_traced_agents_share_one_workflow_span(traced, run):
    workflow = build_graph(a=build_agent("A", name="a"), b=build_agent("B", name="b"), c=build_untraced_agent())
    run(workflow.add_edge(START, "b").add_edge(START, "c").compile())
    assert sorted(span.name for span in get_single(traced.roots).children) == ["invoke_agent a", "invoke_agent b"]
    assert len(traced.spans) == 5


@pytest.mark.extended
def test_first_middleware_can_be_created_inside_running_graph():
    process = run_python("""
        from support.agents import build_agent
        from langgraph.graph import START, MessagesState, StateGraph
        from lanetrace_otel.testing import capture

        graph = StateGraph(MessagesState).add_node("n", lambda state: build_agent().invoke(state)).add_edge(START, "n")
        with capture() as traced:
            graph.compile().invoke({"messages": "Hi"})
        print(len(traced.spans))
    """)
    assert process.stdout == "4\n"


@pytest.mark.extended
def test_concurrent_runs_of_one_agent_are_isolated(traced):
    model = ScriptedModel(lambda messages: call("weather", city=messages[0].text), "Done.", delay=0.01)
    shared_agent = build_agent(model=model, options={"metadata_keys": ["user"]})
    requests = [({"messages": f"u{index}"}, {"metadata": {"user": f"u{index}", "other": index}}) for index in range(50)]

    async def run_tasks():
        await asyncio.gather(*(shared_agent.ainvoke(*request) for request in requests[20:40]))

    with ThreadPoolExecutor(20) as pool:
        futures = [pool.submit(shared_agent.invoke, *request) for request in requests[:20]]
        asyncio.run(run_tasks())
        shared_agent.batch(*map(list, zip(*requests[40:], strict=True)))
    assert all(future.result() for future in futures)

    assert len({root.trace_id for root in traced.roots}) == len(traced.roots) == 50
    for root in traced.roots:
        user = root.attributes["lanetrace.metadata.user"]
        assert [span.attributes["lanetrace.metadata.user"] for span in root.children] == [user] * 3
        assert root.children[1].attributes["gen_ai.tool.call.result"] == f"Sunny in {user}"
        assert "lanetrace.metadata.other" not in root.attributes


def test_untraced_agent_has_no_spans(traced, run):
    traced_agent = build_agent(checkpointer=InMemorySaver())

    def read_traced_agent_state(messages):
        traced_agent.get_state({"configurable": {"thread_id": "t"}})
        return ASK_WEATHER

    run(build_untraced_agent(read_traced_agent_state, "Sunny."))
    RunnableLambda(read_traced_agent_state).invoke([])
    traced_agent.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "other"}})
    assert [span.attributes.get("gen_ai.conversation.id") for span in traced.spans] == ["other"] * 4


def test_application_spans_nest_as_parents_and_children(traced, run):
    tracer = traced.tracer_provider.get_tracer("app")

    def build_http_response(response):
        def client(messages):
            tracer.start_span("POST /chat").end()
            return response

        return client

    @tool
    async def lookup() -> str:
        """Look up."""
        await ScriptedModel("Hi", model="inner").ainvoke("Hi")
        tracer.start_span("SELECT").end()  # after the model call, whose end LangChain reports from another context
        with tracer.start_as_current_span("rank"):
            await ScriptedModel("Hi", model="ranker").ainvoke("Hi")
        trace.get_current_span().set_attribute("app.rows", 3)
        return "ok"

    lookup.func = lambda: asyncio.run(lookup.coroutine())
    helper = build_sub_agent("helper", build_http_response(call("lookup")), "Found.", tools=[lookup])
    with tracer.start_as_current_span("GET /ask") as request:
        run(build_deep_agent(build_http_response(build_task_call("helper")), "Done.", subagents=[helper]))
        assert trace.get_current_span() is request
    assert traced.tree() == dedent_lines("""
        GET /ask
          invoke_agent lead
            chat scripted
              POST /chat
            execute_tool task → helper
              invoke_agent helper
                chat scripted
                  POST /chat
                execute_tool lookup
                  chat inner
                  SELECT
                  rank
                    chat ranker
                chat scripted
            chat scripted
    """)
    assert get_single(traced.named("execute_tool lookup")).attributes["app.rows"] == 3


@pytest.mark.extended
def test_langsmith_tracing_does_not_change_tree(traced, run, http_receiver):
    http_receiver.error_status = 202
    client = langsmith.Client(http_receiver.url, api_key="none", auto_batch_tracing=True, info={})
    with langsmith.tracing_context(enabled=True, client=client):
        run(
            build_deep_agent(
                build_task_call("scout"), "Done.", subagents=[build_sub_agent("scout", ASK_WEATHER, "Sunny.")]
            )
        )
    client.flush()
    assert http_receiver.attempts > 0
    assert traced.tree() == dedent_lines(DELEGATION_TREE.format("scout"))


@pytest.mark.parametrize("tools", [[], [weather]], ids=["no tools", "tools"])
def test_middleware_does_not_change_agent_behavior(traced, tools):
    def observe_agent(*middleware):
        responses = [AIMessage("", id="1", tool_calls=[{**ASK_WEATHER, "id": "c"}])] * len(tools) + [
            AIMessage("Hi", id="2")
        ]
        saver = InMemorySaver()
        thread = {"configurable": {"thread_id": "t"}}
        agent = create_agent(ScriptedModel(*responses), tools, middleware=middleware, checkpointer=saver)
        question = {"messages": [{"role": "user", "content": "Hi", "id": "0"}]}
        chunks = list(agent.stream(question, thread, stream_mode=["values", "updates", "tasks"]))
        return (
            agent.get_graph().draw_mermaid(),
            agent.get_input_jsonschema(),
            agent.get_output_jsonschema(),
            [(mode, sorted(chunk), sorted(map(str, chunk.get("result", ())))) for mode, chunk in chunks],
            {key: [message.text for message in value] for key, value in agent.get_state(thread).values.items()},
            [sorted(saved.checkpoint["channel_versions"]) for saved in saver.list(thread)],
        )

    assert observe_agent(LaneTraceMiddleware()) == observe_agent()
    assert len(traced.roots) == 1


def test_middleware_with_same_class_name_does_not_conflict(traced):
    same_name_class = type("LaneTraceMiddleware", LaneTraceMiddleware.__bases__, {})
    build_agent(before=[same_name_class()]).invoke({"messages": "Hi"})
    assert len(traced.spans) == 4


def test_instrument_traces_all_graphs_until_uninstrument(traced, run):
    def route(state):
        return {"messages": [ScriptedModel("Go", model="router").invoke("Where?"), ("user", "Weather?")]}

    graph = (
        build_graph(route=route, worker=build_untraced_agent(name="worker"))
        .add_edge("route", "worker")
        .compile(name="flow")
    )
    instrument(run_name="everything")
    run(graph)
    uninstrument()
    run(graph)
    assert traced.tree() == dedent_lines("""
        invoke_workflow flow
          step route
            chat router
          invoke_agent worker
            chat scripted
            execute_tool weather
            chat scripted
    """)
    assert traced.roots[0].attributes["lanetrace.run.name"] == "everything"


@pytest.mark.extended
def test_opentelemetry_instrument_needs_no_code_change(receiver):
    run_python(
        """
        from langchain.agents import create_agent
        from langchain_core.language_models import FakeListChatModel

        create_agent(FakeListChatModel(responses=["Hi"]), name="untouched").invoke({"messages": "Hi"})
        """,
        launcher=[str(Path(sys.executable).with_name("opentelemetry-instrument"))],
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_EXPORTER_OTLP_PROTOCOL": receiver.protocol}
        | {"OTEL_LOGS_EXPORTER": "none", "OTEL_SERVICE_NAME": "app"},
    )
    assert [span.name for span, _ in get_single(receiver.roots).walk()] == ["invoke_agent untouched", "chat LLM"]
    assert receiver.spans[0].resource["service.name"] == "app"
    assert "gen_ai.invoke_agent.duration" in str(receiver.metrics)
