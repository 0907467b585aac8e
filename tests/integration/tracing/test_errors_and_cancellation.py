"""Runs that fail, pause or are cancelled."""

import asyncio
import gc

import pytest
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    before_agent,
    before_model,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command, interrupt
from opentelemetry import context

from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    AroundTools,
    build_agent,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    dedent_lines,
    get_message_text,
    get_single,
)

THREAD = {"configurable": {"thread_id": "t"}}


@pytest.mark.parametrize("position", ["tool", "model", "tool middleware", "first hook"])
def test_exception_propagates_and_is_recorded_at_its_origin(traced, run, position):
    error = KeyError("gone")

    def fail(*_):
        raise error

    agent, origin_name = {
        "tool": (
            build_agent(call("fail"), tools=[tool("fail", description="Fail.")(lambda: fail())]),
            "execute_tool fail",
        ),
        "model": (build_agent(error), "chat scripted"),
        "tool middleware": (build_agent(before=[AroundTools(before=fail)]), "execute_tool weather"),
        "first hook": (build_agent(before=[before_model(fail)]), "step fail.before_model"),
    }[position]
    with pytest.raises(KeyError) as caught:
        run(agent)

    assert caught.value is error
    root = get_single(traced.roots)
    assert root.error == "'gone'"
    assert root.attributes.items() >= {
        ("error.type", "KeyError"),
        ("lanetrace.outcome", "error"),
        ("lanetrace.run.status", "failed"),
    }
    origin = get_single([span for span in traced.spans if span.events])
    assert origin.name == origin_name
    assert get_single(origin.events)["exception.message"] == "'gone'"
    assert origin.events[0]["exception.stacktrace"].endswith("KeyError: 'gone'")


def test_recursion_limit_marks_only_root_as_error(traced, run):
    with pytest.raises(GraphRecursionError):
        run(build_agent(ASK_WEATHER), config={"recursion_limit": 4})
    assert [span.error is not None for span in traced.spans] == [True, False, False, False, False]


def test_invalid_input_marks_root_as_error(traced):
    with pytest.raises(NotImplementedError):
        build_agent().invoke({"messages": [object()]})
    assert traced.tree() == "invoke_agent Orchestrator [error]"


def test_guardrail_answer_is_recorded_without_model_call(traced, run):
    refuse = before_agent(can_jump_to=["end"])(lambda *_: {"jump_to": "end", "messages": [AIMessage("No.")]})
    run(build_agent(before=[refuse]))
    assert get_message_text(get_single(traced.spans), "gen_ai.output.messages") == "No."


def test_tool_call_blocked_by_limit_has_error_status(traced, run):
    run(build_agent([ASK_WEATHER, ASK_WEATHER], "Done.", after=[ToolCallLimitMiddleware(run_limit=1)]))
    assert [span.error is not None for span in traced.named("execute_tool weather")] == [False, True]


@pytest.mark.parametrize("position", ["before", "after"])
def test_model_retries_and_fallback_are_numbered_attempts(traced, run, position):
    backup = ScriptedModel(ASK_WEATHER, "Sunny.", model="backup")
    recovery_middleware = [
        ModelFallbackMiddleware(backup),
        ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="error"),
    ]
    run(build_agent(TimeoutError(), "Sunny.", **{position: recovery_middleware}))
    root, *calls = traced.spans
    assert [(span.name, span.attributes.get("lanetrace.attempt"), span.error is not None) for span in calls] == [
        ("chat scripted", 1, True),
        ("chat scripted", 2, True),
        ("chat backup", 3, False),
        ("execute_tool weather", None, False),
        ("chat scripted", None, False),
    ]
    assert (root.error, root.attributes["lanetrace.run.status"]) == (None, "completed")


@pytest.mark.parametrize("position", ["before", "after"])
def test_recovered_tool_exception_fails_run_without_error_status(traced, run, position):
    run(build_agent(call("broken"), "Sorry.", **{position: [ToolRetryMiddleware(max_retries=1, initial_delay=0)]}))
    assert [span.attributes["lanetrace.attempt"] for span in traced.named("execute_tool broken")] == [1, 2]
    root = traced.roots[0]
    assert (root.error, root.attributes["lanetrace.run.status"]) == (None, "failed")
    assert root.attributes["lanetrace.outcome"] == "final_answer"


@tool
def confirm() -> str:
    """Ask the user."""
    return interrupt("Sure?")


def test_interrupt_in_sub_agent_tool_pauses_and_resumes(traced, run):
    helper = build_sub_agent("helper", call("confirm"), "Confirmed.", tools=[confirm])
    lead = build_deep_agent(build_task_call("helper"), "Done.", subagents=[helper], checkpointer=InMemorySaver())
    run(lead, config=THREAD)
    assert traced.tree() == dedent_lines("""
        invoke_agent lead [interrupted]
          chat scripted
          execute_tool task → helper [interrupted]
            invoke_agent helper [interrupted]
              chat scripted
              execute_tool confirm [interrupted]
    """)
    run(lead, Command(resume="Yes"), THREAD)
    paused, resumed = traced.roots
    assert paused.attributes["lanetrace.run.status"] == "interrupted"
    assert paused.attributes["lanetrace.pause.tools"] == ["confirm"]
    assert paused.attributes["lanetrace.pause.payload"] == '["Sure?"]'
    assert resumed.links == [paused.span_id]
    assert traced.named("execute_tool confirm")[1].attributes["gen_ai.tool.call.result"] == "Yes"
    assert all(span.error is None for span in traced.spans)


def test_breakpoint_before_tools_records_pending_tools(traced, run):
    agent = build_agent(checkpointer=InMemorySaver(), interrupt_before=["tools"])
    run(agent, config=THREAD)
    run(agent, None, THREAD)
    paused, resumed = traced.roots
    assert paused.attributes["lanetrace.run.status"] == "interrupted"
    assert paused.attributes["lanetrace.pause.tools"] == ["weather"]
    assert resumed.links == [paused.span_id]


def test_cancellation_in_sub_agent_tool_cancels_open_spans(traced, caplog):
    async def run_scenario():
        entered = asyncio.Event()

        @tool
        async def wait() -> str:
            """Wait."""
            entered.set()
            await asyncio.sleep(60)

        lead = build_deep_agent(
            build_task_call("helper"), subagents=[build_sub_agent("helper", call("wait"), tools=[wait])]
        )
        task = asyncio.create_task(lead.ainvoke({"messages": "Hi"}))
        await entered.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(run_scenario())
    assert traced.tree() == dedent_lines("""
        invoke_agent lead [cancelled]
          chat scripted
          execute_tool task → helper [cancelled]
            invoke_agent helper [cancelled]
              chat scripted
              execute_tool wait [cancelled]
    """)
    assert traced.roots[0].attributes["lanetrace.run.status"] == "cancelled"
    assert all(span.error is None for span in traced.spans)
    assert caplog.records == []


@pytest.mark.extended
def test_cancellation_at_any_point_exports_complete_trees(traced):
    lead = build_deep_agent(build_task_call("helper"), "Done.", subagents=[build_sub_agent("helper", "Found.")])

    async def run_scenario():
        for loop_iterations in range(150):
            task = asyncio.create_task(lead.ainvoke({"messages": "Hi"}))
            for _ in range(loop_iterations):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        await asyncio.sleep(0.1)

    asyncio.run(run_scenario())
    assert {root.name for root in traced.roots} == {"invoke_agent lead"}
    assert all(span.error is None for span in traced.spans)


@pytest.mark.extended
@pytest.mark.parametrize("mode", ["messages", "updates"])
@pytest.mark.parametrize("method", ["stream", "astream"])
def test_closed_stream_cancels_run_and_preserves_context(traced, caplog, method, mode):
    agent = build_agent()

    def break_from_stream():
        before = context.get_current()
        for _ in agent.stream({"messages": "Hi"}, stream_mode=mode):
            assert context.get_current() is before
            break
        assert context.get_current() is before

    async def break_from_async_stream():
        before = context.get_current()
        async for _ in agent.astream({"messages": "Hi"}, stream_mode=mode):
            assert context.get_current() is before
            break
        gc.collect()
        await asyncio.sleep(0.1)
        assert context.get_current() is before

    if method == "stream":
        break_from_stream()
    else:
        asyncio.run(break_from_async_stream())
    assert get_single(traced.roots).attributes["lanetrace.run.status"] == "cancelled"
    assert all(span.error is None for span in traced.spans)
    assert caplog.records == []
