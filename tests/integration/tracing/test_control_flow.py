"""LangGraph's own control flow: timeouts, retries, caches, error handlers, drains, pauses and replays."""

import asyncio
import contextlib
import pickle

import pytest
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained, NodeCancelledError, NodeTimeoutError
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, interrupt

from lanetrace_otel import instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import build_agent, get_single, run_python
from support.middleware import parametrize_modes

QUESTION = {"messages": "Hello"}
THREAD = {"configurable": {"thread_id": "t"}}
RETRY = RetryPolicy(initial_interval=0, jitter=False, max_attempts=3, retry_on=Exception)
TIMEOUT_SECONDS = 0.1
TIMEOUTS = {
    "run": TIMEOUT_SECONDS,
    "idle": TimeoutPolicy(idle_timeout=TIMEOUT_SECONDS),
    "heartbeat": TimeoutPolicy(idle_timeout=TIMEOUT_SECONDS, refresh_on="heartbeat"),
}


@pytest.fixture(autouse=True)
def instrument_process(traced):
    instrument()


@pytest.fixture(params=["invoke", "ainvoke"])
def invoke_graph(request):
    if request.param == "invoke":
        return lambda graph, *args, **kwargs: graph.invoke(*args, **kwargs)
    return lambda graph, *args, **kwargs: asyncio.run(graph.ainvoke(*args, **kwargs))


def skip_update(state):
    return None


def write_default_answer(state):
    return {"messages": [("ai", "Try again later.")]}


def call_failing_model(state):
    return {"messages": ScriptedModel(ConnectionError("Model down")).invoke("Hello")}


async def wait_forever(state):
    await asyncio.Event().wait()


def wrap_async(node):
    async def call_node(state):
        return node(state)

    return call_node


def build_failing_node(failure_count):
    errors = [ConnectionError("Unavailable") for _ in range(failure_count)]

    def raise_next_error(state):
        if errors:
            raise errors.pop()

    return raise_next_error


def build_graph(first_node, **node_options):
    builder = StateGraph(MessagesState).add_node("first", first_node, **node_options).add_node("second", skip_update)
    return builder.add_edge(START, "first").add_edge("first", "second")


def get_values(spans, attribute):
    return [span.attributes.get(attribute) for span in spans]


def get_end_reasons(traced):
    return get_values(traced.roots, "lanetrace.run.end_reason")


def get_keys(span, prefix):
    return [key for key in span.attributes if key.startswith(prefix)]


def assert_timed_out(span):
    assert span.attributes["lanetrace.outcome"] == "error"
    assert span.attributes["error.type"] == "langgraph.errors.NodeTimeoutError"
    assert span.error is not None


def assert_not_resumed(span):
    assert get_keys(span, "lanetrace.resume.") == []
    assert span.links == []


@pytest.mark.parametrize("kind", TIMEOUTS)
def test_timed_out_step_is_an_error(traced, kind):
    with pytest.raises(NodeTimeoutError):
        asyncio.run(build_graph(wait_forever, timeout=TIMEOUTS[kind]).compile().ainvoke(QUESTION))
    assert_timed_out(get_single(traced.named("step first")))
    assert get_end_reasons(traced) == ["raised"]
    assert traced.roots[0].attributes["lanetrace.total.errors"] == 1


@pytest.mark.parametrize("kind", ["run", "idle"])
def test_each_timed_out_attempt_is_an_error_despite_error_handler(traced, kind):
    builder = build_graph(wait_forever, timeout=TIMEOUTS[kind], retry_policy=RETRY, error_handler=write_default_answer)
    asyncio.run(builder.compile().ainvoke(QUESTION))
    attempts = traced.named("step first")
    assert get_values(attempts, "lanetrace.attempt") == [1, 2, 3]
    for attempt in attempts:
        assert_timed_out(attempt)
    assert get_end_reasons(traced) == ["answered"]
    assert traced.roots[0].error is None


def test_default_timeout_is_an_error_of_step_with_open_model_call(traced):
    async def call_slow_model(state):
        await ScriptedModel("Late", delay=60).ainvoke("Hello")

    builder = StateGraph(MessagesState).set_node_defaults(timeout=0.3, error_handler=wrap_async(write_default_answer))
    asyncio.run(builder.add_node("first", call_slow_model).add_edge(START, "first").compile().ainvoke(QUESTION))
    step = get_single(traced.named("step first"))
    assert_timed_out(step)
    assert [child.name for child in step.children] == ["chat scripted"]


def test_node_timeout_in_sync_run_ends_with_raised(traced):
    with pytest.raises(ValueError, match="only supported for async"):
        build_graph(wait_forever, timeout=1).compile().invoke(QUESTION)
    assert get_end_reasons(traced) == ["raised"]


@pytest.mark.parametrize("timeout", [None, 60, TimeoutPolicy(idle_timeout=60)], ids=["none", "run", "idle"])
def test_cancellation_by_caller_is_not_a_timeout(traced, timeout):
    async def cancel_run():
        started = asyncio.Event()

        async def signal_and_wait(state):
            started.set()
            await wait_forever(state)

        running = asyncio.create_task(build_graph(signal_and_wait, timeout=timeout).compile().ainvoke(QUESTION))
        await started.wait()
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running

    asyncio.run(cancel_run())
    assert get_values(traced.spans, "lanetrace.outcome") == ["cancelled", "cancelled"]


def test_sibling_of_timed_out_step_is_cancelled(traced):
    builder = build_graph(wait_forever, timeout=TIMEOUT_SECONDS).add_node("sibling", wait_forever, timeout=60)
    with pytest.raises(NodeTimeoutError):
        asyncio.run(builder.add_edge(START, "sibling").compile().ainvoke(QUESTION))
    assert get_values(traced.named("step sibling"), "lanetrace.outcome") == ["cancelled"]
    assert_timed_out(get_single(traced.named("step first")))


def test_node_that_raises_cancelled_error_is_an_error(traced):
    async def raise_cancelled(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError):
        asyncio.run(build_graph(raise_cancelled).compile().ainvoke(QUESTION))
    assert get_end_reasons(traced) == ["raised"]
    assert get_values(traced.named("step first"), "lanetrace.outcome") == ["error"]


@parametrize_modes("invoke", "ainvoke")
def test_retried_node_has_attempt_numbers(traced, run):
    run(build_graph(build_failing_node(2), retry_policy=RETRY).compile())
    attempts = traced.named("step first")
    assert get_values(attempts, "lanetrace.outcome") == ["error", "error", "completed"]
    assert get_values(attempts, "lanetrace.attempt") == [1, 2, 3]
    assert get_values(traced.named("step second"), "lanetrace.attempt") == [None]
    assert get_end_reasons(traced) == ["answered"]


def test_node_that_loops_after_handled_error_is_not_an_attempt(traced):
    builder = build_graph(build_failing_node(1), error_handler=lambda state: Command(goto="first"))
    builder.compile().invoke(QUESTION)
    failed, repeated = traced.named("step first")
    assert failed.error == "Unavailable"
    assert "lanetrace.attempt" not in repeated.attributes


def test_each_send_counts_its_own_attempts_and_deferred_node_runs_last(traced, invoke_graph):
    nodes = [build_failing_node(1), build_failing_node(0), build_failing_node(0)]
    builder = StateGraph(MessagesState).add_node("work", lambda index: nodes[index](None), retry_policy=RETRY)
    builder.add_node("join", skip_update, defer=True).add_edge("work", "join")
    builder.add_conditional_edges(START, lambda state: [Send("work", index) for index in range(3)])
    invoke_graph(builder.compile(), QUESTION)
    assert [span.name for span in traced.roots[0].children] == ["step work"] * 4 + ["step join"]
    assert sorted(span.attributes.get("lanetrace.attempt", 0) for span in traced.named("step work")) == [0, 0, 1, 2]


def test_retry_of_node_with_checkpointed_agent_is_not_a_resume(traced):
    responses = iter([ConnectionError("Model down"), "Hi"])
    agent = build_agent(lambda _: next(responses), name="helper")
    build_graph(agent, retry_policy=RETRY).compile(InMemorySaver()).invoke(QUESTION, THREAD)
    assert get_values(traced.named("invoke_agent helper"), "lanetrace.run.end_reason") == ["raised", "answered"]
    assert get_end_reasons(traced) == ["answered"]
    for span in traced.spans:
        assert_not_resumed(span)


def test_cached_node_adds_no_model_call(traced, invoke_graph):
    builder = build_graph(
        lambda state: {"messages": ScriptedModel("Hi").invoke("Hello")},
        cache_policy=CachePolicy(key_func=lambda state: "key"),
    )
    graph = builder.compile(cache=InMemoryCache())
    invoke_graph(graph, QUESTION)
    invoke_graph(graph, QUESTION)
    assert len(traced.named("chat scripted")) == 1
    assert [span.name for span in traced.roots[1].children] == ["step second"]
    assert get_end_reasons(traced) == ["answered", "answered"]


@parametrize_modes("invoke", "ainvoke")
def test_error_handler_has_step_after_failed_step(traced, run):
    run(build_graph(build_failing_node(1), error_handler=write_default_answer).compile())
    failed, handler = get_single(traced.roots).children
    assert (failed.name, failed.error) == ("step first", "Unavailable")
    assert (handler.event, handler.error) == ("step", None)
    assert get_end_reasons(traced) == ["answered"]


@pytest.mark.parametrize("handled_by", ["error_handler", "except"])
@parametrize_modes("invoke", "ainvoke")
def test_handled_model_failure_ends_workflow_with_model_failed(traced, run, handled_by):
    def catch_model_failure(state):
        with contextlib.suppress(ConnectionError):
            return call_failing_model(state)
        return write_default_answer(state)

    if handled_by == "except":
        run(build_graph(catch_model_failure).compile())
    else:
        run(build_graph(call_failing_model, error_handler=write_default_answer).compile())
    assert get_end_reasons(traced) == ["model_failed"]
    assert traced.roots[0].error is not None
    assert traced.roots[0].attributes["lanetrace.total.errors"] == 1


def test_fallback_model_in_error_handler_ends_workflow_with_answered(traced):
    builder = build_graph(
        call_failing_model, error_handler=lambda state: {"messages": ScriptedModel("Hi").invoke("Hi")}
    )
    builder.compile().invoke(QUESTION)
    assert get_end_reasons(traced) == ["answered"]


@pytest.mark.parametrize("kind", ["workflow", "agent", "agent in workflow"])
def test_drained_run_is_not_paused_and_continuation_is_not_a_resume(traced, invoke_graph, kind):
    control = RunControl()
    drain = tool("drain", description="Request a drain.")(lambda: control.request_drain())
    if kind == "workflow":
        graph = build_graph(lambda state: control.request_drain()).compile(InMemorySaver())
    elif kind == "agent":
        graph = build_agent(call("drain"), "Done.", tools=[drain], checkpointer=InMemorySaver())
    else:
        graph = build_graph(build_agent(call("drain"), "Done.", tools=[drain])).compile(InMemorySaver())
    with pytest.raises(GraphDrained):
        invoke_graph(graph, QUESTION, THREAD, control=control)
    runs = [span for span in traced.spans if span.event in ("run", "workflow")]
    assert set(get_values(runs, "lanetrace.run.end_reason")) == {"drained"}
    assert set(get_values(runs, "lanetrace.run.status")) == {"interrupted"}
    assert [(span.error, get_keys(span, "lanetrace.pause.")) for span in runs] == [(None, [])] * len(runs)
    invoke_graph(graph, None, THREAD)
    assert get_end_reasons(traced) == ["drained", "answered"]
    assert_not_resumed(traced.roots[1])


def test_recovery_after_exception_is_not_a_resume(traced, invoke_graph):
    graph = build_graph(build_failing_node(1)).compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        invoke_graph(graph, QUESTION, THREAD)
    invoke_graph(graph, None, THREAD)
    assert get_end_reasons(traced) == ["raised", "answered"]
    assert_not_resumed(traced.roots[1])


@pytest.mark.parametrize("kind", ["replay", "fork", "finished thread"])
def test_time_travel_is_not_a_resume(traced, invoke_graph, kind):
    graph = build_graph(skip_update).compile(InMemorySaver())
    invoke_graph(graph, QUESTION, THREAD)
    config = next(state.config for state in graph.get_state_history(THREAD) if state.next == ("second",))
    if kind == "fork":
        config = graph.update_state(config, {"messages": "Another question"})
    invoke_graph(graph, None, THREAD if kind == "finished thread" else config)
    assert get_end_reasons(traced) == ["answered", "answered"]
    assert [span.name for span in traced.roots[1].children] == ([] if kind == "finished thread" else ["step second"])
    assert_not_resumed(traced.roots[1])


@pytest.mark.parametrize("breakpoint_option", [{"interrupt_before": ["second"]}, {"interrupt_after": ["first"]}])
def test_breakpoint_is_a_pause_and_continuation_links_to_it(traced, invoke_graph, breakpoint_option):
    graph = build_graph(skip_update).compile(InMemorySaver(), **breakpoint_option)
    invoke_graph(graph, QUESTION, THREAD)
    invoke_graph(graph, None, THREAD)
    assert get_end_reasons(traced) == ["paused", "answered"]
    paused, resumed = traced.roots
    assert resumed.links == [paused.span_id]
    assert "lanetrace.resume.value" not in resumed.attributes


def build_interrupting_agent(**options):
    ask = tool("ask", description="Ask the user.")(lambda: interrupt("Which city?") and "Answered")
    return build_agent(call("ask"), "Done.", tools=[ask], checkpointer=InMemorySaver(), options=options)


@pytest.mark.parametrize("value", ["Bergen", {"city": "Bergen"}], ids=["text", "object"])
@pytest.mark.parametrize("by_interrupt_id", [False, True])
def test_resumed_run_records_resume_value(traced, invoke_graph, value, by_interrupt_id):
    agent = build_interrupting_agent()
    pending = get_single(invoke_graph(agent, QUESTION, THREAD)["__interrupt__"])
    invoke_graph(agent, Command(resume={pending.id: value} if by_interrupt_id else value), THREAD)
    paused, resumed = traced.roots
    assert resumed.attributes["lanetrace.resume.pause_id"] == paused.attributes["lanetrace.pause.id"]
    assert "Bergen" in resumed.attributes["lanetrace.resume.value"]


@pytest.mark.parametrize("options", [{"capture_content": False}, {"redact": lambda text: text.replace("Bergen", "X")}])
def test_resume_value_is_content(traced, options):
    agent = build_interrupting_agent(**options)
    agent.invoke(QUESTION, THREAD)
    agent.invoke(Command(resume="Bergen"), THREAD)
    assert "Bergen" not in str(traced.roots[1].attributes)
    assert ("lanetrace.resume.value" in traced.roots[1].attributes) == ("redact" in options)


@pytest.mark.extended
def test_only_continuation_of_pause_is_a_resume_in_another_process(traced, tmp_path):
    code = """
        import contextlib, pickle, sys
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.runtime import RunControl
        from langgraph.types import interrupt

        saver, control = InMemorySaver(), RunControl()
        nodes = {"paused": lambda _: interrupt("City?"), "raised": lambda _: 1 / 0}
        nodes["drained"] = lambda _: control.request_drain()
        for thread_id, node in nodes.items():
            builder = StateGraph(MessagesState).add_node("first", node).add_node("second", lambda _: None)
            graph = builder.add_edge(START, "first").add_edge("first", "second").compile(saver)
            with contextlib.suppress(Exception):
                graph.invoke({"messages": "Hello"}, {"thread_id": thread_id}, control=control)
        with open(sys.argv[1], "wb") as file:
            pickle.dump([dict(saver.storage), dict(saver.writes), dict(saver.blobs)], file)
    """
    run_python(code, str(tmp_path / "checkpoints"))
    saver = InMemorySaver()
    tables = pickle.loads((tmp_path / "checkpoints").read_bytes())
    for table, rows in zip([saver.storage, saver.writes, saver.blobs], tables, strict=True):
        table.update(rows)
    graph = build_graph(skip_update).compile(saver)
    pause_id = graph.get_state({"configurable": {"thread_id": "paused"}}).tasks[0].id
    graph.invoke(None, {"thread_id": "raised"})
    graph.invoke(None, {"thread_id": "drained"})
    graph.invoke(Command(resume="Bergen"), {"thread_id": "paused"})
    recovered, continued, resumed = traced.roots
    assert_not_resumed(recovered)
    assert_not_resumed(continued)
    assert resumed.attributes["lanetrace.resume.pause_id"] == pause_id
    assert "Bergen" in resumed.attributes["lanetrace.resume.value"]


def test_retried_functional_task_has_attempt_numbers(traced):
    fetch = task(name="fetch", retry_policy=RETRY)(build_failing_node(1))

    @entrypoint()
    def fetch_twice(question):
        return [fetch(question).result(), fetch(question).result()]

    fetch_twice.invoke("Hello")
    assert get_values(traced.named("step fetch"), "lanetrace.attempt") == [1, 2, None]


def test_timed_out_functional_task_is_an_error(traced):
    @task(timeout=TIMEOUT_SECONDS)
    async def fetch(question):
        await wait_forever(question)

    @entrypoint()
    async def ignore_timeout(question):
        with contextlib.suppress(NodeTimeoutError):
            await fetch(question)

    asyncio.run(ignore_timeout.ainvoke("Hello"))
    assert_timed_out(get_single(traced.named("step fetch")))
