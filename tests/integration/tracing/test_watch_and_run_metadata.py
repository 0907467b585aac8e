"""`watch()`, `score()`, the caller's run metadata, repeat counts and prompt ids."""

import asyncio
import contextlib
import contextvars
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from lanetrace_otel import flush, score, watch
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, broken, build_agent, get_single, weather

PRICE_OPTIONS = {"prices": {"scripted": {"input": 1, "output": 2}}}
PARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def test_watch_reports_ids_end_reason_and_totals(traced, run):
    with watch() as watched:
        assert (watched.trace_id, watched.traceparent, watched.end_reason, watched.cost_usd) == (None,) * 4
        run(build_agent("Hi"))
        run(build_agent(options=PRICE_OPTIONS))
    run(build_agent())
    root = traced.roots[1]
    assert watched.trace_id == root.trace_id
    assert watched.traceparent.startswith(f"00-{root.trace_id}-{root.span_id}-")
    assert watched.end_reason == "answered"
    assert [watched.input_tokens, watched.output_tokens, watched.cost_usd] == [
        root.attributes[f"lanetrace.total.{name}"] for name in ("input_tokens", "output_tokens", "cost_usd")
    ]


def test_watch_tracks_open_stream_and_outermost_workflow(traced):
    workflow = StateGraph(MessagesState).add_node("a", build_agent()).add_edge(START, "a").compile()
    with watch() as outer:
        with watch() as watched:
            stream = build_agent().stream({"messages": "Hi"})
            next(stream)
            assert (bool(watched.trace_id), watched.end_reason, watched.output_tokens) == (True, None, 20)
            list(stream)
        assert outer.trace_id == watched.trace_id
        workflow.invoke({"messages": "Hi"})
    assert traced.roots[1].span_id in outer.traceparent


def test_watch_isolates_concurrent_requests(traced):
    shared_agent = build_agent(model=ScriptedModel(ASK_WEATHER, "Sunny.", delay=0.01))

    async def handle_request(name):
        with watch() as watched:
            await shared_agent.ainvoke({"messages": "Hi"}, {"run_name": name})
        return name, watched.trace_id

    def stream_response(name):
        with watch() as watched:
            yield from shared_agent.stream({"messages": "Hi"}, {"run_name": name})
        trace_ids[name] = watched.trace_id

    async def handle_requests():
        return await asyncio.gather(*(handle_request(f"task {number}") for number in range(10)))

    trace_ids = dict(asyncio.run(handle_requests()))
    for _ in zip(stream_response("first"), stream_response("second"), strict=True):  # interleaved in one thread
        pass
    chunks = stream_response("in a server")
    while contextvars.copy_context().run(next, chunks, None):
        pass
    assert trace_ids == {root.attributes["lanetrace.run.name"]: root.trace_id for root in traced.roots}
    assert len(trace_ids) == 13


def test_watch_handles_untraced_and_unsampled_runs():
    with watch() as untraced:
        create_agent(ScriptedModel("Hi")).invoke({"messages": "Hi"})
    with watch() as unsampled:
        build_agent(options={"tracer_provider": TracerProvider(ALWAYS_OFF)}).invoke({"messages": "Hi"})
    assert (untraced.traceparent, untraced.input_tokens) == (None, None)
    assert (int(unsampled.traceparent[-2:], 16) & 1, unsampled.output_tokens) == (0, 22)


def test_score_is_added_to_trace_of_run(receiver):
    with watch() as watched:
        build_agent("Hi", options=receiver.options).invoke({"messages": "Hi"})
    score(watched.traceparent, "helpful", 0, comment="wrong, password=hunter2hunter2", **receiver.options)
    score(f" {watched.traceparent.upper()}\n", "tone", "rude", comment="x", capture_content=False, **receiver.options)
    score(None, "helpful", 1, **receiver.options)
    assert flush(60)
    _, number, label = get_single(receiver.roots).children
    assert (number.name, number.attributes["lanetrace.event"]) == ("evaluate helpful", "score")
    assert [
        {key.removeprefix("gen_ai.evaluation."): value for key, value in span.attributes.items() if "evaluation" in key}
        for span in (number, label)
    ] == [
        {"name": "helpful", "score.value": 0.0, "explanation": "wrong, password=[masked]"},
        {"name": "tone", "score.label": "rude"},
    ]


@pytest.mark.parametrize(
    "arguments", [("a" * 32, "n", 1), (PARENT, " ", 1), (PARENT, "n", float("nan")), (PARENT, "n", [])]
)
def test_invalid_score_raises_value_error(traced, arguments):
    with pytest.raises(ValueError, match=r"(traceparent|name|value) must"):
        score(*arguments)
    score(PARENT, "valid", 1)
    assert [span.name for span in traced.spans] == ["evaluate valid"]


@pytest.mark.parametrize(("option", "name"), [(None, "checkout"), ("chosen", "chosen")])
def test_root_has_caller_name_id_tags_and_user(traced, run, option, name):
    config = {"run_name": "checkout", "run_id": uuid.uuid4(), "tags": ["beta", "eu"], "metadata": {"user_id": 7}}
    run(build_agent(name="shop", options={"run_name": option, "metadata_keys": ["user_id"]}), config=config)
    root, *calls = traced.spans
    assert root.name == "invoke_agent shop"
    assert (root.attributes["lanetrace.run.name"], root.attributes["lanetrace.run.id"]) == (name, str(config["run_id"]))
    assert sorted(root.attributes["lanetrace.tags"]) == ["beta", "eu"]
    assert {span.attributes["user.id"] for span in traced.spans} == {"7"}
    assert len(calls) == 3
    assert not any("lanetrace.tags" in span.attributes or "lanetrace.call.name" in span.attributes for span in calls)


def test_call_has_its_own_name_tags_and_metadata(traced, run):
    config = {"run_name": "grade", "tags": ["grader"], "metadata": {"tenant": "inner"}}
    ask = tool("ask", description="Ask.")(lambda: ScriptedModel("A", model="inner").invoke("Hi", config).text)
    outer = {"tags": ["outer"], "metadata": {"tenant": "outer"}}
    run(build_agent(call("ask"), "Done.", tools=[ask], options={"metadata_keys": ["tenant"]}), config=outer)
    inner = get_single(traced.named("chat inner")).attributes
    assert [inner[f"lanetrace.{key}"] for key in ("call.name", "tags", "metadata.tenant")] == [
        "grade",
        ["grader"],
        "inner",
    ]


@pytest.mark.parametrize("exporter", ["built-in", "application"])
def test_traceparent_in_metadata_sets_parent(request, http_receiver, exporter):
    traced = http_receiver if exporter == "built-in" else request.getfixturevalue("traced")
    agent = build_agent("Hi", options=http_receiver.options)
    for parent in (PARENT, "nonsense", 5):
        agent.invoke({"messages": "Hi"}, {"metadata": {"traceparent": parent, "tracestate": "a=b"}})
    with TracerProvider().get_tracer("app").start_as_current_span("request") as current:
        agent.invoke({"messages": "Hi"}, {"metadata": {"traceparent": PARENT}})
    assert flush(60)
    assert [root.parent_id for root in traced.roots] == ["b" * 16, "", "", f"{current.context.span_id:016x}"]
    assert traced.roots[0].trace_id == "a" * 32


@pytest.mark.parametrize("capture_content", [True, False])
def test_repeated_call_is_numbered_and_retry_is_not(traced, capture_content):
    reordered_calls = [
        {"name": "broken", "args": arguments} for arguments in ({"reason": "x", "n": 1}, {"n": 1, "reason": "x"})
    ]
    script = ASK_WEATHER, call("weather", city="Rome"), ASK_WEATHER, ASK_WEATHER, *reordered_calls, "Done."
    retry = ToolRetryMiddleware(max_retries=1, initial_delay=0)
    agent = build_agent(*script, after=[retry], options={"capture_content": capture_content})
    for _ in range(2):
        agent.invoke({"messages": "Hi"})
    repeats = [span.attributes.get("lanetrace.repeat") for span in traced.roots[1].children if "tool" in span.name]
    assert repeats == [None, None, 2, 3, None, None, 2, 2]


def test_calls_with_different_arguments_are_not_repeats(traced):
    values = (-1, -2, 1, "1", True, 1.5, None, [1, 2], [2, 1], {"a": {"b": 1, "c": 2}}, {"a": {"c": 2, "b": 1}})
    build_agent(*(call("weather", city="Oslo", n=value) for value in values), "Done.").invoke({"messages": "Hi"})
    repeats = [span.attributes.get("lanetrace.repeat") for span in traced.spans if "tool" in span.name]
    assert repeats == [None] * 10 + [2]


def test_prompt_id_depends_on_prompt_and_tools(traced):
    reworded = weather.model_copy(update={"description": "Tell the forecast."})
    long_prompt = "Be brief. " * 500
    variants = [
        (long_prompt, [weather]),
        (long_prompt + ".", [weather]),
        (long_prompt, [weather, broken]),
        (long_prompt, [reworded]),
    ]
    for prompt, tools in [variants[0], *variants]:
        build_agent(tools=tools, system_prompt=prompt).invoke({"messages": str(uuid.uuid4())})
    build_agent(system_prompt=long_prompt, options={"capture_content": False}).invoke({"messages": "Hi"})
    ids = [{chat.attributes.get("lanetrace.prompt.id") for chat in root.children[::2]} for root in traced.roots]
    assert ids[0] == ids[1]
    assert len({get_single(run_prompt_ids) for run_prompt_ids in ids}) == 5
    assert ids[-1] == {None}


def test_run_id_is_preserved_through_wrappers(traced):
    ids = [uuid.uuid4() for _ in range(3)]
    build_agent().with_retry().invoke({"messages": "Hi"}, {"run_id": ids[0]})
    build_agent().with_fallbacks([build_agent()]).invoke({"messages": "Hi"}, {"run_id": ids[1]})
    RunnableLambda(lambda state: build_agent().invoke(state, {"run_id": ids[2]})).invoke({"messages": "Hi"})
    assert [root.attributes["lanetrace.run.id"] for root in traced.roots] == list(map(str, ids))


@pytest.mark.parametrize("name", ["checkout", None])
def test_run_name_is_preserved_through_wrappers(traced, name):
    config = {"run_name": name} if name else {}
    for wrapped in (
        build_agent().with_retry(),
        build_agent().with_fallbacks([build_agent()]),
        RunnableLambda(dict) | build_agent(),
    ):
        wrapped.invoke({"messages": "Hi"}, config)
        wrapped.batch([{"messages": "Hi"}], config)
        asyncio.run(wrapped.ainvoke({"messages": "Hi"}, config))
        list(wrapped.stream({"messages": "Hi"}, config))
    assert [root.attributes["lanetrace.run.name"] for root in traced.roots] == [name or "deepagents run"] * 12


def test_watch_works_inside_user_context_manager(traced):
    @contextlib.contextmanager
    def watch_request():
        with watch() as watched:
            yield watched

    with watch_request() as outer, watch() as inner:
        build_agent().invoke({"messages": "Hi"})
    assert outer.trace_id == inner.trace_id == get_single(traced.roots).trace_id
