"""The destination and the content policy of each run, verified on the requests that receivers accept."""

import asyncio
import contextlib
import contextvars
import gc
import queue
import threading
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableGenerator, RunnableLambda
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from opentelemetry import context, propagate

from lanetrace_otel import LaneTraceMiddleware, Limits, flush, instrument
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.open_operations import OpenOperations
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    broken,
    build_agent,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_message_text,
    get_single,
    parse_attribute,
    run_python,
    weather,
)
from support.receivers import HttpReceiver

THREAD_CONFIG = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def receiver_a():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def receiver_b():
    with HttpReceiver() as receiver:
        yield receiver


def serialize_requests(receiver):
    assert flush(60)
    return b"".join(request.SerializeToString() for request in receiver.requests).decode("latin-1")


def get_exported_text(receiver):
    """Return the bytes of all accepted requests as text. `receiver` must have at least one span."""
    text = serialize_requests(receiver)
    assert receiver.spans
    return text


def get_span_names(receiver):
    assert flush(60)
    return [span.name for root in receiver.roots for span, _ in root.walk()]


def build_expected_names(name):
    return [f"invoke_agent {name}", "chat scripted", "execute_tool weather", "chat scripted"]


def build_sequential_graph(**nodes):
    graph = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes)))


def build_invoking_tool(runnable):
    return tool("ask", description="Invoke a runnable.")(lambda: runnable.invoke({"messages": "Hi"}) and "Invoked")


@tool
def confirm(question: str) -> str:
    """Interrupt the run with `question` as the payload."""
    return interrupt(question)


STATE_READERS = {
    "get_state": lambda agent: agent.get_state(THREAD_CONFIG),
    "update_state": lambda agent: agent.update_state(THREAD_CONFIG, {"messages": "Note"}, "model"),
    "get_graph": lambda agent: agent.get_graph(),
}


@pytest.mark.parametrize("call_site", ["stream", "astream", "callback handler"])
@pytest.mark.parametrize("reader_name", STATE_READERS)
@pytest.mark.parametrize("tracing", ["traced", "content disabled", "untraced"])
def test_reading_state_of_another_agent_does_not_change_destination(
    receiver_a, receiver_b, tracing, reader_name, call_site
):
    agent_b = build_agent(options=receiver_b.options, checkpointer=InMemorySaver())
    agent_a = create_agent(ScriptedModel(ASK_WEATHER, "Sunny."), [weather])
    if tracing != "untraced":
        agent_a = build_agent(name="tenant_a", options={**receiver_a.options, "capture_content": tracing == "traced"})

    class StateReadingHandler(BaseCallbackHandler):
        def on_chain_start(self, *args, **kwargs):
            STATE_READERS[reader_name](agent_b)

    async def read_between_chunks():
        async for _ in agent_a.astream({"messages": "TENANT_A"}, stream_mode="values"):
            STATE_READERS[reader_name](agent_b)

    if call_site == "stream":
        for _ in agent_a.stream({"messages": "TENANT_A"}, stream_mode="values"):
            STATE_READERS[reader_name](agent_b)
    elif call_site == "astream":
        asyncio.run(read_between_chunks())
    else:
        agent_a.invoke({"messages": "TENANT_A"}, {"callbacks": [StateReadingHandler()]})
    text_b = serialize_requests(receiver_b)
    agent_b.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "control"}})
    assert "chat" in get_exported_text(receiver_b)  # the control run proves that this receiver gets spans
    assert "tenant_a" not in text_b.lower()
    assert "chat" not in text_b
    assert get_span_names(receiver_a) == ([] if tracing == "untraced" else build_expected_names("tenant_a"))
    assert ("TENANT_A" in serialize_requests(receiver_a)) == (tracing == "traced")


@pytest.mark.parametrize("job_timing", ["during the run", "after the run"])
@pytest.mark.parametrize("worker_type", ["thread", "task"])
def test_jobs_of_worker_started_by_tool_keep_their_destination(receiver_a, receiver_b, worker_type, job_timing):
    agent_b = build_agent(name="tenant_b", options={**receiver_b.options, "metadata_keys": ["tenant"]})
    untraced_agent = create_agent(ScriptedModel("UNTRACED"), name="untraced")
    jobs = queue.SimpleQueue()
    workers = []

    def run_jobs():
        for agent, question in iter(jobs.get, None):
            agent.invoke({"messages": question})

    async def run_jobs_async():
        while job := await asyncio.to_thread(jobs.get):
            await job[0].ainvoke({"messages": job[1]})

    @tool
    async def launch() -> str:
        """Start the worker."""
        workers.append(asyncio.create_task(run_jobs_async() if worker_type == "task" else asyncio.to_thread(run_jobs)))
        return "Started"

    @tool
    async def drain() -> str:
        """Enqueue the jobs and wait for the worker."""
        for job in ((agent_b, "TENANT_B"), (untraced_agent, "UNTRACED"), None):
            jobs.put(job)
        await workers[0]
        return "Done"

    async def run_scenario():
        script = [call("launch"), *[call("drain")] * (job_timing == "during the run"), "Done."]
        config = {"metadata": {"tenant": "TENANT_A"}, "tags": ["TENANT_A"], "configurable": {"thread_id": "TENANT_A"}}
        await build_agent(*script, tools=[launch, drain], options=receiver_a.options).ainvoke(
            {"messages": "TENANT_A"}, config
        )
        if job_timing == "after the run":
            await drain.coroutine()

    asyncio.run(run_scenario())
    assert not any(marker in get_exported_text(receiver_a) for marker in ("TENANT_B", "tenant_b", "UNTRACED"))
    assert "TENANT_A" not in get_exported_text(receiver_b)
    assert get_span_names(receiver_b) == build_expected_names("tenant_b")
    assert "TENANT_B" in get_exported_text(receiver_b)
    launch_span = get_single(
        [span for span, _ in get_single(receiver_a.roots).walk() if span.name == "execute_tool launch"]
    )
    assert get_single(receiver_b.roots).parent_id == launch_span.span_id
    assert "lanetrace.run.name" in get_single(receiver_b.roots).attributes
    assert [span.name for span, _ in launch_span.walk()][1:] == ["invoke_agent untraced", "chat scripted"]


@pytest.mark.parametrize("is_instrumented", [False, True])
@pytest.mark.parametrize("termination", ["answers", "raises", "pauses"])
def test_agents_in_one_graph_export_to_their_own_destinations(
    receiver_a, receiver_b, run, termination, is_instrumented
):
    if is_instrumented:
        instrument(**receiver_a.options)
    responses = {
        "answers": "TENANT_B",
        "raises": call("broken", reason="TENANT_B"),
        "pauses": call("confirm", question="TENANT_B"),
    }
    agent_b = build_agent(
        lambda _: responses[termination], tools=[broken, confirm], options=receiver_b.options, name="tenant_b"
    )
    graph = build_sequential_graph(
        first=build_agent("Hi", options=receiver_a.options, name="tenant_a"), second=agent_b
    ).compile(InMemorySaver())
    if termination == "raises":
        with pytest.raises(RuntimeError):
            run(graph, config=THREAD_CONFIG)
    else:
        run(graph, config=THREAD_CONFIG)
    assert "TENANT_B" in get_exported_text(receiver_b)
    assert not any(marker in get_exported_text(receiver_a) for marker in ("TENANT_B", "confirm", "tenant_b"))
    workflow_attributes = get_single(receiver_a.roots).attributes
    assert (
        workflow_attributes["lanetrace.run.end_reason"]
        == {"answers": "answered", "raises": "raised", "pauses": "paused"}[termination]
    )
    assert workflow_attributes.get("error.type") == ("RuntimeError" if termination == "raises" else None)
    assert "lanetrace.run.name" in get_single(receiver_b.roots).attributes


@pytest.mark.parametrize("termination", ["raises", "pauses"])
def test_workflow_omits_error_message_and_payload_of_untraced_node(receiver_a, termination):
    def run_untraced_node(state):
        return broken.func("UNTRACED") if termination == "raises" else interrupt("UNTRACED")

    graph = build_sequential_graph(
        first=build_agent("Hi", options=receiver_a.options), second=run_untraced_node
    ).compile(InMemorySaver())
    with pytest.raises(RuntimeError) if termination == "raises" else contextlib.nullcontext():
        graph.invoke({"messages": "Hi"}, THREAD_CONFIG)
    assert "UNTRACED" not in get_exported_text(receiver_a)
    assert get_single(receiver_a.roots).attributes["lanetrace.outcome"] == (
        "error" if termination == "raises" else "interrupted"
    )


def test_workflow_records_error_of_agent_with_same_destination(receiver_a):
    agent = build_agent(call("broken", reason="TENANT_A"), options=receiver_a.options)
    with pytest.raises(RuntimeError):
        build_sequential_graph(agent=agent).compile().invoke({"messages": "Hi"})
    assert flush(60)
    assert get_single(receiver_a.roots).error == "TENANT_A"


RESTRICTIVE_OPTIONS = {
    "content disabled": {"capture_content": False},
    "redact": {"redact": lambda text: text.replace("HIDDEN", "*")},
}


@pytest.mark.parametrize("restriction", RESTRICTIVE_OPTIONS)
@pytest.mark.parametrize("termination", ["raises", "pauses"])
def test_error_and_payload_of_sub_agent_follow_its_content_policy(receiver_a, run, termination, restriction):
    tool_call = call("broken", reason="so HIDDEN") if termination == "raises" else call("confirm", question="so HIDDEN")
    sub_agent = build_sub_agent(
        "helper",
        tool_call,
        tools=[broken, confirm],
        middleware=[LaneTraceMiddleware(**RESTRICTIVE_OPTIONS[restriction])],
    )
    agent = build_deep_agent(
        build_task_call("helper"), subagents=[sub_agent], options=receiver_a.options, checkpointer=InMemorySaver()
    )
    with pytest.raises(RuntimeError) if termination == "raises" else contextlib.nullcontext():
        run(agent, config=THREAD_CONFIG)
    assert "HIDDEN" not in get_exported_text(receiver_a)
    root = get_single(receiver_a.roots)
    recorded_text = root.error if termination == "raises" else root.attributes.get("lanetrace.pause.payload", "")
    assert ("so *" in recorded_text) == (restriction == "redact")


@pytest.mark.parametrize("restriction", RESTRICTIVE_OPTIONS)
def test_error_that_quotes_sub_agent_error_follows_its_content_policy(receiver_a, restriction):
    sub_agent = build_agent(call("broken", reason="HIDDEN"), options=RESTRICTIVE_OPTIONS[restriction])

    @tool
    def ask() -> str:
        """Invoke the sub-agent and wrap its error."""
        try:
            return sub_agent.invoke({"messages": "Hi"})
        except RuntimeError as error:
            raise ValueError(f"The sub-agent raised {error}") from None

    with pytest.raises(ValueError, match="HIDDEN"):
        build_agent(call("ask"), tools=[ask], options=receiver_a.options).invoke({"messages": "Hi"})
    assert "HIDDEN" not in get_exported_text(receiver_a)
    assert "ValueError" in get_exported_text(receiver_a)


@pytest.mark.parametrize("restriction", RESTRICTIVE_OPTIONS)
def test_workflow_follows_content_policy_of_its_agents(receiver_a, restriction):
    instrument(**receiver_a.options)
    restricted_agent = build_agent(
        "The HIDDEN answer", options={**receiver_a.options, **RESTRICTIVE_OPTIONS[restriction]}
    )
    build_sequential_graph(restricted_agent=restricted_agent).compile().invoke({"messages": "A HIDDEN question"})
    assert "HIDDEN" not in get_exported_text(receiver_a)
    assert ("gen_ai.output.messages" in get_single(receiver_a.roots).attributes) == (restriction == "redact")


def test_inner_middleware_only_restricts_content_and_prices_only_its_calls(receiver_a, receiver_b):
    inner_options = {
        **receiver_b.options,
        "capture_content": True,
        "limits": Limits(result=8, output=5000),
        "redact": lambda text: text.replace("INNER", "*"),
        "prices": {"scripted": {"input": 0, "output": 1e6}},
    }
    sub_agent = build_sub_agent(
        "helper", ASK_WEATHER, "OUTER INNER " + "x" * 400, middleware=[LaneTraceMiddleware(**inner_options)]
    )
    outer_options = {**receiver_a.options, "redact": lambda text: text.replace("OUTER", "#")}
    build_deep_agent(build_task_call("helper"), "Done.", subagents=[sub_agent], options=outer_options).invoke(
        {"messages": "Hi"}
    )
    assert get_exported_text(receiver_a)
    assert serialize_requests(receiver_b) == ""
    first_chat, tool_call, last_chat = get_single(
        [span for span, _ in get_single(receiver_a.roots).walk() if "agent helper" in span.name]
    ).children
    assert tool_call.attributes["gen_ai.tool.call.result"] == "Sunny i…"
    assert "# * xx" in last_chat.attributes["gen_ai.output.messages"]
    assert "x" * 241 not in last_chat.attributes["gen_ai.output.messages"]
    assert first_chat.attributes["lanetrace.cost_usd"] == 20
    assert "lanetrace.cost_usd" not in get_single(receiver_a.roots).children[0].attributes


def test_inner_middleware_without_limits_keeps_outer_limits(traced):
    sub_agent = build_sub_agent("helper", "x" * 400, middleware=[LaneTraceMiddleware()])
    options = {"limits": Limits(output=1000)}
    build_deep_agent(build_task_call("helper"), "Done.", subagents=[sub_agent], options=options).invoke(
        {"messages": "Hi"}
    )
    assert (
        "x" * 400
        in get_single(get_single(traced.named("invoke_agent helper")).children).attributes["gen_ai.output.messages"]
    )


@pytest.mark.parametrize("concurrency", ["thread", "task"])
def test_copied_context_injects_tool_span_after_tool_returns(receiver_a, concurrency):
    headers = {}
    contexts = []

    @tool
    def launch() -> str:
        """Copy the current context."""
        contexts.append(contextvars.copy_context())
        return "Launched"

    agent = build_agent(call("launch"), "Done.", tools=[launch], options=receiver_a.options)
    agent.invoke({"messages": "Hi"}) if concurrency == "thread" else asyncio.run(agent.ainvoke({"messages": "Hi"}))
    contexts[0].run(propagate.inject, headers)
    assert flush(60)
    assert get_single(receiver_a.roots).children[1].span_id in headers["traceparent"]


def test_each_resume_by_interrupt_id_records_its_own_decision(traced, run):
    @tool
    def interrupt_twice() -> str:
        """Request approval twice."""
        return str([interrupt({"type": "tool_approval", "name": "interrupt_twice"}) for _ in range(2)])

    agent = build_agent(call("interrupt_twice"), "Done.", tools=[interrupt_twice], checkpointer=InMemorySaver())
    run(agent, config=THREAD_CONFIG)
    for decision in ("approve", "edit"):
        interrupt_id = get_single(agent.get_state(THREAD_CONFIG).interrupts).id
        run(agent, Command(resume={interrupt_id: {"type": decision}}), THREAD_CONFIG)
    assert [root.attributes.get("lanetrace.resume.decisions") for root in traced.roots] == [None, ["approve"], ["edit"]]


@pytest.mark.parametrize("concurrency", ["threads", "tasks"])
def test_concurrent_runs_with_same_run_id_are_isolated(receiver_a, receiver_b, concurrency):
    barrier = threading.Barrier(2)

    def wait_for_other_run(messages):
        if concurrency == "threads":
            barrier.wait(30)
        return ASK_WEATHER

    config = {"run_id": uuid.uuid4()}
    runs = [
        (
            build_agent(
                model=ScriptedModel(wait_for_other_run, "Sunny.", delay=0.02), options=receiver.options, name=name
            ),
            name.upper(),
        )
        for receiver, name in ((receiver_a, "tenant_a"), (receiver_b, "tenant_b"))
    ]

    async def run_tasks():
        await asyncio.gather(*(agent.ainvoke({"messages": question}, config) for agent, question in runs))

    if concurrency == "tasks":
        asyncio.run(run_tasks())
    else:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda run: run[0].invoke({"messages": run[1]}, config), runs))
    assert (get_span_names(receiver_a), get_span_names(receiver_b)) == (
        build_expected_names("tenant_a"),
        build_expected_names("tenant_b"),
    )
    assert "TENANT_B" not in get_exported_text(receiver_a)
    assert "TENANT_A" not in get_exported_text(receiver_b)


@pytest.mark.parametrize("method_name", ["stream", "astream"])
@pytest.mark.parametrize("stream_mode", ["values", "messages"])
def test_interleaved_agent_streams_with_same_run_id_are_isolated(receiver_a, receiver_b, method_name, stream_mode):
    config = {"run_id": uuid.uuid4()}
    # Parallel tool calls run in a thread pool.
    agent_a = build_agent([ASK_WEATHER, ASK_WEATHER], "Sunny.", options=receiver_a.options, name="tenant_a")
    agent_b = build_agent(ASK_WEATHER, call("broken", reason="TENANT_B"), options=receiver_b.options, name="tenant_b")
    streams = [
        getattr(agent, method_name)({"messages": agent.name.upper()}, config, stream_mode=stream_mode)
        for agent in (agent_a, agent_b)
    ]

    async def interleave_streams():
        while streams:
            stream = streams.pop(0)
            with contextlib.suppress(RuntimeError):
                if next(stream, None) if method_name == "stream" else await anext(stream, None):
                    streams.append(stream)

    asyncio.run(interleave_streams())
    assert sorted(get_span_names(receiver_a)) == sorted([*build_expected_names("tenant_a"), "execute_tool weather"])
    assert get_span_names(receiver_b) == [*build_expected_names("tenant_b"), "execute_tool broken"]
    assert [
        get_single(receiver.roots).attributes["lanetrace.run.end_reason"] for receiver in (receiver_a, receiver_b)
    ] == ["answered", "raised"]
    assert "TENANT_B" not in get_exported_text(receiver_a)
    assert "TENANT_A" not in get_exported_text(receiver_b)


def test_interleaved_chain_streams_with_same_run_id_are_isolated(traced):
    def call_model_twice(questions):
        for question in questions:
            for _ in range(2):
                yield ScriptedModel(question).invoke(question).text

    instrument()
    config = {"run_id": uuid.uuid4()}
    streams = [RunnableGenerator(call_model_twice).stream(question, config) for question in ("TENANT_A", "TENANT_B")]
    list(zip(*streams, strict=True))
    outputs = [
        [parse_attribute(span, "gen_ai.output.messages")[0]["parts"][0]["content"] for span, _ in root.walk()]
        for root in traced.roots
    ]
    assert outputs == [["TENANT_ATENANT_A", "TENANT_A", "TENANT_A"], ["TENANT_BTENANT_B", "TENANT_B", "TENANT_B"]]


@pytest.mark.parametrize("runnable_type", ["model", "tool", "chain"])
@pytest.mark.parametrize("first_to_finish", ["tenant_a", "tenant_b"])
def test_concurrent_calls_with_same_run_id_in_tools_of_two_tenants_are_isolated(
    receiver_a, receiver_b, runnable_type, first_to_finish
):
    config = {"run_id": uuid.uuid4()}
    barrier = threading.Barrier(2)
    first_call_finished = threading.Event()

    def build_tenant_agent(name, receiver):
        def run_call(_):
            barrier.wait(30)
            assert name == first_to_finish or first_call_finished.wait(30)
            return ScriptedModel(name.upper()).invoke(name.upper()).text if runnable_type != "model" else name.upper()

        @tool
        def lookup(query: str) -> str:
            """Run the inner call."""
            return run_call(query)

        @tool
        def outer() -> str:
            """Invoke a runnable with an explicit `run_id`."""
            runnables = {"model": ScriptedModel(run_call), "tool": lookup, "chain": RunnableLambda(run_call)}
            runnables[runnable_type].invoke("Hi", {**config})
            first_call_finished.set()
            return "Ok."

        return build_agent(call("outer"), "Done.", tools=[outer], options=receiver.options, name=name)

    agents = [build_tenant_agent("tenant_a", receiver_a), build_tenant_agent("tenant_b", receiver_b)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda agent: agent.invoke({"messages": "Hi"}), agents))
    expected_names = ["execute_tool lookup"] * (runnable_type == "tool") + ["chat scripted"] * 2
    assert (
        get_span_names(receiver_a)[1:]
        == get_span_names(receiver_b)[1:]
        == ["chat scripted", "execute_tool outer", *expected_names]
    )
    assert ("TENANT_A" in get_exported_text(receiver_a), "TENANT_B" in get_exported_text(receiver_a)) == (True, False)
    assert ("TENANT_A" in get_exported_text(receiver_b), "TENANT_B" in get_exported_text(receiver_b)) == (False, True)


@pytest.mark.parametrize("shared_with", ["the run", "a call"])
@pytest.mark.parametrize("call_type", ["model", "stream", "tool", "failing tool", "retriever"])
def test_untraced_call_with_run_id_of_traced_operation_is_ignored(receiver_a, shared_with, call_type):
    run_id = uuid.uuid4()

    @tool
    def consult(question: str) -> str:
        """Make calls whose `parent_run_id` is the id of this call."""
        return (RunnableLambda(str) | ScriptedModel("TENANT_B")).invoke(question).text

    class ToolRetriever(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(consult.invoke(query))]

    untraced_calls = {
        "model": lambda: ScriptedModel("TENANT_B").invoke("Hi", {"run_id": run_id}),
        "stream": lambda: list(ScriptedModel("TENANT_B").stream("Hi", {"run_id": run_id})),
        "tool": lambda: consult.invoke("TENANT_B", {"run_id": run_id}),
        "failing tool": lambda: broken.invoke("TENANT_B", {"run_id": run_id}),
        "retriever": lambda: ToolRetriever().invoke("TENANT_B", run_id=run_id),
    }

    def run_untraced_call(messages):
        with contextlib.suppress(RuntimeError):
            contextvars.Context().run(untraced_calls[call_type])
        return "TENANT_A"

    @tool
    def ask() -> str:
        """Call a model."""
        return ScriptedModel(run_untraced_call).invoke("Hi", {"run_id": run_id} if shared_with == "a call" else {}).text

    config = {"run_id": run_id} if shared_with == "the run" else {}
    build_agent(call("ask"), "Done.", tools=[ask], options=receiver_a.options).invoke({"messages": "Hi"}, config)
    assert "TENANT_B" not in get_exported_text(receiver_a)
    root = get_single(receiver_a.roots)
    assert [get_message_text(span, "gen_ai.output.messages") for span in (root, *root.children[1].children)] == [
        "Done.",
        "TENANT_A",
    ]
    assert not any("gen_ai.request.stream" in span.attributes for span in receiver_a.spans)


def test_late_end_of_cancelled_call_does_not_end_next_call_with_same_run_id(receiver_a, receiver_b):
    run_id = uuid.uuid4()
    call_started = threading.Event()
    call_released = threading.Event()
    call_ended = threading.Event()

    def invoke_agent(response, receiver):
        @tool
        def ask() -> str:
            """Call a model, in a thread that cannot be cancelled."""
            text = ScriptedModel(response).invoke("Hi", {"run_id": run_id}).text
            call_ended.set()
            return text

        return build_agent(call("ask"), "Done.", tools=[ask], options=receiver.options).ainvoke({"messages": "Hi"})

    async def cancel_and_invoke_again():
        first_task = asyncio.create_task(
            invoke_agent(lambda _: call_started.set() or (call_released.wait(30) and "TENANT_B"), receiver_b)
        )
        await asyncio.to_thread(call_started.wait, 30)
        first_task.cancel()
        await asyncio.wait([first_task])
        await invoke_agent(lambda _: call_released.set() or (call_ended.wait(30) and "TENANT_A"), receiver_a)

    asyncio.run(cancel_and_invoke_again())
    assert "TENANT_B" not in get_exported_text(receiver_a)
    chat = get_single(get_single(receiver_a.roots).children[1].children)
    assert get_message_text(chat, "gen_ai.output.messages") == "TENANT_A"


@pytest.mark.parametrize("runnable_type", ["tool", "chain"])
def test_late_child_call_does_not_join_next_call_with_same_run_id(receiver_a, receiver_b, runnable_type):
    run_id = uuid.uuid4()
    contexts = []

    def invoke_agent(callback, receiver):
        @tool
        def lookup(query: str) -> str:
            """Run the callback."""
            return callback(query)

        @tool
        def outer() -> str:
            """Invoke a runnable with an explicit `run_id`."""
            {"tool": lookup, "chain": RunnableLambda(callback)}[runnable_type].invoke("Hi", {"run_id": run_id})
            return "Ok."

        build_agent(call("outer"), "Done.", tools=[outer], options=receiver.options).invoke({"messages": "Hi"})

    def run_late_call(query):
        get_single(contexts).run(ScriptedModel("TENANT_B").invoke, "TENANT_B")
        return ScriptedModel("TENANT_A").invoke(query).text

    invoke_agent(lambda query: contexts.append(contextvars.copy_context()), receiver_b)
    invoke_agent(run_late_call, receiver_a)
    assert ("TENANT_A" in get_exported_text(receiver_a), "TENANT_B" in get_exported_text(receiver_a)) == (True, False)
    assert get_span_names(receiver_a).count("chat scripted") == get_span_names(receiver_b).count("chat scripted") == 3


@pytest.mark.parametrize("late_runnable", [ScriptedModel("TENANT_B"), RunnableLambda(str) | ScriptedModel("TENANT_B")])
def test_late_child_of_untraced_chain_does_not_join_run_with_same_run_id(receiver_a, late_runnable):
    config = {"run_id": uuid.uuid4()}
    contexts = []

    def run_late_calls(messages):
        for _ in range(40):
            get_single(contexts).run(late_runnable.invoke, "TENANT_B")
        return ASK_WEATHER

    agent_a = build_agent(run_late_calls, "Sunny.", options=receiver_a.options, name="tenant_a")
    RunnableLambda(lambda _: contexts.append(contextvars.copy_context())).invoke("Hi", config)
    stream = agent_a.stream({"messages": "Hi"}, config)
    while contextvars.copy_context().run(next, stream, None):  # as a server reads a streamed response
        pass
    assert get_span_names(receiver_a) == build_expected_names("tenant_a")


def test_call_under_opentelemetry_context_of_another_run_stays_in_its_run(receiver_a, receiver_b):
    saved_contexts = []

    @tool
    def save_context() -> str:
        """Save the OpenTelemetry context."""
        saved_contexts.append(context.get_current())
        return "Ok."

    @tool
    def attach_context() -> str:
        """Call a model in the saved context."""
        token = context.attach(get_single(saved_contexts))
        text = (RunnableLambda(str) | ScriptedModel("TENANT_A")).invoke("Hi").text
        text += ScriptedModel("Hi").invoke("Hi").text
        context.detach(token)
        return text

    build_agent(call("save_context"), "Done.", tools=[save_context], options=receiver_b.options).invoke(
        {"messages": "Hi"}
    )
    build_agent(call("attach_context"), "Done.", tools=[attach_context], options=receiver_a.options).invoke(
        {"messages": "Hi"}
    )
    assert [get_span_names(receiver).count("chat scripted") for receiver in (receiver_a, receiver_b)] == [4, 2]


@pytest.mark.parametrize("is_instrumented", [False, True])
def test_run_id_that_is_open_twice_in_one_invocation_fails_closed(traced, caplog, is_instrumented):
    config = {"run_id": uuid.uuid4()}
    if is_instrumented:
        instrument()

    @tool
    def run_agents() -> str:
        """Run two agents with the config of this one."""
        agents = [build_agent("HIDDEN", options={"capture_content": False}) for _ in range(2)]
        list(zip(*(agent.stream({"messages": "HIDDEN"}, config) for agent in agents), strict=True))
        return "Ok."

    build_agent(call("run_agents"), "Done.", tools=[run_agents]).invoke({"messages": "Hi"}, config)
    assert [span.name for span in traced.spans][1:] == ["chat scripted", "execute_tool run_agents", "chat scripted"]
    assert get_message_text(get_single(traced.roots), "gen_ai.output.messages") == "Done."
    assert "HIDDEN" not in str([span.attributes for span in traced.spans])
    assert "same run_id" in get_single(caplog.messages)


def test_sibling_calls_with_same_run_id_do_not_share_output(traced):
    run_id = uuid.uuid4()

    @tool
    def ask() -> str:
        """Interleave two model streams."""
        streams = [ScriptedModel(f"{word} " * 3).stream("Hi", {"run_id": run_id}) for word in ("ONE", "TWO")]
        list(zip(*streams, strict=True))
        return "Ok."

    build_agent(call("ask"), "Done.", tools=[ask]).invoke({"messages": "Hi"})
    first_call = get_single(get_single(traced.named("execute_tool ask")).children)
    assert first_call.attributes["lanetrace.outcome"] == "abandoned"
    assert "TWO" not in str([span.attributes for span in traced.spans])


@pytest.mark.parametrize("runnable_type", ["tool", "chain"])
def test_run_id_reused_later_in_one_invocation_does_not_mix_tenants(receiver_a, receiver_b, runnable_type):
    run_id = uuid.uuid4()
    contexts = []

    def build_tenant_agent(callback, receiver):
        runnable = {"tool": tool("lookup", description="Look up.")(callback), "chain": RunnableLambda(callback)}[
            runnable_type
        ]
        outer = tool("outer", description="Call.")(lambda: runnable.invoke("Hi", {"run_id": run_id}))
        return build_agent(call("outer"), "Done.", tools=[outer], options=receiver.options)

    def save_context(query: str):
        contexts.append(contextvars.copy_context())

    def run_late_call(query: str):
        get_single(contexts).run(ScriptedModel("TENANT_B").invoke, "TENANT_B")
        return ScriptedModel("TENANT_A").invoke(query).text

    agent_b = build_tenant_agent(save_context, receiver_b)
    agent_a = build_tenant_agent(run_late_call, receiver_a)
    nodes = {
        "tenant_b": lambda _: agent_b.invoke({"messages": "Hi"}),
        "tenant_a": lambda _: agent_a.invoke({"messages": "Hi"}),
    }
    build_sequential_graph(**nodes).compile().invoke({"messages": "Hi"})
    assert ("TENANT_A" in get_exported_text(receiver_a), "TENANT_B" in get_exported_text(receiver_a)) == (True, False)
    assert get_span_names(receiver_a).count("chat scripted") == get_span_names(receiver_b).count("chat scripted") == 3


def test_cancelled_untraced_calls_leave_no_open_operation(traced):
    class BlockingRetriever(BaseRetriever):
        def _get_relevant_documents(self, query):
            return []

        async def _aget_relevant_documents(self, query):
            await asyncio.Event().wait()

    async def cancel_calls():
        for runnable in (
            BlockingRetriever(),
            ScriptedModel("Hi", delay=60),
            create_retriever_tool(BlockingRetriever(), "search", "Search."),
        ):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(runnable.ainvoke("Hi"), 0.05)

    agent = build_agent()  # registers the callback handlers
    asyncio.run(cancel_calls())
    gc.collect()
    open_operations = get_runtime().get_service(OpenOperations).get_operations()
    spans = list(traced.spans)
    agent.invoke({"messages": "Hi"})
    assert traced.spans  # the control run proves that spans are captured
    assert (open_operations, spans) == ([], [])


def test_each_input_of_batch_with_one_run_id_has_its_own_chain_span(traced):
    instrument()
    (RunnableLambda(str) | ScriptedModel("Hi")).batch(["A", "B"], [{"run_id": uuid.uuid4()}] * 2)
    assert traced.tree().splitlines() == ["invoke_workflow RunnableSequence", "  chat scripted"] * 2


def test_interleaved_model_streams_with_same_run_id_are_isolated(traced):
    instrument()
    run_id = uuid.uuid4()
    stream_a, stream_b = (
        ScriptedModel(f"{word} " * 3).stream("Hi", {"run_id": run_id}) for word in ("TENANT_A", "TENANT_B")
    )
    for stream in (stream_a, stream_b, stream_a, stream_b):
        next(stream)
    stream_b.close()
    list(stream_a)
    outputs = [get_message_text(root, "gen_ai.output.messages").split() for root in traced.roots]
    assert sorted(outputs) == [["TENANT_A"] * 3, ["TENANT_B"] * 2]


@pytest.mark.extended
def test_stream_abandoned_on_closed_event_loop_ends_as_cancelled():
    # Use a subprocess: pytest retains the frames of the errors that LangGraph raises during garbage collection.
    result = run_python("""
        import asyncio, gc, uuid
        from support.agents import build_agent
        from lanetrace_otel._runtime import get_runtime
        from lanetrace_otel._tracing.open_operations import OpenOperations
        from lanetrace_otel.testing import capture

        with capture() as traced:
            for mode in ("values", "updates", "messages"):
                stream = build_agent().astream({"messages": "Hi"}, {"run_id": uuid.uuid4()}, stream_mode=mode)
                loop = asyncio.new_event_loop()
                loop.run_until_complete(anext(stream))
                loop.close()
            del stream, loop
            gc.collect()
        open_operations = get_runtime().get_service(OpenOperations).get_operations()
        print([root.attributes["lanetrace.run.end_reason"] for root in traced.roots], open_operations)
    """)
    assert result.stdout == "['cancelled', 'cancelled', 'cancelled'] []\n"


def test_large_metadata_is_not_retained(traced):
    agent = build_agent(options={"metadata_keys": ["note"]})
    agent.invoke({"messages": "Hi"})
    tracemalloc.start()
    for index in range(5):
        agent.invoke({"messages": "Hi"}, {"metadata": {"note": str(index) * 10_000_000}})
    gc.collect()
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 5_000_000
    assert len(traced.roots[-1].attributes["lanetrace.metadata.note"]) == 128


def test_cancelled_run_ends_calls_that_have_no_end_callback(traced):
    """A sync tool continues in its thread after the task that awaits it is cancelled."""
    entered = threading.Event()
    released = threading.Event()

    def block_until_released(messages):
        entered.set()
        released.wait(30)
        return "Late"

    ask = tool("ask", description="Call a model.")(
        lambda: ScriptedModel(block_until_released, model="inner").invoke("Hi").text
    )

    async def cancel_run():
        task = asyncio.create_task(build_agent(call("ask"), tools=[ask]).ainvoke({"messages": "Hi"}))
        await asyncio.to_thread(entered.wait)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        outcomes = [span.attributes["lanetrace.outcome"] for span in traced.named("chat inner")]
        released.set()
        return outcomes

    assert asyncio.run(cancel_run()) == ["cancelled"]
    assert len(traced.named("chat inner")) == 1


@pytest.mark.parametrize("restriction", RESTRICTIVE_OPTIONS)
def test_workflow_inside_tool_follows_content_policy_of_its_agents(receiver_a, restriction):
    workflow = build_sequential_graph(
        restricted_agent=build_agent("The HIDDEN answer", options=RESTRICTIVE_OPTIONS[restriction])
    ).compile()
    build_agent(call("ask"), "Done.", tools=[build_invoking_tool(workflow)], options=receiver_a.options).invoke(
        {"messages": "Hi"}
    )
    assert "HIDDEN" not in get_exported_text(receiver_a)
    assert "invoke_workflow LangGraph" in get_span_names(receiver_a)


@pytest.mark.parametrize("node_type", ["the agent", "a function"])
@pytest.mark.parametrize("restriction", ["content disabled", "another receiver"])
def test_resumed_workflow_omits_checkpointed_content_of_restricted_agent(
    receiver_a, receiver_b, restriction, node_type
):
    instrument(**receiver_a.options)
    options = receiver_b.options
    if restriction != "another receiver":
        options = {**receiver_a.options, **RESTRICTIVE_OPTIONS[restriction]}
    restricted_agent = build_agent("HIDDEN", options=options)
    first_node = (
        restricted_agent if node_type == "the agent" else (lambda state, run=restricted_agent.invoke: run(state))
    )
    workflow = build_sequential_graph(first=first_node, ask=lambda state: interrupt("Send?") and None).compile(
        InMemorySaver()
    )
    workflow.invoke({"messages": "Hi"}, THREAD_CONFIG)
    assert workflow.invoke(Command(resume="Yes"), THREAD_CONFIG)["messages"][-1].text == "HIDDEN"
    assert "HIDDEN" not in get_exported_text(receiver_a)


def test_middleware_overrides_instrument_inside_instrumented_agent(receiver_a, receiver_b):
    instrument(**receiver_a.options)
    agent_b = build_agent(call("weather", city="TENANT_B"), "Sunny.", options=receiver_b.options, name="tenant_b")
    create_agent(ScriptedModel(call("ask"), "Done."), [build_invoking_tool(agent_b)]).invoke({"messages": "Hi"})
    assert "TENANT_B" not in get_exported_text(receiver_a)
    assert get_span_names(receiver_b) == build_expected_names("tenant_b")


@pytest.mark.parametrize("restriction", RESTRICTIVE_OPTIONS)
def test_error_of_restricted_agent_is_omitted_from_tool_message(receiver_a, restriction):
    sub_agent = build_agent(RuntimeError("the HIDDEN cause"), options=RESTRICTIVE_OPTIONS[restriction])
    agent = build_agent(
        call("ask"),
        "Ok",
        tools=[build_invoking_tool(sub_agent)],
        options=receiver_a.options,
        after=[ToolRetryMiddleware(max_retries=0)],
    )
    assert "HIDDEN" in agent.invoke({"messages": "Hi"})["messages"][-2].text
    assert "HIDDEN" not in get_exported_text(receiver_a)


def test_secret_detected_in_one_agent_of_workflow_is_masked_in_next(receiver_a):
    first, second = (
        build_agent(response, options=receiver_a.options)
        for response in ("password=Zk3vQ9xLm2Rt", "It is Zk3vQ9xLm2Rt")
    )
    build_sequential_graph(first=first, second=lambda _: second.invoke({"messages": "Hi"})).compile().invoke(
        {"messages": "Hi"}
    )
    assert "Zk3vQ9xLm2Rt" not in get_exported_text(receiver_a)


def test_thread_with_only_opentelemetry_context_follows_content_policy_of_tool(receiver_a):
    def call_model(tool_context):
        context.attach(tool_context)  # as OpenTelemetry's threading instrumentor does
        ScriptedModel("HIDDEN").invoke("HIDDEN")

    @tool
    def ask() -> str:
        """Call a model in a worker thread."""
        with ThreadPoolExecutor() as pool:
            return str(pool.submit(call_model, context.get_current()).result())

    instrument(**receiver_a.options)
    build_agent(call("ask"), "Ok", tools=[ask], options={**receiver_a.options, "capture_content": False}).invoke(
        {"messages": "Hi"}
    )
    assert "HIDDEN" not in get_exported_text(receiver_a)
    assert len(get_single(receiver_a.roots).children[1].children) == 1
