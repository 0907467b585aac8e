"""Real agent runs for the tests of the HTML page. Each function returns a `Trace`."""

from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel._cli import demo_agent
from lanetrace_otel._views.trace import Trace
from lanetrace_otel.testing import ScriptedModel, call, capture
from support.agents import build_agent, build_constant_tool, build_deep_agent, build_sub_agent, build_task_call
from support.conversations import PRICES, run_support_thread
from support.receivers import wait_until

# Ends each context that the page writes span text into, and would set `window.injected` if it ran.
MARKUP_TEXT = """</script></title></template>"'><img src=x onerror="window.injected=1"><!--<script>{{ 7*7 }}&amp;"""
ARABIC_QUESTION = "ما حالة الطقس في القاهرة غدًا؟ أريد السفر في الساعة 9:30 (رحلة MS-777)."


def trace_demo(**options):
    middleware = LaneTraceMiddleware(run_name="Paris trip", prices=demo_agent.PRICES, **options)
    with capture() as captured:
        demo_agent.build_trip_planner(middleware, None).invoke({"messages": demo_agent.QUESTION})
    return Trace.from_spans(captured.spans)


def trace_without_content():
    return trace_demo(capture_content=False)


def trace_support_thread():
    with capture() as captured:
        run_support_thread("t-42")
    return Trace(Trace.from_spans(captured.spans).runs, thread_id="t-42")


def trace_long_thread(turn_count=12):
    """Each turn has reasoning, a truncated JSON result and a long answer."""
    records = [{"id": index, "title": f"Release note {index}", "is_public": True} for index in range(40)]
    search = AIMessage(
        [{"type": "reasoning", "reasoning": "The release notes should cover this, so I will search them first."}],
        tool_calls=[{"name": "search_notes", "args": {}, "id": "call_1"}],
        usage_metadata={"input_tokens": 900, "output_tokens": 40, "total_tokens": 940},
    )
    model = ScriptedModel(search, "The export queue is bounded now, and drops its oldest spans first. " * 9)
    tools = [build_constant_tool(records, "search_notes")]
    agent = build_agent(
        model=model, tools=tools, name="librarian", checkpointer=InMemorySaver(), options={"prices": PRICES}
    )
    with capture() as captured:
        for index in range(turn_count):
            agent.invoke({"messages": f"What changed in release 1.{index}?"}, {"configurable": {"thread_id": "t-7"}})
    return Trace(Trace.from_spans(captured.spans).runs, thread_id="t-7")


def trace_unfinished_run():
    """The spans that have ended while a sub-agent's tool is still running."""
    snapshots = []

    @tool
    def query_database() -> str:
        """Block until a progress span reports this call."""
        call_name = "execute_tool query_database"
        wait_until(lambda: any(span.attributes.get("lanetrace.progress.call") == call_name for span in captured.spans))
        snapshots.append(captured.spans)
        return "42 rows"

    analyst = build_sub_agent("analyst", call("query_database"), "Done.", tools=[query_database])
    options = {"run_name": "Nightly report", "progress": 0.2, "prices": PRICES}
    agent = build_deep_agent(
        call("weather", city="Oslo"), build_task_call("analyst"), "Done.", subagents=[analyst], options=options
    )
    with capture() as captured:
        agent.invoke({"messages": "Write the nightly report."})
    return Trace.from_spans(snapshots[0])


def trace_right_to_left_run():
    answer = "الطقس غدًا مشمس في القاهرة، ودرجة الحرارة 31°C.\nالرحلة MS-777 في موعدها!"  # noqa: RUF001
    agent = build_agent(
        call("weather", city="القاهرة"),
        answer,
        name="مساعد-السفر",
        system_prompt="أنت مساعد سفر. أجب بإيجاز.",
        options={"run_name": "رحلة القاهرة", "prices": PRICES},
    )
    with capture() as captured:
        agent.invoke({"messages": ARABIC_QUESTION})
    return Trace.from_spans(captured.spans)


def trace_markup_run():
    """`MARKUP_TEXT` is in every name, message, argument, result, error and metadata field."""
    script = ([call(MARKUP_TEXT), call("broken", reason=MARKUP_TEXT)], MARKUP_TEXT)
    agent = build_agent(
        model=ScriptedModel(*script, model=MARKUP_TEXT),
        name=MARKUP_TEXT,
        system_prompt=MARKUP_TEXT,
        after=[ToolRetryMiddleware(max_retries=0)],
        options={"run_name": MARKUP_TEXT, "metadata_keys": [MARKUP_TEXT]},
    )
    agent_with_tool = build_agent(call(MARKUP_TEXT), MARKUP_TEXT, tools=[build_constant_tool(MARKUP_TEXT, MARKUP_TEXT)])
    with capture() as captured:
        for each_agent in (agent, agent_with_tool):
            each_agent.invoke(
                {"messages": MARKUP_TEXT}, {"tags": [MARKUP_TEXT], "metadata": {MARKUP_TEXT: MARKUP_TEXT}}
            )
    return Trace.from_spans(captured.spans)


def trace_without_spans():
    return Trace([])


def trace_many_tool_calls():
    """More rows than one chunk of a view holds. Only the last call fails."""
    calls = [*(call("weather", city=f"City {index}") for index in range(150)), call("broken")]
    with capture() as captured:
        build_agent(calls, "Done.", after=[ToolRetryMiddleware(max_retries=0)]).invoke({"messages": "Weather?"})
    return Trace.from_spans(captured.spans)


def trace_tool_result(result):
    with capture() as captured:
        build_agent(call("fetch"), "Done.", tools=[build_constant_tool(result)]).invoke({"messages": "Fetch it."})
    return Trace.from_spans(captured.spans)
