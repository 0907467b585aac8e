"""Step spans, and which span is current in hooks and nodes."""

import asyncio
import itertools
import time

import pytest
from langchain.agents.middleware import ModelRetryMiddleware, before_model
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry import context, trace
from opentelemetry.instrumentation.utils import suppress_instrumentation
from typing_extensions import TypedDict

from lanetrace_otel import instrument
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel.testing import ScriptedModel
from support.agents import ASK_WEATHER, AroundTools, build_agent, dedent_lines, get_message_text, get_single

DELAY_SECONDS = 0.15


def sleep_for_delay(*_):
    time.sleep(DELAY_SECONDS)


class SlowSaver(InMemorySaver):
    def get_tuple(self, config):
        sleep_for_delay()
        return super().get_tuple(config)


def find_slow_steps(traced):
    return [span for span in traced.spans if span.attributes.get("lanetrace.step.slow")]


def get_longest_gap_seconds(root):
    """Return the longest interval of `root` that no child span covers, in seconds."""
    covered_until = root.start
    longest_gap_nanoseconds = 0
    for start, end in [*((child.start, child.end) for child in root.children), (root.end, root.end)]:
        longest_gap_nanoseconds = max(longest_gap_nanoseconds, start - covered_until)
        covered_until = max(covered_until, end)
    return longest_gap_nanoseconds / 1e9


def build_fast_hooks():
    return [before_model(lambda *_: time.sleep(0.04), name=f"fast{index}") for index in range(4)]


AGENT_FACTORIES_BY_STEP_NAME = {
    "step sleep_for_delay.before_model": lambda: build_agent("Hi", after=[before_model(sleep_for_delay)]),
    "step tool middleware": lambda: build_agent(after=[AroundTools(before=sleep_for_delay)]),
    "step model middleware": lambda: build_agent(
        TimeoutError(), after=[ModelRetryMiddleware(max_retries=1, initial_delay=DELAY_SECONDS, jitter=False)]
    ),
    "step between nodes": lambda: build_agent(checkpointer=SlowSaver()),
}


@pytest.mark.slow_steps
@pytest.mark.parametrize("span_name", AGENT_FACTORIES_BY_STEP_NAME)
def test_slow_step_gets_span_with_measured_times(traced, run, span_name):
    run(AGENT_FACTORIES_BY_STEP_NAME[span_name](), config={"configurable": {"thread_id": "t"}})
    root = get_single(traced.roots)
    assert any(span.end - span.start >= DELAY_SECONDS * 1e9 for span in root.children if span.name == span_name)
    assert all(root.start <= span.start <= span.end <= root.end for span in root.children)
    assert get_longest_gap_seconds(root) < 0.1
    assert "step" not in traced.tree()


@pytest.mark.slow_steps
def test_consecutive_fast_hooks_share_step_span(traced):
    build_agent("Hi", after=build_fast_hooks()).invoke({"messages": "Hi"})
    assert find_slow_steps(traced)
    assert get_longest_gap_seconds(get_single(traced.roots)) < 0.1


@pytest.mark.slow_steps
def test_step_spans_reach_threshold_and_do_not_overlap_calls(traced):
    build_agent(model=ScriptedModel(ASK_WEATHER, "Sunny.", delay=DELAY_SECONDS)).invoke({"messages": "Hi"})
    for step, call in itertools.product(find_slow_steps(traced), traced.named("chat scripted")):
        assert step.end - step.start >= 100_000_000
        assert step.end <= call.start or call.end <= step.start
    assert len(traced.named("chat scripted")) == 2


def test_agent_run_has_at_most_twenty_step_spans(traced, monkeypatch):
    monkeypatch.setattr(get_runtime(), "slow_step_nanoseconds", 0)
    build_agent(*[ASK_WEATHER] * 15, "Done.").invoke({"messages": "Hi"})
    assert len(find_slow_steps(traced)) == 20


def test_agent_span_is_current_in_every_hook(traced, run):
    span_ids = []

    def record_current_span(*_):
        span_ids.append(f"{trace.get_current_span().get_span_context().span_id:016x}")

    class AllHooksMiddleware(AroundTools):
        before_agent = before_model = after_model = after_agent = record_current_span

        def wrap_model_call(self, request, handler):
            return [record_current_span(), handler(request), record_current_span()][1]

        async def awrap_model_call(self, request, handler):
            return [record_current_span(), await handler(request), record_current_span()][1]

    caller_context = context.get_current()
    run(build_agent(after=[AllHooksMiddleware(record_current_span, lambda result: record_current_span() or result)]))
    assert span_ids == [get_single(traced.roots).span_id] * 12
    assert context.get_current() is caller_context


@pytest.mark.parametrize("stream_mode", ["values", "updates", "messages"])
def test_caller_context_is_restored_between_chunks_and_after_error(traced, stream_mode):
    failing_agent = build_agent(ASK_WEATHER, KeyError(), after=[before_model(lambda *_: None)])

    def consume_stream():
        for _ in failing_agent.stream({"messages": "Hi"}, stream_mode=stream_mode):
            assert context.get_current() is caller_context

    async def consume_stream_async():
        with pytest.raises(KeyError):  # noqa: PT012
            async for _ in failing_agent.astream({"messages": "Hi"}, stream_mode=stream_mode):
                assert context.get_current() is caller_context
        assert context.get_current() is caller_context

    with traced.tracer_provider.get_tracer("app").start_as_current_span("request"):
        caller_context = context.get_current()
        with pytest.raises(KeyError):
            consume_stream()
        assert context.get_current() is caller_context
        asyncio.run(consume_stream_async())


class Ticket(TypedDict):
    text: str
    kind: str


def test_custom_graph_records_nodes_input_and_output(traced, run):
    tracer = traced.tracer_provider.get_tracer("app")
    nodes = {
        "load": lambda state: tracer.start_span("SELECT").end(),
        "classify": lambda state: {"kind": ScriptedModel("bug").invoke(state["text"]).text},
        "route": lambda state: None,
        "store": lambda state: None,
    }
    graph = StateGraph(Ticket).add_sequence(list(nodes.items())).add_conditional_edges(START, lambda state: "load")
    instrument()
    run(graph.compile(name="triage"), {"text": "It fails, password=hunter2hunter2"})
    assert traced.tree() == dedent_lines("""
        invoke_workflow triage
          step load
            SELECT
          step classify
            chat scripted
          step route
          step store
    """)
    root = traced.roots[0]
    assert get_message_text(root, "gen_ai.input.messages") == '{"text":"It fails, password=[masked]"}'
    assert get_message_text(root, "gen_ai.output.messages") == '{"text":"It fails, password=[masked]","kind":"bug"}'


def test_message_graph_records_input_output_and_failed_node(traced):
    def generate_reply(state):
        return {"messages": [ScriptedModel({"Hi": "Hello"}[state["messages"][0].text]).invoke("Hi")]}

    graph = StateGraph(MessagesState).add_node(generate_reply).add_edge(START, "generate_reply").compile()
    instrument()
    graph.invoke({"messages": "Hi"})
    with pytest.raises(KeyError):
        graph.invoke({"messages": "Bye"})
    completed_root, failed_root = traced.roots
    assert [get_message_text(completed_root, f"gen_ai.{direction}.messages") for direction in ("input", "output")] == [
        "Hi",
        "Hello",
    ]
    assert [(span.error, len(span.events)) for span, _ in failed_root.walk()] == [("'Bye'", 0), ("'Bye'", 1)]


@pytest.mark.parametrize("concurrency", ["sync", "async"])
def test_functional_api_tasks_get_step_spans(traced, concurrency):
    @task
    def draft(topic):
        return ScriptedModel("A draft").invoke(topic).text

    @task
    async def draft_async(topic):
        return (await ScriptedModel("A draft").ainvoke(topic)).text

    def write(topic):
        return [future.result() for future in (draft(topic), draft(topic))]

    async def write_async(topic):
        return await asyncio.gather(draft_async(topic), draft_async(topic))

    instrument()
    entrypoint()(write).invoke("Cats") if concurrency == "sync" else asyncio.run(
        entrypoint()(write_async).ainvoke("Cats")
    )
    assert traced.tree().replace("_async", "") == dedent_lines("""
        invoke_workflow LangGraph
          step write
            step draft
              chat scripted
            step draft
              chat scripted
    """)


@pytest.mark.parametrize("method_name", ["invoke", "ainvoke", "stream", "batch"])
def test_chain_gets_workflow_span_only_if_it_makes_call(traced, method_name):
    chain = ChatPromptTemplate([("user", "On {topic}")]) | ScriptedModel("Fine", model="gpt-4o") | StrOutputParser()
    instrument()
    (RunnableLambda(str) | RunnableLambda(len)).invoke("No call")
    {
        "invoke": lambda: chain.invoke({"topic": "cats"}),
        "ainvoke": lambda: asyncio.run(chain.ainvoke({"topic": "cats"})),
        "stream": lambda: list(chain.stream({"topic": "cats"})),
        "batch": lambda: chain.batch([{"topic": "cats"}]),
    }[method_name]()
    assert traced.tree() == "invoke_workflow RunnableSequence\n  chat gpt-4o"
    root, chat = traced.spans
    assert [get_message_text(root, f"gen_ai.{direction}.messages") for direction in ("input", "output")] == [
        '{"topic":"cats"}',
        "Fine",
    ]
    assert root.attributes["lanetrace.total.cost_usd"] == chat.attributes["lanetrace.cost_usd"]
    assert (root.attributes["lanetrace.run.name"], chat.attributes["lanetrace.purpose"]) == ("deepagents run", "chain")


def test_standalone_calls_start_separate_traces(traced):
    class EmptyRetriever(BaseRetriever):
        def _get_relevant_documents(self, query):
            return []

    model = ScriptedModel("Two words", model="gpt-4o")
    caller_context = context.get_current()
    instrument()
    model.invoke("Hi", {"run_name": "greeting"})
    model.generate([[HumanMessage("Hi")]] * 2)
    assert all(context.get_current() is caller_context for _ in model.stream("Hi"))
    tool("ask", description="Ask.")(lambda: model.invoke("Hi").text).invoke({})
    EmptyRetriever().invoke("Anything")
    assert traced.tree().splitlines() == [*["chat gpt-4o"] * 4, "execute_tool ask", "  chat gpt-4o", "retrieval"]
    assert len({root.trace_id for root in traced.roots}) == 6
    assert context.get_current() is caller_context
    first_attributes = traced.roots[0].attributes
    assert (first_attributes["lanetrace.run.name"], first_attributes["lanetrace.purpose"]) == ("greeting", "direct")
    assert first_attributes["lanetrace.total.cost_usd"] == first_attributes["lanetrace.cost_usd"]
    assert get_message_text(traced.named("execute_tool ask")[0].children[0], "gen_ai.output.messages") == "Two words"


def test_chains_and_standalone_calls_have_no_spans_without_instrument(traced):
    agent = build_agent()  # registers the callback handlers
    (RunnableLambda(str) | ScriptedModel("Hi")).invoke("Hi")
    ScriptedModel("Hi").invoke("Hi")
    spans = list(traced.spans)
    agent.invoke({"messages": "Hi"})
    assert traced.spans  # the control run proves that spans are captured
    assert spans == []


def test_checkpointer_error_is_recorded_on_root_span(traced, run):
    class UnavailableSaver(InMemorySaver):
        def get_tuple(self, config):
            raise ConnectionError("Refused")

    with pytest.raises(ConnectionError):
        run(build_agent(checkpointer=UnavailableSaver()), config={"configurable": {"thread_id": "t"}})
    assert (get_single(traced.spans).error, traced.spans[0].attributes["lanetrace.run.end_reason"]) == (
        "Refused",
        "raised",
    )


def test_suppressed_instrumentation_writes_no_spans(traced, run):
    def run_suppressed_calls(state, runtime):
        with suppress_instrumentation():
            build_agent(name="judge").invoke({"messages": "Hi"})
            ScriptedModel("Hi", model="judge").invoke("Hi")

    instrument()
    with suppress_instrumentation():
        run(build_agent())
        ScriptedModel("Hi").invoke("Hi")
    run(build_agent("Hi", after=[before_model(run_suppressed_calls)]))
    assert traced.tree() == "invoke_agent Orchestrator\n  chat scripted"
