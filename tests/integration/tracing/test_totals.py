"""Totals and identifying attributes of agents and workflows."""

import asyncio
import gc
import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from lanetrace_otel import instrument, watch
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, broken, build_agent, get_single, weather
from support.middleware import build_agent_tool, build_wrapper, parametrize_modes

QUESTION = {"messages": "Hello"}
PROMPT_ID = "lanetrace.prompt.id"


def get_counts(span):
    return {name: span.attributes.get(f"lanetrace.total.{name}") for name in ("model_calls", "tool_calls", "errors")}


def build_workflow(node, name=None):
    return StateGraph(MessagesState).add_node("only", node).add_edge(START, "only").compile(name=name)


@parametrize_modes("invoke", "ainvoke")
def test_totals_include_sub_agents_and_handoffs(traced, run):
    helper = create_agent(ScriptedModel([ASK_WEATHER, ASK_WEATHER], "Sunny."), [weather], name="helper")
    run(build_workflow(build_agent(call("ask"), "Done.", tools=[build_agent_tool(helper)], name="lead")))
    expected = {"model_calls": 4, "tool_calls": 3, "errors": 0}
    assert get_counts(get_single(traced.roots)) == expected
    assert get_counts(get_single(traced.named("invoke_agent lead"))) == expected
    assert get_counts(get_single(traced.named("invoke_agent helper"))) == {
        "model_calls": 2,
        "tool_calls": 2,
        "errors": 0,
    }


@parametrize_modes("invoke", "ainvoke")
def test_totals_show_sub_agent_failures_when_lead_answers(traced, run):
    middleware = [ToolRetryMiddleware(max_retries=0), ModelCallLimitMiddleware(run_limit=1)]
    helper = create_agent(ScriptedModel(call("broken")), [broken], middleware=middleware, name="helper")
    run(build_agent(*[call("ask")] * 5, "Done.", tools=[build_agent_tool(helper)]))
    assert traced.roots[0].attributes["lanetrace.run.end_reason"] == "answered"
    assert get_counts(traced.roots[0]) == {"model_calls": 11, "tool_calls": 10, "errors": 5}


@pytest.mark.parametrize("response", [call("broken"), RuntimeError("no luck")], ids=["tool", "model"])
@parametrize_modes("invoke", "ainvoke")
def test_propagated_exception_counts_once(traced, run, response):
    helper = create_agent(ScriptedModel(response), [broken], name="helper")
    with pytest.raises(RuntimeError, match="no luck"):
        run(build_workflow(build_agent(call("ask"), tools=[build_agent_tool(helper)])))
    runs = [span for span in traced.spans if span.event in ("run", "workflow")]
    assert [get_counts(span)["errors"] for span in runs] == [1, 1, 1]


def test_exception_in_hook_counts_once(traced):
    def deny_request(request):
        raise PermissionError("Blocked")

    with pytest.raises(PermissionError):
        build_agent(after=[build_wrapper("wrap_model_call", deny_request)]).invoke(QUESTION)
    assert get_counts(get_single(traced.roots)) == {"model_calls": 0, "tool_calls": 0, "errors": 1}


@pytest.mark.parametrize(
    "tool_call", [call("invented"), call("weather"), call("report")], ids=lambda each: each["name"]
)
def test_tool_failure_without_propagated_exception_counts_once(traced, tool_call):
    @tool
    def report(runtime: ToolRuntime):
        """Return an error message."""
        return ToolMessage("Unavailable", tool_call_id=runtime.tool_call_id, status="error")

    build_agent(tool_call, "Done.", tools=[weather, report]).invoke(QUESTION)
    assert get_counts(get_single(traced.roots)) == {"model_calls": 2, "tool_calls": 1, "errors": 1}


def test_each_failed_attempt_counts_once(traced):
    retry = ModelRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)
    build_agent(lambda _: ConnectionError("Model down"), after=[retry]).invoke(QUESTION)
    assert traced.roots[0].attributes["lanetrace.run.end_reason"] == "model_failed"
    assert get_counts(traced.roots[0]) == {"model_calls": 3, "tool_calls": 0, "errors": 3}


@pytest.mark.extended
def test_memory_of_open_run_does_not_grow_with_model_calls():
    model = ScriptedModel("Hi")
    object_counts = []

    @tool
    def call_models():
        """Make two batches of model calls, and count the live objects after each."""
        for call_count in (50, 400):
            for _ in range(call_count):
                model.invoke("Hello")
            gc.collect()
            object_counts.append(len(gc.get_objects()))

    # With content on, the run also has a bounded cache of encoded messages.
    options = {"tracer_provider": TracerProvider(shutdown_on_exit=False), "capture_content": False}
    with watch() as watched:
        build_agent(call("call_models"), "Done.", tools=[call_models], options=options).invoke(QUESTION)
    assert object_counts[1] - object_counts[0] < 200
    assert watched.model_call_count == 452


def test_agent_has_prompt_id_of_its_first_own_model_call(traced):
    def change_prompt(request):
        ScriptedModel("Fine", model="judge").invoke([("system", "Judge"), ("user", "Hello")])
        return request.override(system_prompt=f"Turn {len(request.messages)}")

    helper = create_agent(ScriptedModel("Hi", model="helper"), system_prompt="Help", name="helper")
    middleware = [build_wrapper("wrap_model_call", change_prompt)]
    build_agent(call("ask"), "Done.", tools=[build_agent_tool(helper)], after=middleware).invoke(QUESTION)
    first_id, second_id = [span.attributes[PROMPT_ID] for span in traced.named("chat scripted")]
    assert traced.roots[0].attributes.get(PROMPT_ID) == first_id != second_id
    sub_agent = get_single(traced.named("invoke_agent helper"))
    assert sub_agent.attributes[PROMPT_ID] == get_single(sub_agent.children).attributes[PROMPT_ID]


def test_agent_has_no_prompt_id_without_content(traced):
    build_agent(system_prompt="Be brief", options={"capture_content": False}).invoke(QUESTION)
    assert PROMPT_ID not in get_single(traced.roots).attributes


@pytest.mark.parametrize("is_instrumented", [False, True])
def test_named_graph_has_workflow_name(traced, is_instrumented):
    if is_instrumented:
        instrument()
    build_workflow(build_agent(), name="triage").invoke(QUESTION)
    assert get_single(traced.roots).attributes.get("gen_ai.workflow.name") == "triage"


@pytest.mark.parametrize("kind", ["chain", "agent"])
@pytest.mark.parametrize(
    "metadata",
    [{"session_id": "c-1"}, {"conversation_id": "c-1"}, {"thread_id": "c-1", "session_id": "other"}],
    ids=str,
)
def test_conversation_id_is_read_from_metadata(traced, kind, metadata):
    instrument()
    chain = RunnableLambda(lambda state: state["messages"]) | ScriptedModel("Hi")
    (chain if kind == "chain" else build_agent()).invoke(QUESTION, {"metadata": metadata})
    assert {span.attributes.get("gen_ai.conversation.id") for span in traced.spans} == {"c-1"}


def test_sampler_without_attributes_loses_no_attribute():
    class AttributeDroppingSampler(Sampler):
        def should_sample(self, *args, **kwargs):
            return SamplingResult(Decision.RECORD_AND_SAMPLE)

        def get_description(self):
            return "AttributeDroppingSampler"

    def get_attribute_names(sampler):
        exporter = InMemorySpanExporter()
        provider = TracerProvider(sampler, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        build_agent(options={"tracer_provider": provider}).invoke(QUESTION)
        return [set(span.attributes) for span in exporter.get_finished_spans()]

    attribute_names = get_attribute_names(AttributeDroppingSampler())
    assert ["gen_ai.operation.name" in names for names in attribute_names] == [True] * 4
    assert attribute_names == get_attribute_names(None)


@parametrize_modes("invoke", "ainvoke")
def test_tool_call_dependencies_give_complete_trace_without_warning(traced, run, caplog):
    class Sequential(AgentMiddleware):
        def tool_call_dependencies(self, state, runtime, pending):
            return {later["id"]: [earlier["id"]] for earlier, later in itertools.pairwise(pending)}

    run(build_agent([ASK_WEATHER, call("weather", city="Rome")], "Sunny.", after=[Sequential()]))
    root = get_single(traced.roots)
    assert [span.name for span in root.children] == ["chat scripted", *["execute_tool weather"] * 2, "chat scripted"]
    assert [span.attributes["gen_ai.tool.call.result"] for span in root.children[1:3]] == [
        "Sunny in Oslo",
        "Sunny in Rome",
    ]
    assert root.attributes["lanetrace.run.end_reason"] == "answered"
    assert caplog.messages == []


@parametrize_modes("invoke", "ainvoke")
def test_unknown_node_kind_loses_no_span_and_logs_no_warning(traced, run, caplog):
    def call_audit_model(state):
        ScriptedModel("Ok", model="audit").invoke("Hi")

    agent = build_agent()
    agent.builder.compiled = False  # LangGraph warns about changes to a builder that it has compiled.
    agent.builder.add_node("audit", call_audit_model).add_edge("tools", "audit")
    run(agent.builder.compile().with_config(agent.config))
    root = get_single(traced.roots)
    assert root.name == "invoke_agent Orchestrator"
    calls = sorted(span.name for span in traced.spans if span.event in ("llm_call", "tool_call"))
    assert calls == ["chat audit", "chat scripted", "chat scripted", "execute_tool weather"]
    assert caplog.messages == []


def test_exception_group_of_reported_errors_is_not_counted_again(traced):
    async def call_model(state):
        async with asyncio.TaskGroup() as group:
            group.create_task(ScriptedModel(TimeoutError()).ainvoke("Hi"))

    instrument()
    graph = StateGraph(MessagesState).add_node(call_model).add_edge(START, "call_model").compile()
    with pytest.raises(ExceptionGroup):
        asyncio.run(graph.ainvoke({"messages": "Hi"}))
    assert get_single(traced.roots).attributes["lanetrace.total.errors"] == 1


def test_single_call_with_reused_id_has_no_tool_index(traced):
    def build_response(*cities):
        calls = [
            {"name": "weather", "args": {"city": city}, "id": f"call_{index}"} for index, city in enumerate(cities)
        ]
        return AIMessage("", tool_calls=calls)

    build_agent(build_response("Oslo", "Rome"), build_response("Bern"), "Done.").invoke({"messages": "Hi"})
    indexes = [span.attributes.get("lanetrace.tool.index") for span in traced.named("execute_tool weather")]
    assert indexes == [0, 1, None]
