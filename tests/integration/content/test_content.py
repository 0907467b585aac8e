"""Limits, non-JSON values, media and the content switch, through real agents."""

import base64
import collections
import dataclasses
import datetime
import json
import logging

import pytest
from langchain.agents.middleware import TodoListMiddleware, ToolRetryMiddleware, after_model
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import NonRecordingSpan, SpanContext, get_current_span, use_span
from pydantic import BaseModel, Field, SecretStr

from lanetrace_otel import LaneTraceMiddleware, Limits, flush, instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    broken,
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_message_text,
    get_single,
    parse_attribute,
    weather,
)

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40).decode()
KEY = "sk-" + "A1b2C3d4" * 6
accept_any = tool("accept_any", description="Take accept_any.", args_schema={"type": "object", "properties": {}})(
    lambda **_: "ok"
)


def run_with_long_texts(**options):
    text = "héllo " * 2000
    echo = tool("echo", description="Echo.")(lambda text: text)
    agent = build_agent(call("echo", text=text), text, tools=[echo], system_prompt=text, options=options)
    agent.invoke({"messages": text})


def test_default_limits_match_documentation(traced):
    run_with_long_texts()
    root, _, tool_span, answer = traced.spans
    user, assistant, result = (message["parts"][0] for message in parse_attribute(answer, "gen_ai.input.messages"))
    values_by_limit = {
        80: [tool_span.attributes["lanetrace.label"].removeprefix("echo(").removesuffix(")")],
        500: [
            tool_span.attributes["gen_ai.tool.call.result"],
            get_message_text(root, "gen_ai.output.messages"),
            user["content"],
            result["response"],
        ],
        240: [get_message_text(answer, "gen_ai.output.messages")],
        320: [parse_attribute(answer, "gen_ai.system_instructions")[0]["content"]],
    }
    for limit, values in values_by_limit.items():
        assert [(len(value), value[-1]) for value in values] == [(limit, "…")] * len(values)
    arguments = tool_span.attributes["gen_ai.tool.call.arguments"]
    assert 1980 < len(arguments) <= 2000
    assert arguments.startswith('{"text":"héllo')
    assert json.loads(arguments)["text"].endswith("…")
    assert 480 < len(json.dumps(assistant["arguments"], ensure_ascii=False)) <= 500


def test_lifted_limit_is_bounded_by_attribute_bytes(traced):
    run_with_long_texts(limits=Limits(result=None, answer=None, attribute_bytes=13000))
    run_with_long_texts(limits=Limits(result=None, attribute_bytes=None))
    bounded, whole = (span.attributes["gen_ai.tool.call.result"] for span in traced.named("execute_tool echo"))
    assert 12900 < len(bounded.encode()) <= 13000
    assert get_message_text(traced.roots[0], "gen_ai.output.messages").endswith("…")
    assert len(whole) == 12000


def test_sdk_length_limit_never_breaks_json(traced, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", " 300 ")
    run_with_long_texts()
    for span in traced.spans:
        for key, value in span.attributes.items():
            assert len(str(value).encode()) <= 300
            if key.endswith(("messages", "arguments", "instructions")) and key.startswith("gen_ai"):
                assert json.loads(value)


def test_long_first_argument_does_not_displace_later_arguments(traced):
    build_agent(call("accept_any", body="x " * 9000, path="/a.md"), "Ok.", tools=[accept_any]).invoke(
        {"messages": "Hi"}
    )
    assert parse_attribute(traced.spans[2], "gen_ai.tool.call.arguments")["path"] == "/a.md"


def test_reading_is_bounded_for_large_result_and_long_history(traced):
    read = []
    options = {"redact": lambda text: read.append(len(text)) or text}
    history = [kind(f"{n} " + "word " * 200) for n in range(500) for kind in (AIMessage, HumanMessage)]
    build_agent(call("fetch"), "Ok.", tools=[build_constant_tool("word " * 10**7)], options=options).invoke(
        {"messages": history}
    )
    last = traced.spans[-1]
    kept = parse_attribute(last, "gen_ai.input.messages")
    assert len(last.attributes["gen_ai.input.messages"].encode()) <= 2048
    assert last.attributes["lanetrace.omitted_messages"] == 1002 - len(kept)
    assert kept[-3]["parts"][0]["content"].startswith("499 word")
    assert sum(read) < 60_000


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": PNG, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "file", "file": {"file_data": f"data:image/png;base64,{PNG}"}},
        {"type": "text", "text": f"![](data:image/png;base64,{PNG})"},
        {"type": "text", "text": json.dumps({"picture": PNG})},
    ],
)
def test_image_is_recorded_as_type_and_size(traced, block):
    blocks = [{"type": "text", "text": "Before"}, block, {"type": "text", "text": "After"}]
    agent = build_agent(call("fetch"), AIMessage(blocks), tools=[build_constant_tool(blocks)])
    agent.invoke({"messages": [HumanMessage(blocks)]})
    root, _, tool_span, answer = (span.attributes for span in traced.spans)
    for recorded in (
        root["gen_ai.input.messages"],
        tool_span["gen_ai.tool.call.result"],
        answer["gen_ai.output.messages"],
    ):
        assert all(part in recorded for part in ("Before", "image/png", "10248", "After"))
    assert PNG[20:40] not in str([span.attributes for span in traced.spans])


def test_text_after_inline_image_is_kept(traced):
    build_agent(call("fetch"), "Ok.", tools=[build_constant_tool(f"See data:image/png;base64,{PNG} here.")]).invoke(
        {"messages": "Hi"}
    )
    assert traced.spans[2].attributes["gen_ai.tool.call.result"] == "See [image/png, 10248 bytes] here."


def test_lone_surrogate_is_replaced_in_every_attribute(receiver):
    surrogate = "a\ud83d"
    calls = [call("fetch"), call("broken", reason=surrogate), call(surrogate)]
    options = {**receiver.options, "run_name": surrogate, "metadata_keys": ["user"]}
    retry = ToolRetryMiddleware(max_retries=0)
    agent = build_agent(
        calls, surrogate, tools=[build_constant_tool(surrogate), broken], after=[retry], options=options
    )
    agent.invoke({"messages": surrogate}, {"metadata": {"user": surrogate}})
    assert flush()
    spans = {span.name: span for span in receiver.spans}
    assert len(receiver.spans) == 6
    assert spans["execute_tool fetch"].attributes["gen_ai.tool.call.result"] == "a\ufffd"
    assert spans["execute_tool broken"].error == "a\ufffd"
    assert spans["execute_tool a\ufffd"].attributes["lanetrace.metadata.user"] == "a\ufffd"


class Account(BaseModel):
    name: str
    pin: str = Field(repr=False)
    held: SecretStr


@dataclasses.dataclass
class Point:
    x: int


class RaisingRepr:
    def __repr__(self):
        raise RuntimeError


def test_non_json_values_get_placeholders(traced):
    cycle, deep, generator = [], [], (n for n in range(3))
    cycle.append(cycle)
    for _ in range(10_000):
        deep = [deep]
    values = {
        "cycle": (cycle, ["<cycle>"]),
        "bytes": (b"abc", "<3 bytes>"),
        "date": (datetime.date(2027, 1, 2), "2027-01-02"),
        "nan": (float("nan"), "nan"),
        "big": (2**70, 2**70),
        "huge": (10**5000, "<int of 16610 bits>"),
        "generator": (generator, "<generator>"),
        "hostile": (RaisingRepr(), "<RaisingRepr>"),
        "model": (Account(name="a", pin="1", held="2"), {"name": "a", "held": "<SecretStr>"}),
        "others": ({1: collections.deque([Point(1)])}, {"1": [{"x": 1}]}),
    }
    # A call to an unknown tool, since LangChain itself takes the repr of a real tool's arguments.
    arguments = {name: value for name, (value, _) in values.items()}
    build_agent(call("unknown", **arguments, deep=deep), "Ok.").invoke({"messages": "Hi"})
    recorded = parse_attribute(traced.spans[2], "gen_ai.tool.call.arguments")
    assert json.dumps(recorded.pop("deep"), ensure_ascii=False).strip("[]") == '"…"'
    assert recorded == {name: placeholder for name, (_, placeholder) in values.items()}
    assert list(generator) == [0, 1, 2]


def test_secrets_are_masked_on_every_path(http_receiver):
    calls = [
        call("accept_any", password="hunter2", max_tokens=5),
        call("fetch"),
        call("broken", reason="401 for Authorization: Bearer abc.def-123"),
        call("weather", city={"password": "hunter2"}),
    ]
    tools = [accept_any, build_constant_tool("x" * 485 + KEY), broken, weather]
    retry = ToolRetryMiddleware(max_retries=0)
    build_agent(calls, "Ok.", tools=tools, after=[retry], options=http_receiver.options).invoke(
        {"messages": f"Use {KEY}"}
    )
    assert flush()
    sent = b"".join(request.SerializeToString() for request in http_receiver.requests)
    assert not [secret for secret in (b"hunter2", b"sk-A1", b"abc.def") if secret in sent]
    assert b'{"password":"[masked]","max_tokens":5}' in sent


def test_redact_runs_after_masking_and_its_exception_withholds_content(traced, caplog):
    def redact(text):
        if "Sunny in" in text:
            raise ValueError(text)
        return text.replace("[masked]", "[seen]").replace("Oslo", "[city]")

    build_agent(options={"redact": redact}).invoke({"messages": f"Oslo {KEY}"})
    assert get_message_text(traced.spans[0], "gen_ai.input.messages") == "[city] [seen]"
    assert traced.spans[2].attributes["gen_ai.tool.call.result"] == "[withheld]"
    assert "Oslo" not in str([span.attributes for span in traced.spans]) + caplog.text
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        (None, None),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", " no_content\r"),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "EVENT_ONLY"),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "False"),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "maybe"),
    ],
)
def test_no_content_is_exported_when_capture_is_off(http_receiver, monkeypatch, variable, value):
    options = {**http_receiver.options, "capture_content": None if variable else False}
    if variable:
        monkeypatch.setenv(variable, value)
    ask = tool("ask", description="MARKER")(lambda: interrupt("MARKER"))
    handoff = tool("handoff", description="-")(lambda to: "MARKER")
    todos = call("write_todos", todos=[{"content": "MARKER", "status": "pending"}])
    calls = [call("weather", city="MARKER"), call("weather", x="MARKER"), call("handoff", to="MARKER"), todos]
    agent_options = {
        "tools": [weather, broken, ask, handoff],
        "system_prompt": "MARKER",
        "after": [TodoListMiddleware()],
    }
    build_agent(calls, "MARKER", options=options, **agent_options).invoke({"messages": "MARKER"})
    paused = build_agent(call("ask"), options=options, checkpointer=InMemorySaver(), **agent_options)
    paused.invoke({"messages": "MARKER"}, {"configurable": {"thread_id": "t"}})
    with pytest.raises(RuntimeError):
        build_agent(call("broken", reason="MARKER"), options=options, **agent_options).invoke({"messages": "MARKER"})
    assert flush()
    assert len(http_receiver.spans) == 13
    assert b"MARKER" not in b"".join(request.SerializeToString() for request in http_receiver.requests)


def test_capture_variable_accepts_quotes(traced, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", '"True"\r')
    build_agent().invoke({"messages": "Hi"})
    assert "Oslo" in str([span.attributes for span in traced.spans])


def test_capture_variable_set_after_agent_construction_applies(traced, monkeypatch):
    agent = build_agent()
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "NO_CONTENT")
    agent.invoke({"messages": "Hi"})
    assert len(traced.spans) == 4
    assert "Oslo" not in str([span.attributes for span in traced.spans])


@pytest.mark.parametrize("disabled_in", ["parent", "sub-agent", "instrument"])
def test_stricter_capture_setting_applies(traced, disabled_in):
    if disabled_in == "instrument":
        instrument(capture_content=False)
    middleware = LaneTraceMiddleware(capture_content=disabled_in != "sub-agent")
    scout = build_sub_agent("scout", ASK_WEATHER, "Fine.", middleware=[middleware])
    lead = build_deep_agent(
        build_task_call("scout"), "Ok.", subagents=[scout], options={"capture_content": disabled_in != "parent"}
    )
    lead.invoke({"messages": "Hi"})
    assert len(traced.spans) == 8
    assert "Oslo" not in str([span.attributes for span in traced.spans])


@pytest.mark.parametrize("cause", ["sampler", "parent"])
def test_no_content_is_built_for_an_unsampled_run(run, cause):
    read, sampled = [], []
    probe = tool("probe", description="-")(lambda: sampled.append(get_current_span().get_span_context()))
    provider = TracerProvider(ALWAYS_OFF if cause == "sampler" else None)
    parent = NonRecordingSpan(SpanContext(1, 1, is_remote=True)) if cause == "parent" else get_current_span()
    with use_span(parent):
        run(
            build_agent(
                call("probe"), "Ok.", tools=[probe], options={"tracer_provider": provider, "redact": read.append}
            )
        )
    assert read == []
    assert get_single(sampled).is_valid
    assert not sampled[0].trace_flags.sampled


@pytest.mark.parametrize("edit", ["argument", "calls", "text", "block"])
def test_mutated_message_is_recorded_as_sent_to_model(traced, edit):
    @after_model
    def revise(state, runtime):
        reply = state["messages"][-1]
        if edit == "argument" and reply.tool_calls:
            reply.tool_calls[0]["args"]["city"] = "Bergen"
        elif edit == "calls":
            reply.tool_calls = reply.tool_calls[1:]
        elif edit == "text" and reply.tool_calls:
            reply.content.append("Now.")
        elif edit == "block" and reply.tool_calls:
            reply.content[0]["text"] = "Checking."

    calls = [{"name": "weather", "args": {"city": city}, "id": city} for city in ("Oslo", "Rome")]
    request = AIMessage([{"type": "text", "text": "Asking."}], tool_calls=calls)
    build_agent(request, "Sunny.", after=[revise]).invoke({"messages": "Hi"})
    parts = parse_attribute(traced.named("chat scripted")[1], "gen_ai.input.messages")[1]["parts"]
    expected = {
        "argument": ["Asking.", "Bergen", "Rome"],
        "calls": ["Asking.", "Rome"],
        "text": ["Asking.", "Now.", "Oslo", "Rome"],
        "block": ["Checking.", "Oslo", "Rome"],
    }
    assert [part.get("content") or part["arguments"]["city"] for part in parts] == expected[edit]


@pytest.mark.parametrize(
    ("options", "recorded"),
    [({}, ["Ada:"]), ({"redact": lambda text: text.replace("Ada", "*")}, ["*:"]), ({"capture_content": False}, None)],
)
def test_stop_sequences_are_content(traced, options, recorded):
    ask = build_constant_tool(None, "ask")
    ask.func = lambda: ScriptedModel("Hi", model="inner").invoke("Hi", stop=["Ada:"]).text
    build_agent(call("ask"), "Done.", tools=[ask], options=options).invoke({"messages": "Hi"})
    assert get_single(traced.named("chat inner")).attributes.get("gen_ai.request.stop_sequences") == recorded


def test_dict_result_is_valid_json_on_tool_span_and_in_history(traced, run):
    result = {"summary": "word " * 114, "order": 1042, "status": "refunded"}
    run(build_agent(call("fetch"), "Ok.", tools=[build_constant_tool(result)]))
    tool_span = get_single(traced.named("execute_tool fetch"))
    response = parse_attribute(traced.named("chat scripted")[1], "gen_ai.input.messages")[-1]["parts"][0]["response"]
    assert response == tool_span.attributes["gen_ai.tool.call.result"]
    assert len(response) <= 500
    assert json.loads(response) | {"summary": result["summary"]} == result
    assert tool_span.attributes["lanetrace.result.original_chars"] == len(json.dumps(result))
