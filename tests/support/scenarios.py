"""Real runs that together produce every span, attribute and metric of docs/spans.md."""

import asyncio
import contextlib
import time

from deepagents.backends import LocalShellBackend
from langchain.agents.middleware import HumanInTheLoopMiddleware, TodoListMiddleware, after_model, before_model
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from lanetrace_otel import instrument, score, uninstrument, watch
from lanetrace_otel.testing import call
from support.agents import (
    ASK_WEATHER,
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    weather,
)
from support.providers import ProviderServer, ResponseSpec
from support.receivers import HttpReceiver, wait_until

QUESTION = {"messages": "Hello"}
THREAD = {"configurable": {"thread_id": "t"}}


def run_scenarios(traced, directory, **extra_options):
    options = {"project": "docs", "prices": {"scripted": {"input": 1, "output": 2}}, **extra_options}
    for scenario in (
        run_scored_conversation,
        run_real_client,
        run_failures,
        run_approval,
        run_remote_node,
        run_direct_calls,
        run_slow_hook,
        run_blocked_response,
    ):
        scenario(options)
    run_builtin_tools(options, directory)
    run_blocked_tool(options, traced)
    asyncio.run(run_mcp_tool(options))


def run_scored_conversation(options):
    history = [(role, f"Turn {turn} " * 70) for turn in range(5) for role in ("ai", "user")]
    todos_call = call("write_todos", todos=[{"content": "Look", "status": "pending"}])
    agent = build_agent(
        *(todos_call, ASK_WEATHER, ASK_WEATHER, "Sunny."),
        after=[TodoListMiddleware()],
        options={**options, "metadata_keys": ["user_id"]},
    )
    with watch() as run:
        config = {**THREAD, "tags": ["canary"], "metadata": {"user_id": "u-1"}}
        list(agent.stream({"messages": history}, config, stream_mode="messages"))
    score(run.traceparent, "helpful", 0, comment="Wrong city", **options)
    score(run.traceparent, "tone", "friendly", **options)


def run_real_client(options):
    by_modality = {"text_tokens": 10, "image_tokens": 10, "audio_tokens": 10}
    usage = {
        "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 100, **by_modality},
        "completion_tokens_details": {"reasoning_tokens": 10, **by_modality},
    }
    sampling = {"temperature": 0.5, "max_tokens": 99, "top_p": 0.9, "seed": 1, "n": 2, "stop": ["END"]}
    sampling |= {"frequency_penalty": 0.1, "presence_penalty": 0.1, "reasoning_effort": "low"}
    sampling |= {"extra_body": {"top_k": 5, "response_format": {"type": "json_object"}}}
    sampling |= {"service_tier": "flex"}
    stored_state = {"prompt": {"id": "pmpt_1", "version": "2"}, "previous_response_id": "resp_0"}
    gateway_guardrail = {"guardrailConfig": {"guardrailIdentifier": "g1", "guardrailVersion": "1"}}
    for spec, settings in (
        (ResponseSpec(), {"use_responses_api": True, "model_kwargs": stored_state}),
        (ResponseSpec(), {"extra_body": gateway_guardrail}),
        (ResponseSpec(usage=usage), sampling),
        (ResponseSpec(), {"streaming": True, "stream_usage": True}),
        (
            ResponseSpec(blocks=[{"type": "compaction", "id": "c", "encrypted_content": "x"}]),
            {"use_responses_api": True},
        ),
    ):
        with ProviderServer(spec) as server:
            model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="test", **settings)
            build_agent(model=model, options=options).invoke(QUESTION)


def run_failures(options):
    for response in (call("broken"), RuntimeError("down"), AIMessage("No usage")):
        with contextlib.suppress(RuntimeError):
            build_agent(response, options=options).invoke(QUESTION)


def run_approval(options):
    agent = build_agent(
        after=[HumanInTheLoopMiddleware({"weather": True})], checkpointer=InMemorySaver(), options=options
    )
    agent.invoke(QUESTION, THREAD)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)


def run_remote_node(options):
    with HttpReceiver() as server, instrument_temporarily(options), contextlib.suppress(Exception):
        server.error_status = 403
        graph = StateGraph(MessagesState).add_node("poet", RemoteGraph("poet", url=server.url))
        graph.add_edge(START, "poet").compile().invoke(QUESTION, THREAD)


def run_direct_calls(options):
    class StaticRetriever(BaseRetriever):
        k: int = 1

        def _get_relevant_documents(self, query):
            return [Document("A page")]

    @tool
    def look_up():
        """Search, then summarize."""
        return FakeListLLM(responses=["A summary"]).invoke(
            str(StaticRetriever().invoke("rain")), {"run_name": "summarize"}
        )

    with instrument_temporarily(options):
        look_up.invoke({})


def run_slow_hook(options):
    build_agent("Hi", tools=[weather], after=[before_model(lambda *_: time.sleep(0.11))], options=options).invoke(
        QUESTION
    )


def run_blocked_response(options):
    remove_response = after_model(lambda state, runtime: {"messages": [RemoveMessage(state["messages"][-1].id)]})
    build_agent("Hi", tools=[], after=[remove_response], options=options).invoke(QUESTION)


def run_builtin_tools(options, directory):
    calls = [build_task_call("poet"), call("execute", command="exit 3"), call("fetch")]
    build_deep_agent(
        *(calls, "Done."),
        tools=[build_constant_tool("word " * 30_000)],
        subagents=[build_sub_agent("poet", "Rain.")],
        backend=LocalShellBackend(directory, virtual_mode=True),
        options=options,
    ).invoke(QUESTION)


def run_blocked_tool(options, traced):
    @tool
    def wait():
        """Wait until the run has reported this call."""
        wait_until(
            lambda: "execute_tool wait" in [span.attributes.get("lanetrace.progress.call") for span in traced.spans]
        )

    build_agent(call("wait"), "Done.", tools=[wait], options={**options, "progress": 0.05}).invoke(QUESTION)


async def run_mcp_tool(options):
    from fastmcp import FastMCP
    from langchain.mcp import MCPAdapter

    server = FastMCP("weather-server", version="1.0")
    server.tool(weather.func)
    async with MCPAdapter(server) as adapter:
        await build_agent(tools=await adapter.list_tools(), options=options).ainvoke(QUESTION)


@contextlib.contextmanager
def instrument_temporarily(options):
    instrument(**options)
    try:
        yield
    finally:
        uninstrument()
