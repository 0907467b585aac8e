"""The tool selector, summarization and the to-do list, before and after LaneTraceMiddleware in the list."""

import pytest
from langchain.agents.middleware import LLMToolSelectorMiddleware, SummarizationMiddleware, TodoListMiddleware
from langchain_core.messages import AIMessage, HumanMessage

from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, build_agent, get_message_text, get_single, parse_attribute

pytestmark = [
    pytest.mark.parametrize("position", ["before", "after"]),
    pytest.mark.parametrize("capture_content", [True, False]),
]


def assert_totals_include_every_call(traced):
    input_tokens = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in traced.spans)
    assert traced.roots[0].attributes["lanetrace.total.input_tokens"] == input_tokens


def test_tool_selector_call_has_purpose(traced, run, position, capture_content):
    selector_model = ScriptedModel(call("ToolSelectionResponse", tools=["weather", "broken"]), model="selector")
    run(
        build_agent(
            options={"capture_content": capture_content},
            **{position: [LLMToolSelectorMiddleware(model=selector_model, max_tools=1)]},
        )
    )
    chats = [span.attributes for span in traced.spans if span.name.startswith("chat")]
    assert [chat["lanetrace.purpose"] for chat in chats] == [
        "tool_selection",
        "agent",
    ] * 2
    assert chats[1]["lanetrace.offered_tools"] == ["weather"]
    assert_totals_include_every_call(traced)


def test_summarization_call_has_purpose(traced, run, position, capture_content):
    summarizer = SummarizationMiddleware(
        ScriptedModel("Summary", model="summarizer"), trigger=("messages", 4), keep=("messages", 1)
    )
    history = [HumanMessage("A"), AIMessage("B"), HumanMessage("C"), AIMessage("D"), HumanMessage("Now?")]
    run(build_agent("Done.", options={"capture_content": capture_content}, **{position: [summarizer]}), history)
    assert get_single(traced.named("chat summarizer")).attributes["lanetrace.purpose"] == "summarization"
    assert_totals_include_every_call(traced)
    if capture_content:
        assert len(parse_attribute(traced.roots[0], "gen_ai.input.messages")) == 1
        assert get_message_text(traced.roots[0], "gen_ai.input.messages") == "Now?"


def test_todo_counts_are_recorded(traced, run, position, capture_content):
    def build_todos_call(*statuses):
        return call("write_todos", todos=[{"content": "Step", "status": status} for status in statuses])

    def get_todo_counts(span):
        return [span.attributes[f"lanetrace.todos.{status}"] for status in ("pending", "in_progress", "completed")]

    script = (
        build_todos_call("in_progress", "pending", "pending"),
        ASK_WEATHER,
        build_todos_call("completed", "completed", "pending"),
        "Done.",
    )
    run(build_agent(*script, options={"capture_content": capture_content}, **{position: [TodoListMiddleware()]}))
    first, second = traced.named("execute_tool write_todos")
    assert [get_todo_counts(first), get_todo_counts(second), get_todo_counts(traced.roots[0])] == [
        [2, 1, 0],
        [1, 0, 2],
        [1, 0, 2],
    ]
    assert ("Step" in first.attributes.get("lanetrace.todos.items", "")) == capture_content
