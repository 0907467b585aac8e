"""A service's on-call questions, answered from its exported OTLP alone."""

import json

import pytest

from support import providers
from support.agents import get_single, run_python

SERVICE = """
import sys

import httpx
from support.agents import ASK_WEATHER, build_task_call, build_sub_agent, weather
from deepagents import create_deep_agent
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langchain.agents.middleware import LLMToolSelectorMiddleware, ModelFallbackMiddleware, TodoListMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call


@tool
async def book(hotel: str) -> str:
    "Book a hotel."
    async with httpx.AsyncClient() as client:
        return str((await client.post(sys.argv[1] + "/messages", json={})).status_code)


def build_todos_call(*statuses):
    return call("write_todos", todos=[{"content": "Step", "status": status} for status in statuses])


bookings = [call("book", hotel=hotel) for hotel in "AB"]
script = [
    build_todos_call("in_progress", "pending"),
    build_task_call("scout"),
    bookings,
    build_todos_call("completed", "completed"),
    "Booked.",
]
selector = ScriptedModel(call("ToolSelectionResponse", tools=["book"]), model="gpt-4o-mini")
agent = create_deep_agent(
    ScriptedModel(TimeoutError(), *script[1:], model="gpt-4o"),
    [book, weather],
    name="concierge",
    subagents=[{**build_sub_agent("scout"), "model": ScriptedModel(ASK_WEATHER, "Sunny.", model="gpt-4.1")}],
    interrupt_on={"book": True},
    checkpointer=InMemorySaver(),
    middleware=[
        TodoListMiddleware(),
        LLMToolSelectorMiddleware(model=selector, always_include=["task", "write_todos"]),
        LaneTraceMiddleware(metadata_keys=["tenant"]),
        ModelFallbackMiddleware(ScriptedModel(*script, model="backup")),
    ],
)
app = FastAPI()


@app.post("/{action}")
async def act(action: str):
    resume_command = Command(resume={"decisions": [{"type": "approve"}, {"type": "reject"}]})
    config = {"configurable": {"thread_id": "trip-1"}, "metadata": {"tenant": "acme"}}
    await agent.ainvoke({"messages": "Book a trip"} if action == "ask" else resume_command, config)


provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
FastAPIInstrumentor.instrument_app(app, exclude_spans=["receive", "send"])
HTTPXClientInstrumentor().instrument()
with TestClient(app) as client:
    client.post("/ask").raise_for_status()
    client.post("/decide").raise_for_status()
"""


@pytest.mark.extended
@pytest.mark.parametrize("capture_mode", ["SPAN_ONLY", "NO_CONTENT"])
def test_exported_spans_answer_on_call_questions(http_receiver, capture_mode):
    with providers.ProviderServer() as hotel_server:
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": http_receiver.url,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT": capture_mode,
        }
        run_python(SERVICE, hotel_server.url, env=environment)
    requests = http_receiver.roots
    assert [request.name for request in requests] == ["POST /{action}"] * 2
    paused, resumed = (
        get_single([span for span, _ in request.walk() if "lanetrace.run.name" in span.attributes])
        for request in requests
    )

    def find_spans(root, key, value):
        return [span for span, _ in root.walk() if span.attributes.get(key) == value]

    def sum_costs(spans):
        return pytest.approx(sum(span.attributes.get("lanetrace.cost_usd", 0) for span in spans))

    # What did the request cost, and which sub-agent spent it?
    chats = find_spans(paused, "lanetrace.event", "llm_call")
    assert 0 < paused.attributes["lanetrace.total.cost_usd"] == sum_costs(chats)
    assert paused.attributes["lanetrace.total.calls_without_cost"] == 2  # the call that failed, and the unlisted backup
    handoff = get_single(find_spans(paused, "gen_ai.transfer.target.name", "scout"))
    assert (
        0
        < handoff.attributes["lanetrace.total.cost_usd"]
        == sum_costs(find_spans(paused, "gen_ai.agent.name", "scout"))
    )

    # Which tools did the selector keep, what did it cost, and was the fallback used?
    selection, failed, fallback = chats[:3]
    assert (selection.attributes["lanetrace.purpose"], selection.attributes["lanetrace.cost_usd"] > 0) == (
        "tool_selection",
        True,
    )
    assert sorted(fallback.attributes["lanetrace.offered_tools"]) == ["book", "task", "write_todos"]
    assert [(span.name, span.attributes["lanetrace.attempt"]) for span in (failed, fallback)] == [
        ("chat gpt-4o", 1),
        ("chat backup", 2),
    ]

    # What happened between the pause and the resume?
    assert paused.attributes["lanetrace.pause.tools"] == ["book", "book"]
    assert resumed.links == [paused.span_id]
    assert resumed.attributes["lanetrace.resume.waited_ms"] > 0
    assert resumed.attributes["lanetrace.resume.pause_id"] == paused.attributes["lanetrace.pause.id"]
    assert get_single(find_spans(resumed, "lanetrace.approval.decision", "reject")).children == []
    assert get_single(get_single(find_spans(resumed, "lanetrace.approval.decision", "approve")).children).name == "POST"

    # How did the to-do list change?
    writes = [get_single(find_spans(run_span, "gen_ai.tool.name", "write_todos")) for run_span in (paused, resumed)]
    assert [span.attributes["lanetrace.todos.completed"] for span in (*writes, paused, resumed)] == [0, 2, 0, 2]

    library_attributes = [span.attributes for span in http_receiver.spans if "lanetrace.event" in span.attributes]
    assert {
        (attributes["lanetrace.metadata.tenant"], attributes["gen_ai.conversation.id"])
        for attributes in library_attributes
    } == {("acme", "trip-1")}
    assert ("Book a trip" in json.dumps(library_attributes)) == (capture_mode == "SPAN_ONLY")
