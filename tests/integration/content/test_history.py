"""Which messages a model call records, and how large that makes a trace, on real OTLP."""

import json

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from lanetrace_otel import Limits, flush, instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import build_agent, get_single, parse_attribute
from support.receivers import GrpcReceiver

NEWEST, EARLIER, OMITTED = "gen_ai.input.messages", "lanetrace.earlier_messages", "lanetrace.omitted_messages"
TEMPO_ATTRIBUTE_BYTES = 2048


@tool
def read_page(page: int) -> str:
    """Read a page."""
    return f"page {page} " + "text " * 400


def build_history(length, word="word "):
    return [(HumanMessage if n % 2 else AIMessage)(f"{n} " + word * 600) for n in range(length)]


def get_model_calls(spans):
    return [span for span in spans if span.name == "chat scripted"]


def get_earlier_messages(span):
    return [json.loads(message) for message in span.attributes.get(EARLIER, ())]


def get_text_prefixes(messages):
    """The first two words of each text or result."""
    parts = (message["parts"][0] for message in messages)
    return [" ".join(text.split()[:2]) for part in parts if (text := part.get("content") or part.get("response"))]


@pytest.mark.parametrize("word", ["word ", "слово ", "列車", "🚆", "\x01", '"'])
@pytest.mark.parametrize("parallel", [1, 30])
def test_messages_are_valid_json_after_tempo_truncation(http_receiver, word, parallel):
    calls = [call("read_page", page=page, note=word * 600) for page in range(parallel)]
    agent = build_agent(calls, word * 600, tools=[read_page], system_prompt=word * 600, options=http_receiver.options)
    agent.invoke({"messages": build_history(40, word)})
    assert flush()
    (root,), (first, second) = http_receiver.roots, get_model_calls(http_receiver.spans)
    for span in (root, first, second):
        for key in (NEWEST, "gen_ai.output.messages", *["gen_ai.system_instructions"] * (span is not root)):
            assert json.loads(span.attributes[key].encode()[:TEMPO_ATTRIBUTE_BYTES])
    for span in (root, first):
        assert parse_attribute(span, NEWEST)[-1]["parts"][0]["content"].startswith(f"39 {word * 30}")
    assert get_text_prefixes(parse_attribute(second, NEWEST))[-1] == f"page {parallel - 1}"


def test_newest_part_of_initial_history_is_recorded_once(traced, run):
    run(build_agent(call("read_page", page=1), "Ok.", tools=[read_page]), build_history(40))
    first, second = get_model_calls(traced.spans)
    assert get_text_prefixes(get_earlier_messages(first) + parse_attribute(first, NEWEST)) == [
        f"{n} word" for n in range(30, 40)
    ]
    assert first.attributes[OMITTED] == 37
    assert EARLIER not in second.attributes


def test_parallel_results_that_overflow_are_in_earlier_messages(http_receiver):
    turns = [[call("read_page", page=page) for page in range(start, start + 20)] for start in (0, 20)]
    build_agent(*turns, "Ok.", tools=[read_page], options=http_receiver.options).invoke({"messages": "Read all"})
    assert flush()
    for span, start in zip(get_model_calls(http_receiver.spans)[1:], (0, 20), strict=True):
        assert get_earlier_messages(span)[0]["role"] == "assistant"
        assert get_text_prefixes(get_earlier_messages(span) + parse_attribute(span, NEWEST)) == [
            f"page {n}" for n in range(start, start + 20)
        ]


def test_summary_is_recorded_but_message_copies_are_not(traced):
    @wrap_model_call
    def rewrite(request, handler):
        messages = [message.model_copy(deep=True) for message in request.messages]
        if len(messages) > 16:
            messages[:3] = [HumanMessage("The summary")]
        return handler(request.override(messages=messages))

    steps = [call("read_page", page=page) for page in range(10)]
    build_agent(*steps, "Ok.", tools=[read_page], after=[rewrite]).invoke({"messages": "Read on"})
    calls = enumerate(get_model_calls(traced.spans))
    assert {n: get_text_prefixes(get_earlier_messages(span)) for n, span in calls if get_earlier_messages(span)} == {
        8: ["The summary"]
    }


def test_history_bytes_can_be_raised(traced):
    build_agent("Ok.", options={"limits": Limits(history_bytes=16384)}).invoke(
        {"messages": [SystemMessage("-"), *build_history(40)]}
    )
    assert 15_800 < len(get_model_calls(traced.spans)[0].attributes[NEWEST]) <= 16384


@pytest.mark.extended
@pytest.mark.parametrize("word", ["word ", "列車"])
def test_chat_service_batch_fits_grpc_message_with_sdk_processor(word):
    with GrpcReceiver() as receiver:
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(receiver.url), schedule_delay_millis=600_000))
        service = build_agent(word * 600, system_prompt=word * 600, options={"tracer_provider": provider})
        history = build_history(40, word)
        for _ in range(256):
            service.invoke({"messages": history})
        provider.shutdown()
    assert (len(receiver.requests), len(receiver.spans)) == (1, 512)
    assert receiver.requests[0].ByteSize() < 4 * 2**20


@pytest.mark.extended
def test_thousand_steps_fit_tempo_trace_limit(http_receiver):
    steps = [call("read_page", page=page) for page in range(1000)]
    agent = build_agent(*steps, "Ok.", tools=[read_page], system_prompt="Read. " * 100, options=http_receiver.options)
    agent.invoke({"messages": "Read on"}, {"recursion_limit": 10_000})
    assert flush()
    assert sum(request.ByteSize() for request in http_receiver.requests) < 5_000_000
    recorded = {
        text
        for span in get_model_calls(http_receiver.spans)
        for text in get_text_prefixes(parse_attribute(span, NEWEST))
    }
    assert recorded == {"Read on", *(f"page {page}" for page in range(1000))}


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": [{"name": "weather"}]},
        {"tool_calls": [{"args": {}}]},
        {"tool_calls": [None]},
        {"tool_calls": None},
        {"invalid_tool_calls": [{"id": "1"}]},
    ],
)
def test_malformed_tool_call_in_history_is_tolerated(traced, fields):
    instrument()
    ScriptedModel("Hi").invoke([("system", "Be brief"), AIMessage("Before").model_copy(update=fields), "Now"])
    chat = get_single(traced.spans)
    assert [message["parts"][0]["content"] for message in parse_attribute(chat, "gen_ai.input.messages")] == [
        "Before",
        "Now",
    ]
    assert "lanetrace.prompt.id" in chat.attributes
