"""Edge cases: explicit callbacks, background tasks, decision models, judges, and empty or duplicate call ids."""

import asyncio
import contextlib
import gc

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

from lanetrace_otel import instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    AroundTools,
    build_agent,
    build_constant_tool,
    dedent_lines,
    get_message_text,
    get_single,
    parse_attribute,
    weather,
)


class SlowRetriever(BaseRetriever):
    def _get_relevant_documents(self, query):
        raise NotImplementedError

    async def _aget_relevant_documents(self, query):
        await asyncio.sleep(60)


def test_call_with_explicit_callbacks_is_traced(traced, run):
    @tool
    def ask() -> str:
        """Ask."""
        ScriptedModel("A").invoke("Hi", {"callbacks": []})
        return (RunnableLambda(str) | ScriptedModel("B")).invoke("Hi", {"callbacks": [BaseCallbackHandler()]}).text

    run(build_agent(call("ask"), "Done.", tools=[ask]))
    assert len(get_single(traced.named("execute_tool ask")).children) == 2


def test_decision_model_has_purpose_cost_and_output(traced, run):
    from langchain.agents.middleware import AutoModeMiddleware
    from langchain_core.decisions import BaseDecisionModel, ClassifierResponse

    class Judge(BaseDecisionModel):
        _provider = property(lambda self: "openai")

        def _classify(self, state, questions):
            answers = {name: {"type": "noul", "noul": 0.0} for name in questions}
            usage = {"input_tokens": 1000, "output_tokens": 5}
            return ClassifierResponse.model_validate({"model": self.model, "answers": answers, "usage": usage})

    run(build_agent(before=[AutoModeMiddleware(tools=["weather"], classifier=Judge(model="gpt-4o-mini"))]))
    decision = get_single(traced.named("chat gpt-4o-mini")).attributes
    assert (decision["lanetrace.purpose"], decision["lanetrace.cost_usd"]) == ("decision", 0.000153)
    assert "noul" in decision["gen_ai.output.messages"]
    assert traced.roots[0].attributes["lanetrace.total.input_tokens"] > 1000


@pytest.mark.parametrize("start_order", ["before the tool returns", "after"])
def test_background_agent_inherits_parent_totals_and_content_policy(traced, start_order):
    instrument()
    worker = create_agent(ScriptedModel("MARKER", delay=0.05), name="worker")
    tasks = []

    async def run_worker():
        await asyncio.sleep(0.05 if start_order == "after" else 0)
        await worker.ainvoke({"messages": "MARKER"})

    @tool
    async def launch() -> str:
        """Launch."""
        tasks.append(asyncio.create_task(run_worker()))
        return await asyncio.sleep(0.02, "Launched")

    @tool
    async def collect() -> str:
        """Collect."""
        return str(await tasks[0])

    lead = build_agent(
        call("launch"), call("collect"), "Done.", tools=[launch, collect], options={"capture_content": False}
    )
    asyncio.run(lead.ainvoke({"messages": "Hi"}))
    background = get_single(get_single(traced.named("execute_tool launch")).children)
    assert background.attributes["lanetrace.outcome"] == "final_answer"
    output_tokens = sum(span.attributes.get("gen_ai.usage.output_tokens", 0) for span in traced.spans)
    assert get_single(traced.roots).attributes["lanetrace.total.output_tokens"] == output_tokens
    assert "MARKER" not in str([span.attributes for span in traced.spans])


def test_retriever_timeout_in_tool_is_cancelled(traced):
    @tool
    async def search() -> str:
        """Search."""
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(SlowRetriever().ainvoke("Anything"), 0.05)
        return "Nothing"

    asyncio.run(build_agent(call("search"), "Done.", tools=[search]).ainvoke({"messages": "Hi"}))
    assert get_single(traced.named("retrieval")).attributes["lanetrace.outcome"] == "cancelled"


def test_tool_call_blocked_by_judge_agent_is_error(traced, run):
    judge = create_agent(ScriptedModel("No"), name="judge")

    def consult_judge(request):
        verdict = judge.invoke({"messages": "May it?"})["messages"][-1].text
        return ToolMessage(verdict, tool_call_id=request.tool_call["id"], status="error")

    run(build_agent(before=[AroundTools(before=consult_judge)]))
    assert get_single(traced.named("execute_tool weather")).error == "No"


def test_tool_call_in_subgraph_has_one_span(traced):
    tools = StateGraph(MessagesState).add_node("run", ToolNode([weather])).add_edge(START, "run").compile(name="inner")
    graph = StateGraph(MessagesState).add_node("tools", tools).add_edge(START, "tools").compile(name="outer")
    instrument()
    graph.invoke({"messages": [AIMessage("", tool_calls=[{**ASK_WEATHER, "id": "1"}])]})
    assert traced.tree() == dedent_lines("""
        invoke_workflow outer
          invoke_workflow inner
            step run
              execute_tool weather
    """)


def test_guardrail_that_skips_tool_call_is_not_pause(traced):
    build_agent(after=[after_model(can_jump_to=["end"])(lambda *_: {"jump_to": "end"})]).invoke({"messages": "Hi"})
    assert traced.roots[0].attributes["lanetrace.run.status"] == "completed"


def test_earlier_structured_response_is_not_current_output(traced):
    class Forecast(BaseModel):
        sky: str

    agent_options = {"response_format": ToolStrategy(Forecast), "checkpointer": InMemorySaver()}
    agent = build_agent(call("Forecast", sky="blue"), after=[ModelCallLimitMiddleware(thread_limit=1)], **agent_options)
    for _ in range(2):
        agent.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "t"}})
    assert get_message_text(traced.roots[1], "gen_ai.output.messages").startswith("Model call limits exceeded")


def test_empty_call_id_has_one_span(traced):
    build_agent(AIMessage("", tool_calls=[{**ASK_WEATHER, "id": ""}]), "Done.").invoke({"messages": "Hi"})
    assert len(traced.named("execute_tool weather")) == 1


def test_command_with_dict_message_and_named_runnable_has_one_span(traced):
    @tool
    def greet(name: str, runtime: ToolRuntime) -> Command:
        """Greet."""
        text = RunnableLambda(str.upper, name=name).invoke(name)
        return Command(update={"messages": [{"role": "tool", "content": text, "tool_call_id": runtime.tool_call_id}]})

    build_agent(call("greet", name="ada"), "Done.", tools=[greet]).invoke({"messages": "Hi"})
    tool_span = get_single(traced.named("execute_tool greet"))
    assert (tool_span.attributes["gen_ai.tool.call.result"], tool_span.children) == ("ADA", [])


@pytest.mark.parametrize("call_site", ["node", "wrapper"])
def test_tool_invoked_without_call_id_has_one_span(traced, call_site):
    def execute_tool_call(request):
        return ToolMessage(weather.invoke(request["args"]), tool_call_id=request["id"])

    if call_site == "node":
        instrument()
        node = lambda state: {"messages": list(map(execute_tool_call, state["messages"][-1].tool_calls))}  # noqa: E731
        graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
        graph.invoke({"messages": [AIMessage("", tool_calls=[{**ASK_WEATHER, "id": "1"}])]})
    else:
        build_agent(before=[AroundTools(before=lambda request: execute_tool_call(request.tool_call))]).invoke(
            {"messages": "Hi"}
        )
    span = get_single(traced.named("execute_tool weather")).attributes
    assert (span["gen_ai.tool.call.result"], "gen_ai.tool.call.id" in span) == ("Sunny in Oslo", True)


def test_parallel_calls_with_same_id_have_separate_results(traced):
    calls = [{**call("weather", city=city), "id": ""} for city in "AB"]
    build_agent(AIMessage("", tool_calls=calls), "Done.").invoke({"messages": "Hi"})
    results = {span.attributes["gen_ai.tool.call.result"] for span in traced.named("execute_tool weather")}
    assert results == {"Sunny in A", "Sunny in B"}


def test_calls_in_task_are_exported_as_they_end(traced):
    class Array:
        def __bool__(self):
            raise ValueError("The truth value of an array is ambiguous")

    @task
    def loop():
        for index in range(3):
            weather.invoke({**ASK_WEATHER, "id": str(index), "type": "tool_call"})
            assert len(traced.spans) == index + 1
        return Array()

    instrument()
    entrypoint()(lambda _: type(loop().result()).__name__).invoke(1)
    assert len(get_single(traced.named("step loop")).children) == 3


@pytest.mark.extended
def test_cancelled_root_retriever_ends_and_restores_context(traced):
    async def run_scenario():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await SlowRetriever().ainvoke("Anything")
        await asyncio.sleep(0)  # asyncio holds the cancelled call's frames until then
        gc.collect()
        await ScriptedModel("Hi").ainvoke("Hi")

    instrument()
    asyncio.run(run_scenario())
    assert traced.tree() == "retrieval [cancelled]\nchat scripted"


def test_model_call_that_outlives_run_has_output(traced):
    tasks = []

    @tool
    async def launch() -> str:
        """Launch."""
        tasks.append(asyncio.create_task(ScriptedModel("Late", model="slow", delay=0.3).ainvoke("Hi")))
        for _ in range(50):  # event loop iterations, during which the call starts
            await asyncio.sleep(0)
        return "Launched"

    async def run_scenario():
        await build_agent(call("launch"), "Done.", tools=[launch]).ainvoke({"messages": "Hi"})
        await tasks[0]

    asyncio.run(run_scenario())
    assert get_message_text(get_single(traced.named("chat slow")), "gen_ai.output.messages") == "Late"


@pytest.mark.parametrize(("name", "value"), [("url", 4318), ("metadata_keys", 5), ("metadata_keys", [1])])
def test_option_of_wrong_type_is_named_in_the_error(name, value):
    with pytest.raises(TypeError, match=f"^{name} must"):
        build_agent(options={name: value})


@pytest.mark.parametrize(("selector", "expected_text"), [("#password", "[masked]"), ("#search", "banana")])
def test_form_field_in_tool_result_is_masked_by_its_selector(traced, selector, expected_text):
    result = {"selector": selector, "text": "banana"}
    build_agent(call("fetch"), "Done.", tools=[build_constant_tool(result)]).invoke({"messages": "Log in"})
    recorded = parse_attribute(get_single(traced.named("execute_tool fetch")), "gen_ai.tool.call.result")
    assert recorded["text"] == expected_text
    assert expected_text in traced.named("chat scripted")[1].attributes["gen_ai.input.messages"]
