"""The attributes of each span type."""

import pytest
from langchain.agents.middleware import PIIMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    AroundTools,
    build_agent,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    dedent_lines,
    get_message_text,
    get_single,
    parse_attribute,
    weather,
)


def test_run_with_one_tool_call_has_expected_attributes(traced, run):
    options = {"run_name": "forecast", "project": "demo"}
    run(build_agent(system_prompt="Be brief.", options=options), "Weather?", {"configurable": {"thread_id": 7}})

    assert traced.tree() == dedent_lines("""
        invoke_agent Orchestrator
          chat scripted
          execute_tool weather
          chat scripted
    """)
    root, first_chat, tool_span, last_chat = traced.spans
    assert root.attributes.items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("lanetrace.event", "run"),
        ("lanetrace.outcome", "final_answer"),
        ("lanetrace.run.name", "forecast"),
        ("lanetrace.run.status", "completed"),
        ("lanetrace.total.input_tokens", 99 + 103),
        ("lanetrace.total.output_tokens", 20 + 2),
    }
    assert not [key for key in root.attributes if key.startswith("gen_ai.usage")]
    assert (get_message_text(root, "gen_ai.input.messages"), get_message_text(root, "gen_ai.output.messages")) == (
        "Weather?",
        "Sunny.",
    )
    call_id = tool_span.attributes["gen_ai.tool.call.id"]
    request = {"type": "tool_call", "id": call_id, "name": "weather", "arguments": {"city": "Oslo"}}
    assert parse_attribute(first_chat, "gen_ai.output.messages") == [
        {"role": "assistant", "parts": [request], "finish_reason": "tool_call"}
    ]
    assert parse_attribute(last_chat, "gen_ai.system_instructions") == [{"type": "text", "content": "Be brief."}]
    assert parse_attribute(last_chat, "gen_ai.input.messages") == [
        {"role": "user", "parts": [{"type": "text", "content": "Weather?"}]},
        {"role": "assistant", "parts": [request]},
        {
            "role": "tool",
            "name": "weather",
            "parts": [{"type": "tool_call_response", "id": call_id, "response": "Sunny in Oslo"}],
        },
    ]
    assert last_chat.attributes["lanetrace.event"] == "llm_call"
    assert last_chat.attributes["gen_ai.usage.input_tokens"] == 103
    assert tool_span.attributes.items() >= {
        ("lanetrace.event", "tool_call"),
        ("lanetrace.outcome", "tool_result"),
        ("lanetrace.label", 'weather({"city":"Oslo"})'),
        ("gen_ai.tool.call.arguments", '{"city":"Oslo"}'),
        ("gen_ai.tool.call.result", "Sunny in Oslo"),
    }
    for span in traced.spans:
        assert span.attributes["gen_ai.agent.name"] == "Orchestrator"
        assert span.attributes["gen_ai.conversation.id"] == "7"
        assert span.attributes["lanetrace.project"] == "demo"
        assert span.attributes["lanetrace.duration_ms"] == pytest.approx((span.end - span.start) / 1e6, abs=0.001)
        assert root.start <= span.start <= span.end <= root.end


@pytest.mark.parametrize(("name", "option", "expected_name"), [("own", None, "own"), ("own", "chosen", "chosen")])
def test_orchestrator_option_overrides_agent_name(traced, name, option, expected_name):
    build_agent(name=name, options={"orchestrator": option}).invoke({"messages": "Hi"})
    assert traced.spans[0].name == f"invoke_agent {expected_name}"
    assert traced.spans[0].attributes["lanetrace.run.name"] == "deepagents run"


def test_unnamed_model_span_is_named_llm(traced):
    build_agent(model=ScriptedModel("Hi", model="")).invoke({"messages": "Hi"})
    assert "gen_ai.request.model" not in get_single(traced.named("chat LLM")).attributes


@pytest.mark.extended
def test_handoff_has_target_and_sub_agent_totals(traced, run):
    run(
        build_deep_agent(build_task_call("scout"), "Done.", subagents=[build_sub_agent("scout", ASK_WEATHER, "Sunny.")])
    )
    handoff = get_single(traced.named("execute_tool task"))
    assert handoff.attributes.items() >= {
        ("lanetrace.event", "handoff"),
        ("gen_ai.agent.name", "lead"),
        ("gen_ai.transfer.target.name", "scout"),
        ("gen_ai.transfer.mode", "return_to_caller"),
        ("gen_ai.tool.call.result", "Sunny."),
    }
    for root in (traced.roots[0], handoff, get_single(handoff.children)):
        input_tokens = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span, _ in root.walk())
        assert root.attributes["lanetrace.total.input_tokens"] == input_tokens > 0


@pytest.mark.parametrize(
    ("name", "arguments", "target"),
    [
        ("handoff_work", {"to": "billing", "name": "ignored"}, "billing"),
        ("Delegate", {"agent": "legal"}, "legal"),
        ("delegate_it", {}, "Sub-agent"),
        ("transfer_to_sales", {}, "sales"),
        ("start_async_task", {"subagent_type": "remote"}, "remote"),
        ("task", {"title": "not a handoff"}, None),
        ("create_task", {"subagent_type": "x"}, None),
    ],
)
def test_handoff_is_detected_by_tool_name(traced, name, arguments, target):
    named_tool = tool(name, description="Hand off.", args_schema={"type": "object", "properties": {}})(lambda **_: "ok")
    build_agent(call(name, **arguments), "Done.", tools=[named_tool]).invoke({"messages": "Hi"})
    span = get_single(traced.named(f"execute_tool {name}"))
    assert span.attributes.get("gen_ai.transfer.target.name") == target
    assert span.attributes["lanetrace.event"] == ("handoff" if target else "tool_call")


def test_root_messages_are_from_current_turn(traced):
    chat = build_agent(lambda messages: f"Answer {len(messages)}", checkpointer=InMemorySaver())
    for question in ("First", "Second"):
        chat.invoke({"messages": question}, {"configurable": {"thread_id": "t"}})
    assert len(parse_attribute(traced.roots[1], "gen_ai.input.messages")) == 1
    assert get_message_text(traced.roots[1], "gen_ai.input.messages") == "Second"
    assert get_message_text(traced.roots[1], "gen_ai.output.messages") == "Answer 3"


def test_structured_response_is_root_output(traced, run):
    class Forecast(BaseModel):
        sky: str

    run(build_agent(call("Forecast", sky="blue"), response_format=ToolStrategy(Forecast)))
    assert get_message_text(traced.roots[0], "gen_ai.output.messages") == '{"sky":"blue"}'
    assert len(traced.spans) == 2


def test_return_direct_result_is_root_output(traced):
    direct_tool = tool("direct", description="Answer.", return_direct=True)(lambda: "42")
    build_agent(call("direct"), tools=[direct_tool]).invoke({"messages": "Hi"})
    assert get_message_text(traced.roots[0], "gen_ai.output.messages") == "42"


def test_redacting_middleware_is_not_bypassed(traced, run):
    hide_result = AroundTools(after=lambda result: result.model_copy(update={"content": "hidden"}))
    run(build_agent(before=[hide_result], after=[PIIMiddleware("email")]), "I am ada@example.com")
    assert get_message_text(traced.roots[0], "gen_ai.input.messages") == "I am [REDACTED_EMAIL]"
    assert get_single(traced.named("execute_tool weather")).attributes["gen_ai.tool.call.result"] == "hidden"


@pytest.mark.parametrize(
    ("response", "error_type"),
    [
        (call("invented"), "unknown_tool"),
        (call("weather", town="Oslo"), "pydantic_core._pydantic_core.ValidationError"),
        (call("refuse"), "tool_error"),
    ],
)
def test_tool_failure_without_exception_marks_only_tool_span(traced, run, response, error_type):
    refuse = tool("refuse", description="Refuse.")(lambda: ToolMessage("No.", tool_call_id="x", status="error"))
    run(build_agent(response, "Sorry.", tools=[weather, refuse]))
    error_span = get_single([span for span in traced.spans if span.error is not None])
    assert (error_span.name, error_span.attributes["error.type"]) == (f"execute_tool {response['name']}", error_type)
    assert error_span.attributes["lanetrace.outcome"] == "error"
    assert "gen_ai.tool.call.result" not in error_span.attributes
    assert traced.roots[0].attributes["lanetrace.run.status"] == "completed"


def test_invalid_json_arguments_produce_error_tool_span(traced):
    response = AIMessage("", invalid_tool_calls=[{"name": "weather", "args": '{"city": ', "id": "1", "error": None}])
    build_agent(response).invoke({"messages": "Hi"})
    assert get_single(traced.named("execute_tool weather")).attributes["error.type"] == "invalid_arguments"


@pytest.mark.parametrize("position", ["before", "after"])
def test_middleware_result_replaces_tool_call(traced, run, position):
    cache = AroundTools(before=lambda request: ToolMessage("Cached", tool_call_id=request.tool_call["id"]))
    run(build_agent(**{position: [cache]}))
    assert get_single(traced.named("execute_tool weather")).attributes["gen_ai.tool.call.result"] == "Cached"


def test_calls_inside_tool_are_its_children(traced, run):
    class StaticRetriever(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("Fjords", id="d1", metadata={"score": 0.5})]

    @tool
    def research() -> str:
        """Research."""
        StaticRetriever().invoke("Norway")
        FakeListLLM(responses=["Text"]).invoke("Complete")
        ScriptedModel("Summary").invoke("Sum up")
        return weather.invoke({"city": "Bergen"})

    run(build_agent(call("research"), "Done.", tools=[research]))
    retrieval, completion, chat, inner = get_single(traced.named("execute_tool research")).children
    assert retrieval.attributes.items() >= {
        ("gen_ai.operation.name", "retrieval"),
        ("gen_ai.retrieval.query.text", "Norway"),
        ("gen_ai.retrieval.documents", '[{"id":"d1","score":0.5,"content":"Fjords"}]'),
        ("lanetrace.retrieval.count", 1),
    }
    assert completion.name == "text_completion LLM"
    assert chat.attributes["lanetrace.purpose"] == "tool"
    assert inner.attributes["gen_ai.tool.call.result"] == "Sunny in Bergen"
