"""The agents of the workloads.

Each `build_*_run` function takes `build_middleware`, which returns the tracer's middleware list, and returns a function
that makes one run.
"""

import asyncio
import itertools
import runpy
import uuid
from pathlib import Path

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from texts import PROSE, generate_excerpts

# Loaded by path, because the peers' environments do not have this library.
_scripted_model = runpy.run_path(str(Path(__file__).parents[1] / "src/lanetrace_otel/testing/_scripted_model.py"))
ScriptedModel = _scripted_model["ScriptedModel"]
call = _scripted_model["call"]

_EVENT_LOOP = asyncio.new_event_loop()
# Only the system prompt is the same in every run.
_QUESTIONS = generate_excerpts(PROSE, 80)
_QUERIES = generate_excerpts(PROSE, 24)
_ANSWERS = generate_excerpts(PROSE, 300)


def _build_input():
    return {"messages": next(_QUESTIONS)}


def _build_search_turn(call_count=1):
    return lambda messages: [call("look_up", query=next(_QUERIES), page=1) for _ in range(call_count)]


def _build_model(*script):
    return ScriptedModel(*script, lambda messages: next(_ANSWERS), model="gpt-4o", provider="openai")


def _build_search_tool(text=PROSE, result_length=200, name="look_up"):
    results = generate_excerpts(text, result_length)

    @tool(name)
    def search(query: str, page: int) -> str:
        """Search the manual."""
        return next(results)

    return search


def _build_agent(middleware, script, tools):
    return create_agent(_build_model(*script), tools, system_prompt=PROSE[-400:], middleware=middleware)


def _build_invocation(runnable, build_input=_build_input):
    return lambda: runnable.invoke(build_input())


def build_turns_run(build_middleware, turn_count, result_length, text=PROSE, other_middleware=()):
    script = [_build_search_turn()] * turn_count
    middleware = [*build_middleware(), *other_middleware]
    return _build_invocation(_build_agent(middleware, script, [_build_search_tool(text, result_length)]))


def build_deep_agent_run(build_middleware):
    names = ("reader", "checker")
    script = [_build_search_turn()] * 3
    subagents = [
        {"name": name, "description": name, "system_prompt": PROSE[:400], "model": _build_model(*script)}
        for name in names
    ]
    model = _build_model(*(call("task", subagent_type=name, description=PROSE[:200]) for name in names))
    tools = [_build_search_tool(result_length=2000)]
    return _build_invocation(create_deep_agent(model, tools, subagents=subagents, middleware=build_middleware()))


def build_history_run(build_middleware, message_count, result_length):
    texts = generate_excerpts(PROSE, 600)
    message_classes = (AIMessage, HumanMessage) * (message_count // 2)
    histories = itertools.cycle(
        [[message_class(next(texts), id=str(uuid.uuid4())) for message_class in message_classes] for _ in range(20)]
    )
    tools = [_build_search_tool(result_length=result_length)]
    agent = _build_agent(build_middleware(), [_build_search_turn()] * 3, tools)
    return _build_invocation(agent, lambda: {"messages": next(histories)})


def build_token_stream_run(build_middleware):
    words = PROSE.split()
    responses = itertools.cycle([" ".join(words[start : start + 300]) for start in range(0, 30_000, 100)])
    model = ScriptedModel(lambda messages: next(responses), model="gpt-4o", provider="openai")
    agent = create_agent(model, middleware=build_middleware())

    async def read_stream():
        async for _ in agent.astream(_build_input(), stream_mode="messages"):
            pass

    return lambda: _EVENT_LOOP.run_until_complete(read_stream())


def build_async_run(build_middleware):
    agent = _build_agent(build_middleware(), [_build_search_turn()], [_build_search_tool()])
    return lambda: _EVENT_LOOP.run_until_complete(agent.ainvoke(_build_input()))


def build_streamed_run(build_middleware):
    agent = _build_agent(build_middleware(), [_build_search_turn()], [_build_search_tool()])
    return lambda: list(agent.stream(_build_input(), stream_mode=["messages", "updates"]))


def build_per_request_run(build_middleware):
    tools = [_build_search_tool()]
    return lambda: _build_agent(build_middleware(), [_build_search_turn()], tools).invoke(_build_input())


def build_parallel_tools_run(build_middleware):
    return _build_invocation(_build_agent(build_middleware(), [_build_search_turn(10)], [_build_search_tool()]))


def build_many_tools_run(build_middleware):
    tools = [_build_search_tool(), *(_build_search_tool(name=f"tool_{index}") for index in range(59))]
    return _build_invocation(_build_agent(build_middleware(), [_build_search_turn()], tools))


def build_graph_run(build_middleware):
    model = _build_model()
    nodes = {
        "load": lambda state: None,
        "draft": lambda state: {"messages": [model.invoke(state["messages"])]},
        "review": lambda state: {"messages": [model.invoke(state["messages"])]},
        "store": lambda state: None,
    }
    graph = StateGraph(MessagesState).add_sequence(list(nodes.items())).add_edge(START, "load")
    return _build_invocation(graph.compile())


def build_chain_run(build_middleware):
    prompt = ChatPromptTemplate([("system", "Answer from the manual."), ("user", "{messages}")])
    return _build_invocation(prompt | _build_model() | StrOutputParser())


def build_repeated_pattern_run(build_middleware, pattern, result_length):
    text = pattern * (result_length // len(pattern))
    prefixes = itertools.count()  # Makes each result distinct.
    repeat_pattern = tool("repeat_pattern", description="Return the text.")(lambda: f"{next(prefixes)} {text}")
    return _build_invocation(_build_agent(build_middleware(), [call("repeat_pattern")], [repeat_pattern]))


async def run_concurrently(build_middleware, run_count):
    """Makes `run_count` runs that are all inside their tool call at the same time."""
    barrier = asyncio.Barrier(run_count)

    @tool
    async def wait_for_others() -> str:
        """Wait for the other runs."""
        await barrier.wait()
        return PROSE[:2000]

    agent = _build_agent(build_middleware(), [call("wait_for_others")], [wait_for_others])
    await asyncio.gather(*(agent.ainvoke(_build_input()) for _ in range(run_count)))
