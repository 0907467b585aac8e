"""The counts and runs of a `WatchedRun`, and `watch()` in streaming responses."""

import contextvars

import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lanetrace_otel import WatchedRun, watch
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, build_agent, get_single, weather
from support.middleware import build_agent_tool, parametrize_modes

QUESTION = {"messages": "Hello"}


def get_counts(watched):
    return {"model": watched.model_call_count, "tool": watched.tool_call_count, "error": watched.error_count}


@parametrize_modes("invoke", "ainvoke")
def test_counts_include_sub_agents(traced, run):
    helper = create_agent(ScriptedModel([ASK_WEATHER, call("invented")], "Sunny."), [weather])
    with watch() as watched:
        run(build_agent(call("ask"), "Done.", tools=[build_agent_tool(helper)]))
    assert get_counts(watched) == {"model": 4, "tool": 3, "error": 1}
    assert get_single(watched.runs).trace_id == get_single(traced.roots).trace_id


def test_counts_are_readable_during_run(traced):
    counts = []
    snapshot = tool("snapshot", description="Read the count.")(lambda: counts.append(watched.model_call_count))
    with watch() as watched:
        build_agent(call("snapshot"), call("snapshot"), "Done.", tools=[snapshot]).invoke(QUESTION)
    assert counts == [1, 2]


def test_block_without_traced_run_has_no_counts_and_no_runs():
    with watch() as watched:
        create_agent(ScriptedModel("Hi")).invoke(QUESTION)
    assert get_counts(watched) == {"model": None, "tool": None, "error": None}
    assert list(watched.runs) == []


def test_runs_hold_pause_and_resume_oldest_first(traced):
    agent = build_agent(after=[HumanInTheLoopMiddleware({"weather": True})], checkpointer=InMemorySaver())
    with watch() as watched:
        agent.invoke(QUESTION, {"thread_id": "t"})
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), {"thread_id": "t"})
    paused, resumed = watched.runs
    assert isinstance(paused, WatchedRun)
    assert [paused.end_reason, resumed.end_reason] == ["paused", "answered"]
    assert [paused.trace_id, resumed.trace_id] == [root.trace_id for root in traced.roots]
    expected_tokens = [span.attributes["gen_ai.usage.input_tokens"] for span in traced.named("chat scripted")]
    assert [paused.input_tokens, resumed.input_tokens] == expected_tokens
    assert watched.trace_id == resumed.trace_id
    assert get_counts(watched) == {"model": 1, "tool": 1, "error": 0}


def test_run_after_block_is_not_watched(traced):
    with watch() as watched:
        build_agent("Hi").invoke(QUESTION)
    build_agent("Hi").invoke(QUESTION)
    assert watched.trace_id == traced.roots[0].trace_id
    assert len(watched.runs) == 1


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_generator_of_http_response_gets_trace_id_after_first_yield(traced, mode):
    agent = build_agent()

    def generate_lines():
        with watch() as watched:
            yield "started\n"
            for _ in agent.stream(QUESTION):
                yield f"{watched.trace_id}\n"

    async def generate_async_lines():
        with watch() as watched:
            yield "started\n"
            async for _ in agent.astream(QUESTION):
                yield f"{watched.trace_id}\n"

    app = FastAPI()
    app.get("/")(lambda: StreamingResponse(generate_lines() if mode == "sync" else generate_async_lines()))
    with TestClient(app) as client:
        _, *trace_ids = client.get("/").text.split()
    assert set(trace_ids) == {get_single(traced.roots).trace_id}


def test_interleaved_generators_each_watch_their_own_run(traced):
    def generate_trace_id(name):
        with watch() as watched:
            yield None
            build_agent("Hi", name=name).invoke(QUESTION)
            yield None
        yield watched.trace_id

    # Starlette runs each step of a sync generator in a new copy of the request's context.
    generators = {name: generate_trace_id(name) for name in ("first", "second")}
    for _ in range(3):
        trace_ids = {name: contextvars.copy_context().run(next, generator) for name, generator in generators.items()}
    assert trace_ids == {root.attributes["gen_ai.agent.name"]: root.trace_id for root in traced.roots}


def test_block_in_suspended_generator_sees_runs_of_an_inner_block(traced):
    def open_block():  # as a pytest fixture does
        with watch() as watched:
            yield watched

    generator = open_block()
    outer = next(generator)
    with watch() as inner:
        build_agent("Hi").invoke(QUESTION)
    generator.close()
    assert outer.trace_id == inner.trace_id == get_single(traced.roots).trace_id
