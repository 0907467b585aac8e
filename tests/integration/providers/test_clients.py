"""Real provider clients in cases outside the provider table: failures, text models, hooks and malformed blocks."""

import asyncio
import json
import re

import pytest
from deepagents import create_deep_agent
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import PIIMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import OpenAI
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from pydantic import BaseModel

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import call, capture
from support.agents import build_agent, get_message_text, get_single, parse_attribute
from support.provider_table import CLAUDE, GPT_4O, SEARCH, SEARCH_ERROR, SEARCH_RESULT, build_client, build_text_part
from support.providers import ProviderServer, ResponseSpec

INPUT = {"messages": "Hi"}
OUTPUT = "gen_ai.output.messages"
REASONS = "gen_ai.response.finish_reasons"
ignore_v3_warnings = pytest.mark.filterwarnings("ignore:.*(beta|v3|experimental).*")


@pytest.fixture
def server():
    with ProviderServer() as provider_server:
        yield provider_server


def build_openai_client(server, **options):
    return build_client("openai", server.url, "gpt-4o", max_retries=0, **options)


def get_chat_span(traced):
    return get_single(span for span in traced.spans if span.attributes["lanetrace.event"] == "llm_call")


def test_missing_usage_is_counted_and_warns_once(traced, server, caplog):
    agent = build_agent(model=build_openai_client(server, streaming=True, stream_usage=False))
    agent.batch([INPUT, {"messages": "Again"}])
    totals = {key: value for key, value in traced.roots[0].attributes.items() if re.search("tokens|usage|cost", key)}
    assert totals == {"lanetrace.total.calls_without_usage": 1, "lanetrace.total.calls_without_cost": 1}
    assert "stream_usage=True" in get_single([r for r in caplog.records if r.name == "lanetrace_otel"]).getMessage()


@ignore_v3_warnings
@pytest.mark.parametrize(("response", "has_first_chunk"), [("Some words", True), ("", False)])
@pytest.mark.parametrize("protocol", ["messages", "v3 events"])
def test_first_chunk_requires_output(traced, response, has_first_chunk, protocol):
    if protocol == "messages":
        list(build_agent(response).stream({"messages": "Hi"}, stream_mode="messages"))
    else:
        list(build_agent(response).stream_events({"messages": "Hi"}, version="v3"))
    assert ("gen_ai.response.time_to_first_chunk" in traced.spans[1].attributes) == has_first_chunk


def test_failed_stream_records_partial_output_and_usage(traced, server, run):
    server.spec = ResponseSpec(words=["One ", "two ", "three"], cumulative_usage=True, disconnect_after=3)
    with pytest.raises(Exception, match=r"(?i)connection"):
        run(create_deep_agent(build_openai_client(server, streaming=True), middleware=[LaneTraceMiddleware()]))
    span = get_chat_span(traced)
    assert parse_attribute(span, OUTPUT) == [
        {"role": "assistant", "parts": [build_text_part("One two ")], "finish_reason": "error"}
    ]
    assert span.attributes["lanetrace.outcome"] == "error"
    assert (span.attributes["gen_ai.usage.input_tokens"], span.attributes["gen_ai.usage.output_tokens"]) == (1200, 2)
    assert traced.roots[0].attributes["lanetrace.total.cost_usd"] == pytest.approx((GPT_4O - 88 * 10) / 1e6)


@ignore_v3_warnings
def test_failed_event_stream_records_partial_text(traced, server):
    server.spec = ResponseSpec(words=["One ", "two ", "three"], disconnect_after=3)
    with pytest.raises(Exception, match=r"(?i)connection"):
        list(build_agent(model=build_openai_client(server)).stream_events(INPUT, version="v3"))
    assert get_message_text(get_chat_span(traced), OUTPUT) == "One two "


def test_partial_tool_call_has_no_tool_span(traced, server):
    partial_call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{city"}}
    server.spec = ResponseSpec(message={"tool_calls": [partial_call]}, disconnect_after=1)
    with pytest.raises(Exception, match=r"(?i)connection"):
        build_agent(model=build_openai_client(server, streaming=True)).invoke(INPUT)
    assert [part["name"] for part in parse_attribute(get_chat_span(traced), OUTPUT)[0]["parts"]] == ["weather"]
    assert len(traced.spans) == 2


def test_closed_stream_has_finish_reason_interrupted(traced, server):
    @tool
    def peek() -> str:
        """Read one word."""
        stream = build_openai_client(server).stream("Hi")
        word = next(chunk.text for chunk in stream if chunk.text)
        stream.close()
        return word

    build_agent(call("peek"), "Done", tools=[peek]).invoke(INPUT)
    span = get_single(traced.named("chat gpt-4o"))
    assert (get_message_text(span, OUTPUT), span.attributes[REASONS]) == ("Sunny ", ["interrupted"])


def test_failed_request_has_settings_and_no_output(traced, server):
    server.spec = ResponseSpec(status=500, body={"error": {"message": "down"}})
    with pytest.raises(Exception, match="down"):
        build_agent(model=build_openai_client(server, seed=3, streaming=True)).invoke(INPUT)
    attributes = get_chat_span(traced).attributes
    assert (attributes["server.address"], attributes["server.port"]) == ("127.0.0.1", server.server_port)
    assert (attributes["gen_ai.request.seed"], attributes["gen_ai.request.stream"]) == (3, True)
    assert not {OUTPUT, REASONS, "gen_ai.usage.input_tokens"} & attributes.keys()


def test_url_credentials_are_not_recorded(traced, server):
    build_agent(model=build_client("openai", server.url.replace("//", "//me:hunter2@"), "gpt-4o")).invoke(INPUT)
    assert get_chat_span(traced).attributes["server.address"] == "127.0.0.1"
    assert "hunter2" not in str(get_chat_span(traced).attributes)


@pytest.mark.parametrize(
    "spec",
    [
        ResponseSpec(status=400, body={"error": {"code": "content_filter", "message": "filter"}}),
        ResponseSpec(reason="content_filter"),
    ],
    ids=["prompt", "response"],
)
def test_azure_content_filter_error_sets_finish_reason(traced, server, spec):
    server.spec = spec
    with pytest.raises(Exception, match="filter"):
        build_agent(model=build_client("azure", server.url, "gpt-4o")).invoke(INPUT)
    assert get_chat_span(traced).attributes[REASONS] == ["content_filter"]


class Forecast(BaseModel):
    degrees: int


@pytest.mark.parametrize(
    ("kind", "reported_reason", "reason"),
    [("openai", "length", "length"), ("openai", "stop", "stop"), ("responses", None, "stop")],
)
def test_response_that_violates_schema_has_cost(traced, server, kind, reported_reason, reason):
    @tool
    def forecast() -> str:
        """Ask for a forecast."""
        return build_client(kind, server.url, "gpt-4o").with_structured_output(Forecast).invoke("Hi")

    server.spec = ResponseSpec(words=['{"deg'], reason=reported_reason)
    try:
        build_agent(call("forecast"), "Done", tools=[forecast]).invoke(INPUT)
    except Exception as error:  # LangGraph handles a ValidationError itself
        assert reported_reason == "length", error  # noqa: PT017
    span = get_single(traced.named("chat gpt-4o"))
    assert (get_message_text(span, OUTPUT), span.attributes[REASONS]) == ('{"deg', [reason])
    assert span.attributes["lanetrace.cost_usd"] == pytest.approx(GPT_4O / 1e6)
    assert (span.attributes["lanetrace.outcome"], span.attributes["gen_ai.output.type"]) == ("error", "json")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_text_model_has_tokens_cost_and_finish_reason(traced, server, asynchronous):
    server.spec = ResponseSpec(reason="length")
    text_model = OpenAI(model="gpt-3.5-turbo-instruct", base_url=server.url, api_key="test")

    @tool
    def finish() -> str:
        """Finish a text."""
        return asyncio.run(text_model.ainvoke("It is")) if asynchronous else text_model.invoke("It is")

    build_agent(call("finish"), "Done", tools=[finish]).invoke(INPUT)
    attributes = get_single(traced.named("text_completion gpt-3.5-turbo-instruct")).attributes
    assert (attributes["gen_ai.usage.input_tokens"], attributes[REASONS]) == (1200, ["length"])
    assert "openai.api.type" not in attributes
    assert attributes["lanetrace.cost_usd"] == pytest.approx((1200 * 1.5 + 90 * 2) / 1e6)


@pytest.mark.parametrize(("result", "outcome"), [(SEARCH_RESULT, "tool_result"), (SEARCH_ERROR, "error")])
def test_server_search_has_tool_span(traced, server, run, result, outcome):
    server.spec = ResponseSpec(blocks=[SEARCH, result])
    run(build_agent(model=build_client("anthropic", server.url, CLAUDE)))
    search = get_single(traced.named("execute_tool web_search"))
    assert (search.attributes["gen_ai.tool.type"], search.attributes["lanetrace.outcome"]) == ("extension", outcome)
    assert parse_attribute(search, "gen_ai.tool.call.arguments") == {"query": "rain"}


@pytest.mark.parametrize(
    ("spec", "end_reason", "answer"),
    [
        (ResponseSpec(words=[], message={"refusal": "No."}), "refused", "No."),
        (ResponseSpec(reason="length"), "truncated", "Sunny today."),
    ],
)
def test_run_output_has_finish_reason_of_last_response(traced, server, spec, end_reason, answer):
    server.spec = spec
    build_agent(model=build_openai_client(server)).invoke(INPUT)
    root = traced.roots[0]
    assert (root.attributes["lanetrace.run.end_reason"], get_message_text(root, OUTPUT)) == (end_reason, answer)
    assert [parse_attribute(root, OUTPUT)[0]["finish_reason"]] == get_chat_span(traced).attributes[REASONS]


@pytest.mark.parametrize(("ttl", "write_price"), [("5m", 3.75), ("1h", 6)])
def test_streamed_cache_writes_are_priced_by_requested_ttl(traced, server, ttl, write_price):
    model = build_client("anthropic", server.url, CLAUDE, streaming=True)
    build_agent(model=model, before=[AnthropicPromptCachingMiddleware(ttl=ttl)]).invoke(INPUT)
    dollars = (250 * 3 + 800 * 0.3 + 150 * write_price + 90 * 15) / 1e6
    assert get_chat_span(traced).attributes["lanetrace.cost_usd"] == pytest.approx(dollars)


def test_chained_responses_record_previous_response_id(traced, server):
    agent = build_agent(model=build_client("responses", server.url, "gpt-4o", use_previous_response_id=True))
    history = [*agent.invoke(INPUT)["messages"], HumanMessage("Again")]
    agent.invoke({"messages": history})
    server.spec = ResponseSpec(status=400, body={"error": {"message": "expired"}})
    with pytest.raises(Exception, match="expired"):
        agent.invoke({"messages": history})
    previous_ids = [span.attributes.get("gen_ai.request.previous_response.id") for span in traced.named("chat gpt-4o")]
    assert previous_ids == [None, "resp_1", "resp_1"]


def test_gemini_interaction_records_previous_response_id(traced):
    build_agent(AIMessage("Hi", response_metadata={"previous_interaction_id": "v1_abc"})).invoke(INPUT)
    assert get_chat_span(traced).attributes["gen_ai.request.previous_response.id"] == "v1_abc"


@pytest.mark.extended
def test_gemini_code_execution_has_tool_span(traced, server):
    code = {"executableCode": {"language": "PYTHON", "code": "print(2)"}}
    server.spec = ResponseSpec(blocks=[code, {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}}])
    with pytest.warns(UserWarning, match="Output may vary"):
        build_agent(model=build_client("gemini", server.url, "gemini-2.5-flash")).invoke(INPUT)
    span = get_single(traced.named("execute_tool code_interpreter"))
    assert parse_attribute(span, "gen_ai.tool.call.arguments") == {"code": "print(2)"}
    assert span.attributes["gen_ai.tool.call.result"] == "2"


def serialize_spans(traced):
    assert traced.spans
    return json.dumps([dict(span.attributes) for span in traced.spans])


def test_redacted_text_is_absent_from_reasoning_and_other_choices(traced, server):
    pii_middleware = [PIIMiddleware("email", apply_to_output=True)]
    response = AIMessage("Write to ann@example.com", additional_kwargs={"reasoning_content": "It is ann@example.com"})
    state = build_agent(response, before=pii_middleware).invoke(INPUT)
    build_agent("Bye", before=pii_middleware).invoke({"messages": [*state["messages"], HumanMessage("Thanks")]})
    server.spec = ResponseSpec(words=["Write to ann@example.com"])
    build_agent(model=build_openai_client(server, n=2), before=pii_middleware).invoke(INPUT)
    assert "Write to [REDACTED_EMAIL]" in serialize_spans(traced)
    assert "ann@" not in serialize_spans(traced)


def test_failed_stream_does_not_bypass_output_redaction(traced, server):
    server.spec = ResponseSpec(words=["ann@example.com", " is"], disconnect_after=2)
    with pytest.raises(Exception, match=r"(?i)connection"):
        build_agent(
            model=build_openai_client(server, streaming=True), before=[PIIMiddleware("email", apply_to_output=True)]
        ).invoke(INPUT)
    assert get_chat_span(traced).attributes[REASONS] == ["error"]
    assert "ann@" not in serialize_spans(traced)


@pytest.mark.parametrize(
    ("block", "modality"),
    [
        ({"type": "file", "file_id": "file-1"}, "document"),
        ({"type": "image", "file_id": "file-1"}, "image"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "document"),
        ({"type": "input_file", "file_id": "file-1"}, "document"),
        ({"type": "document", "source": {"type": "file", "file_id": "file-1"}}, "document"),
        ({"type": "container_upload", "file_id": "file-1"}, "document"),
    ],
)
def test_uploaded_file_is_file_part(traced, block, modality):
    build_agent("Read").invoke({"messages": [HumanMessage([block])]})
    part = get_single(parse_attribute(get_chat_span(traced), "gen_ai.input.messages")[0]["parts"])
    assert part == {"type": "file", "modality": modality, "file_id": "file-1"}


def test_each_token_type_has_counter(server, traced):
    reader = InMemoryMetricReader()
    options = {"meter_provider": MeterProvider([reader])}
    server.spec = ResponseSpec(usage={"prompt_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 150}})
    build_agent(model=build_openai_client(server), options=options).invoke(INPUT)
    metrics = get_single(get_single(reader.get_metrics_data().resource_metrics).scope_metrics).metrics
    counters = {
        m.name.partition(".usage.")[2]: get_single(m.data.data_points).value for m in metrics if ".usage." in m.name
    }
    assert counters == {
        "input_tokens": 1200,
        "output_tokens": 90,
        "cache_read.input_tokens": 800,
        "cache_write.input_tokens": 150,
        "reasoning.output_tokens": 40,
    }


FIELDS = "type text content input args id name output status action summary extras value source file_id data error"
KINDS = "text thinking reasoning refusal compaction server_tool_use web_search_tool_result web_search_call mcp_call"
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "x", "{", *KINDS.split()])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=3),
)
arbitrary_blocks = st.builds(
    lambda kind, fields: {"type": kind, **fields},
    st.sampled_from([*KINDS.split(), "non_standard", "file", "image", "executable_code"]),
    st.dictionaries(st.sampled_from(FIELDS.split()), values, max_size=3),
)


@pytest.mark.extended
@given(st.lists(arbitrary_blocks, max_size=3))
@settings(max_examples=100)
def test_arbitrary_blocks_preserve_output_and_usage(blocks):
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    with capture() as traced:
        build_agent(AIMessage(["Hi", *blocks], usage_metadata=usage)).invoke(INPUT)
    assert get_chat_span(traced).attributes["gen_ai.usage.input_tokens"] == 10
    assert parse_attribute(get_chat_span(traced), OUTPUT)[0]["role"] == "assistant"
