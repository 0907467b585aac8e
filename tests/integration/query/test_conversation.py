"""The conversation, totals and findings of real agent runs."""

import contextlib
import json
import re
import threading
from pathlib import Path

import pytest
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from lanetrace_otel import _attribute_names as names
from lanetrace_otel import instrument, score, watch
from lanetrace_otel._views.markdown import render_markdown
from lanetrace_otel.query import Trace, open_source
from lanetrace_otel.testing import ScriptedModel, call, capture
from support.agents import (
    ASK_WEATHER,
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    dedent_lines,
    get_single,
)
from support.conversations import run_support_thread
from support.trace_data import build_span, encode_otlp

TRACES_DIRECTORY = Path(__file__).with_name("traces")
THREAD_CONFIG = {"configurable": {"thread_id": "t"}}
SUPPORT_CONVERSATION = """
    system     You help customers with their orders.
    user       Where is order 1042?
    model      scripted
    tool       find_order {"order_id":1042}
    result     {"order_id": 1042, "status": "delivered", "total": 59.0}
    model      scripted
    answer     It was delivered on Monday.
    user       It arrived broken. Refund it.
    model      scripted
    paused     for approval of refund
    resumed    after TIME: approve
    tool       refund {"order_id":1042,"amount":59.0} · approved
    result     Refunded 59.0 for order 1042
    model      scripted
    answer     I have refunded $59.
    user       Has the refund reached my bank?
    model      scripted
    tool       task · failed
    agent      billing · raised
    │ system     You check payments.
    │ user       Check the refund of order 1042.
    │ model      scripted
    │ tool       query_ledger {"order_id":1042} · failed
    │ error      ConnectionError: ledger-db refused the connection
    result     Tool 'task' failed after 1 attempt with ConnectionError: ledger-db refused the connection. Please try again.
    model      scripted
    answer     I cannot reach billing right now.
"""  # noqa: E501


def get_conversation(trace):
    """The entries of the text view, without ids, paths, times and tokens."""
    text = str(trace).partition("\nTurn 1")[2]
    text = re.sub(r"\d[\d.]* m?s\b", "TIME", text)
    text = re.sub(r" · (TIME|[\d,]+ in, [\d,]+ out(, \$[\d.]+)?)", "", text)
    lines = [line[2:] for line in text.splitlines() if line.startswith("  ")]
    return "\n".join(line for line in lines if not re.match(r"(│ )*(trace|raised at) ", line))


def read_conversation(captured):
    return get_conversation(Trace.from_spans(captured.spans))


@pytest.mark.extended
def test_thread_joins_its_pause_and_shows_each_message_once(traced):
    run_support_thread()
    trace = Trace.from_spans(traced.spans)
    assert get_conversation(trace) == dedent_lines(SUPPORT_CONVERSATION)
    assert [len(turn.runs) for turn in trace.turns] == [1, 2, 1]
    assert [finding.kind for finding in trace.findings] == ["error", "bad_end_reason"]
    assert re.search(r"raised at +\S*conversations.py:\d+ in query_ledger", str(trace))
    assert str(trace).index("Findings") < str(trace).index("Turn 1")
    assert trace.totals.cost_usd == pytest.approx(sum(root.attributes[names.TOTAL_COST] for root in traced.roots))
    assert len(render_markdown(trace)) < len(json.dumps(encode_otlp(traced.spans), separators=(",", ":"))) / 5


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_thread_stored_by_an_earlier_release_is_read(release):
    """The files hold `run_support_thread()` as each release recorded it."""
    trace = open_source(TRACES_DIRECTORY / f"release-{release}.jsonl").get_thread("t-42")
    assert get_conversation(trace) == dedent_lines(SUPPORT_CONVERSATION)
    totals = trace.totals
    assert (totals.input_tokens, totals.output_tokens, totals.cost_usd) == (303, 102, 0.002439)
    assert (totals.model_call_count, totals.tool_call_count, totals.error_count) == (7, 4, 1)


@pytest.mark.extended
def test_content_off_keeps_the_structure_and_the_findings(traced):
    run_support_thread(capture_content=False)
    trace = Trace.from_spans(traced.spans)
    assert "content was not recorded" in str(trace)
    assert "paused     for approval of refund\nresumed" in get_conversation(trace)
    assert "│ tool       query_ledger · failed\n│ error      ConnectionError\n" in get_conversation(trace)
    assert (len(trace.turns), len(trace.findings)) == (3, 2)


def test_unfinished_run_shows_the_calls_that_have_not_ended(traced):
    snapshots = []
    probe = tool("probe", description="-")(lambda: snapshots.append(read_conversation(traced)))
    analyst = build_sub_agent("analyst", call("probe"), "Done.", tools=[probe])
    build_deep_agent(build_task_call("analyst"), "Done.", subagents=[analyst]).invoke({"messages": "Hi"})
    assert get_single(snapshots) == dedent_lines("""
        user       Hi
        model      scripted
        tool       task · unfinished
        agent      analyst · unfinished
        │ system     analyst
        │ user       Look it up
        │ model      scripted
        │ tool       probe {} · unfinished
        unfinished the trace ends here
    """)


def test_repeated_question_is_shown_in_each_turn_and_earlier_turns_become_history(traced):
    agent = build_agent("Sure.", checkpointer=InMemorySaver())
    for question in ("Start", "Yes", "Yes"):
        agent.invoke({"messages": question}, THREAD_CONFIG)
    assert re.findall("user +(.*)", read_conversation(traced)) == ["Start", "Yes", "Yes"]
    assert "earlier" not in read_conversation(traced)
    last_turn = get_conversation(Trace.from_spans(traced.roots[1].iter_subtree()))
    assert last_turn.startswith("earlier    user: Start\nearlier    assistant: Sure.\nuser       Yes\n")


def test_truncated_content_is_marked_and_shown_once_at_its_longest(traced):
    report = " ".join(f"finding{index}" for index in range(200))
    researcher = build_sub_agent("researcher", call("fetch"), report, tools=[build_constant_tool("data " * 500)])
    build_deep_agent(build_task_call("researcher"), "Done.", subagents=[researcher]).invoke({"messages": "Hi"})
    conversation = read_conversation(traced)
    assert conversation.count("finding0 ") == conversation.count("finding45 ") == 1
    assert conversation.count("… [truncated]") == 2


def test_json_that_a_backend_truncated_is_read_up_to_the_cut(traced):
    build_agent(call("weather", city="Oslo " * 30), "It is sunny " * 15).invoke({"messages": "Weather " * 20})
    spans = traced.spans
    for span in spans:
        for key in (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.TOOL_ARGUMENTS):
            if key in span.attributes:
                span.attributes[key] = span.attributes[key][:120]
    conversation = get_conversation(Trace.from_spans(spans))
    assert re.search(r"user +Weather Weather .*… \[truncated]", conversation)
    assert re.search(r'tool +weather {"city":"Oslo .*… \[truncated]', conversation)
    assert re.search(r"answer +It is sunny .*… \[truncated]$", conversation)
    assert conversation.count("Weather Weather Weather Weather Weather") == 1


def test_edited_call_shows_both_arguments_and_a_pending_call_shows_its_own(traced):
    agent = build_deep_agent(ASK_WEATHER, "Done.", interrupt_on={"weather": True}, checkpointer=InMemorySaver())
    agent.invoke({"messages": "Hi"}, THREAD_CONFIG)
    assert 'tool       weather {"city":"Oslo"} · waiting\npaused' in read_conversation(traced)
    decision = {"type": "edit", "edited_action": {"name": "weather", "args": {"city": "Rome"}}}
    agent.invoke(Command(resume={"decisions": [decision]}), THREAD_CONFIG)
    calls = re.findall("tool +weather (.*)", read_conversation(traced))
    assert calls == ['{"city":"Oslo"} · as requested', '{"city":"Rome"} · edited']


def test_pause_inside_a_sub_agent_repeats_nothing(traced):
    confirm = tool("confirm", description="-")(lambda: interrupt("Proceed?"))
    clerk = build_sub_agent("clerk", call("confirm"), "Booked.", tools=[confirm])
    agent = build_deep_agent(build_task_call("clerk"), "Done.", subagents=[clerk], checkpointer=InMemorySaver())
    agent.invoke({"messages": "Book it"}, THREAD_CONFIG)
    agent.invoke(Command(resume="go ahead"), THREAD_CONFIG)
    conversation = read_conversation(traced)
    assert [conversation.count(text) for text in ("Book it", "Look it up", "Proceed?", "Booked.")] == [1, 1, 1, 1]


def test_workflow_shows_its_steps_agents_and_a_later_score(traced):
    instrument()
    reasoning = AIMessage([{"type": "reasoning", "reasoning": "Greet back."}, {"type": "text", "text": "Hello"}])
    graph = StateGraph(MessagesState).add_sequence(
        [("ask", build_agent(reasoning, name="inner")), ("save", lambda _: {})]
    )
    with watch() as run:
        graph.add_edge(START, "ask").compile(name="flow").invoke({"messages": "Hi"})
    score(run.traceparent, "helpful", 1, comment="Polite")
    assert read_conversation(traced) == dedent_lines("""
        user       Hi
        agent      inner · answered
        │ model      scripted
        │ reasoning  Greet back.
        │ answer     Hello
        step       save
        score      helpful = 1: Polite
    """)


def test_direct_model_call_is_a_run(traced):
    instrument()
    ScriptedModel("Hello").invoke("Hi")
    assert read_conversation(traced) == "user       Hi\nmodel      scripted\nassistant  Hello"


def test_another_tracers_indexed_messages_are_read():
    root = build_span("invoke_agent a", OPERATION="invoke_agent", AGENT_NAME="a")
    messages = {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Hi",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.content": "Hello",
    }
    trace = Trace.from_spans([root, build_span("openai.chat", root, REQUEST_MODEL="m", **messages)])
    assert get_conversation(trace) == "user       Hi\nmodel      m\nanswer     Hello"


FAILING_AGENTS = {
    "raised": (lambda: build_agent(call("broken")), 1),
    "unknown tool": (lambda: build_agent(call("missing"), "Sorry."), 1),
    "tool retries": (
        lambda: build_agent(call("broken"), "Sorry.", after=[ToolRetryMiddleware(max_retries=1, initial_delay=0)]),
        2,
    ),
    "model failed": (
        lambda: build_agent(ConnectionError("down"), after=[ModelRetryMiddleware(max_retries=1, initial_delay=0)]),
        2,
    ),
    "call limit": (
        lambda: build_agent(ASK_WEATHER, after=[ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")]),
        1,
    ),
    "sub-agent": (lambda: build_deep_agent(build_task_call("a"), subagents=[build_sub_agent("a", call("broken"))]), 1),
}


@pytest.mark.parametrize(("build", "expected_error_count"), FAILING_AGENTS.values(), ids=FAILING_AGENTS)
def test_counts_agree_with_the_tracer(traced, build, expected_error_count):
    agent = build()
    with contextlib.suppress(Exception):
        agent.invoke({"messages": "Hi"})
    run = get_single(Trace.from_spans(traced.spans).runs)
    recorded_keys = (names.TOTAL_MODEL_CALLS, names.TOTAL_TOOL_CALLS, names.TOTAL_ERRORS)
    counts = [run.totals.model_call_count, run.totals.tool_call_count, run.totals.error_count]
    assert counts == [run.root.attributes[key] for key in recorded_keys]
    assert run.totals.error_count == expected_error_count
    assert [finding.kind for finding in run.findings].count("error") == expected_error_count


@pytest.mark.parametrize("capture_content", [True, False])
def test_parallel_tool_calls_have_the_order_of_the_request(capture_content):
    """The first call starts last, because a wrapper delays it."""

    @wrap_tool_call
    def delay_first_call(request, handler):
        if request.tool_call["name"] == "zebra":
            assert second_call_ended.wait(30)
            return handler(request)
        try:
            return handler(request)
        finally:
            second_call_ended.set()

    second_call_ended = threading.Event()
    tools = [build_constant_tool("-", name) for name in ("zebra", "ant")]
    options = {"capture_content": capture_content}
    with capture() as traced:
        agent = build_agent(
            [call("zebra"), call("ant")], "Done.", tools=tools, before=[delay_first_call], options=options
        )
        agent.invoke({"messages": "Hi"})
    assert get_single(traced.named("execute_tool ant")).start < get_single(traced.named("execute_tool zebra")).start
    assert re.findall(r"execute_tool (\w+)", traced.tree()) == ["zebra", "ant"]
