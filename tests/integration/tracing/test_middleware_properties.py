"""Pass-through middleware changes no span, except that a message which its hook never saw is omitted and marked."""

import asyncio
import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from lanetrace_otel.testing import ScriptedModel, call, capture
from support.agents import ASK_WEATHER, broken, build_agent, build_constant_tool, weather
from support.middleware import HOOKS, OMITTED, OUTPUT, RESULT, build_agent_tool, build_failing_tool, build_middleware

VOLATILE_ATTRIBUTES = {"lanetrace.duration_ms", "lanetrace.run.id", "lanetrace.pause.id", "gen_ai.response.id"}
TURNS = {
    "tool": call("fetch"),
    "parallel tools": [call("fetch"), call("ask")],
    "handled exception": call("lookup"),
    "unknown tool": call("invented"),
    "sub-agent": call("ask"),
}
FINAL_RESPONSES = {
    "answer": "Done.",
    "empty answer": "",
    "model exception": lambda messages: ConnectionError("Model down"),
    "tool exception": call("broken"),
    "interrupt": call("pause"),
    "direct return": call("finish"),
    "call limit": call("ask"),
    "breakpoint": call("ask"),
}
ENDINGS_AFTER_ALL_HOOKS = {"answer", "empty answer"}


def trace_run(turns, ending, hooks, is_outermost, is_async):
    helper = create_agent(ScriptedModel(ASK_WEATHER, "Sunny.", model="helper"), [weather], name="helper")
    tools = [
        broken,
        build_constant_tool("Fetched"),
        build_failing_tool("No such row"),
        build_agent_tool(helper),
        tool("pause", description="Pause.")(lambda: interrupt("Continue?")),
        tool("finish", description="Finish.", return_direct=True)(lambda: "Finished"),
    ]
    built_in = [ToolRetryMiddleware(max_retries=0, tools=["lookup"])]
    if ending == "call limit":
        built_in.append(ModelCallLimitMiddleware(run_limit=len(turns) + 1))
    custom = [build_middleware(hook) for hook in hooks]
    agent = build_agent(
        *[TURNS[turn] for turn in turns],
        FINAL_RESPONSES[ending],
        tools=tools,
        before=custom if is_outermost else [],
        after=built_in if is_outermost else built_in + custom,
        checkpointer=InMemorySaver(),
        interrupt_after=["tools"] if ending == "breakpoint" else None,
    )
    arguments = ({"messages": "Hello"}, {"thread_id": "t"})
    with capture() as traced, contextlib.suppress(ConnectionError, RuntimeError):
        asyncio.run(agent.ainvoke(*arguments)) if is_async else agent.invoke(*arguments)
    (root,) = traced.roots
    return dict(index_spans(root))


def index_spans(span, path=()):
    """Yield each span's comparable fields, keyed by a path that does not depend on the order of parallel calls."""
    fields = {key: value for key, value in span.attributes.items() if key not in VOLATILE_ATTRIBUTES}
    fields["status"] = span.error
    fields["exceptions"] = [(event.get("exception.type"), event.get("exception.message")) for event in span.events]
    path = (*path, span.name)
    yield path, {key: re.sub(r"call_[0-9a-f]{12}", "call_id", str(value)) for key, value in fields.items()}
    for index, child in enumerate(sorted(span.children, key=lambda child: child.name)):
        yield from index_spans(child, (*path, index))


def get_omittable_attribute(path):
    """Return the attribute that records a message of the outer agent on the span at `path`, if any."""
    if "invoke_agent helper" not in path:
        return RESULT if path[-1].startswith("execute_tool") else OUTPUT
    records_answer = path[-1] == "invoke_agent helper" or path[-2:] == (1, "chat helper")
    return OUTPUT if records_answer else None


@pytest.mark.extended
@settings(max_examples=40)
@given(
    turns=st.lists(st.sampled_from(list(TURNS)), max_size=3),
    ending=st.sampled_from(list(FINAL_RESPONSES)),
    hooks=st.lists(st.sampled_from(HOOKS), min_size=1, max_size=3, unique=True),
    is_outermost=st.booleans(),
    is_async=st.booleans(),
)
def test_pass_through_middleware_changes_only_unchecked_messages(turns, ending, hooks, is_outermost, is_async):
    if ending == "breakpoint":
        turns = []  # The breakpoint stops the run after its first tool call.
    expected_spans = trace_run(turns, ending, [], is_outermost, is_async)
    actual_spans = trace_run(turns, ending, hooks, is_outermost, is_async)
    assert actual_spans.keys() == expected_spans.keys()
    all_hooks_ran = ending in ENDINGS_AFTER_ALL_HOOKS or set(hooks) <= {"before_agent", "wrap_tool_call"}
    unchecked_count = 0
    for path, actual in actual_spans.items():
        expected = expected_spans[path]
        if OMITTED in actual and not all_hooks_ran:
            del expected[get_omittable_attribute(path)]
            expected[OMITTED] = "unchecked"
            unchecked_count += 1
        assert actual == expected, path
    assert unchecked_count <= 3  # Only the last message can be unchecked, and at most three spans record it.
