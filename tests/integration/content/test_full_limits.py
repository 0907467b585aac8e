"""`Limits.full()`, through real agents and real OTLP."""

import dataclasses

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

from lanetrace_otel import Limits, flush
from lanetrace_otel.testing import call
from support.agents import build_agent, build_constant_tool, get_single, parse_attribute

INPUT = "gen_ai.input.messages"
RESULT = "gen_ai.tool.call.result"
ORIGINAL_CHARS = "lanetrace.result.original_chars"
CEILING_BYTES = 1280 * 1024


@tool
def read_page(page: int) -> str:
    """Read a page."""
    return f"page {page} " + "text " * 400


def get_spans(receiver, name):
    return sorted((span for span in receiver.spans if span.name == name), key=lambda span: span.start)


def run_with_full_limits(receiver, *script, tools, messages="Hi"):
    agent = build_agent(*script, tools=tools, options={**receiver.options, "limits": Limits.full()})
    agent.invoke({"messages": messages}, {"recursion_limit": 10_000})
    assert flush()


def test_full_lifts_every_limit_and_accepts_overrides():
    limits = dataclasses.asdict(Limits.full(system=100))
    assert {name: limit for name, limit in limits.items() if limit} == {"system": 100, "attribute_bytes": CEILING_BYTES}
    assert Limits.full(attribute_bytes=None).attribute_bytes is None
    with pytest.raises(TypeError, match="results"):
        Limits.full(results=100)
    with pytest.raises(ValueError, match=r"Limits\.result"):
        Limits.full(result=0)


def test_megabyte_results_are_masked_and_delivered_complete(receiver):
    """Together these spans exceed gRPC's default of 4 MiB for one request."""
    text = "An ordinary line of text.\n" * 40_330 + "password=hunter2hunter2\nThe end"
    expected = text.replace("hunter2hunter2", "[masked]")
    run_with_full_limits(receiver, *[call("fetch")] * 3, "Ok.", tools=[build_constant_tool(text)])
    assert [span.attributes[RESULT] == expected for span in get_spans(receiver, "execute_tool fetch")] == [True] * 3
    for span in get_spans(receiver, "chat scripted")[1:]:
        responses = [message["parts"][0].get("response") for message in parse_attribute(span, INPUT)]
        assert responses.count(expected) == 1
    assert not any(ORIGINAL_CHARS in span.attributes for span in receiver.spans)


@pytest.mark.extended
def test_content_above_ceiling_is_truncated_and_delivered(receiver):
    text = "列車 " * 300_000
    echo = tool("echo", description="Echo.")(lambda text: text)
    run_with_full_limits(receiver, call("echo", text=text), text, tools=[echo], messages=text)
    assert len(receiver.spans) == 4
    tool_span = get_single(get_spans(receiver, "execute_tool echo"))
    assert CEILING_BYTES - 100 < len(tool_span.attributes[RESULT].encode()) <= CEILING_BYTES
    assert tool_span.attributes[ORIGINAL_CHARS] == len(text)


@pytest.mark.extended
@pytest.mark.parametrize("turn_count", [20, pytest.param(100, marks=pytest.mark.extended)])
def test_trace_size_is_linear_in_turn_count(receiver, turn_count):
    sizes = []
    for count in (turn_count, 2 * turn_count):
        receiver.requests.clear()
        run_with_full_limits(
            receiver, *(call("read_page", page=page) for page in range(count)), "Ok.", tools=[read_page]
        )
        sizes.append(sum(request.ByteSize() for request in receiver.requests))
        newest = [parse_attribute(span, INPUT)[-1] for span in get_spans(receiver, "chat scripted")[1:]]
        assert [message["parts"][0]["response"] for message in newest] == list(map(read_page.func, range(count)))
    assert sizes[1] < 2.1 * sizes[0]


def test_initial_history_is_recorded_complete_and_only_once(receiver):
    history = [kind(f"{turn} " + "word " * 300) for turn in range(200) for kind in (AIMessage, HumanMessage)]
    run_with_full_limits(receiver, call("read_page", page=1), "Ok.", tools=[read_page], messages=history)
    first, second = get_spans(receiver, "chat scripted")
    assert [each["parts"][0]["content"] for each in parse_attribute(first, INPUT)] == [each.text for each in history]
    assert len(second.attributes[INPUT]) < 7000
    assert second.attributes["lanetrace.omitted_messages"] == 402 - len(parse_attribute(second, INPUT))
