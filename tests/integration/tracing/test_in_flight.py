"""Progress reports and gauges of open runs, and runs that are still open at process exit."""

import asyncio
import time

import pytest
from langchain.agents.middleware import before_model
from langchain_core.tools import tool
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.progress_timer import ProgressTimer
from lanetrace_otel.testing import call
from support.agents import (
    ASK_WEATHER,
    build_agent,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_single,
    run_python,
)
from support.receivers import wait_until

PROGRESS_OPTIONS = {"progress": 0.05, "run_name": "nightly", "prices": {"scripted": {"input": 0, "output": 1e6}}}


def find_progress_spans(spans, call_name=None):
    progress_spans = [span for span in spans if span.attributes.get("lanetrace.event") == "progress"]
    return [span for span in progress_spans if call_name in (None, span.attributes["lanetrace.progress.call"])]


def build_blocking_tool(condition):
    """Return a tool that blocks its thread, or the event loop, until `condition` is true."""

    async def wait_for_condition_async():
        return wait_for_condition()

    def wait_for_condition():
        return wait_until(condition) and "Done"

    blocking_tool = tool("hang", description="Block.")(wait_for_condition)
    blocking_tool.coroutine = wait_for_condition_async
    return blocking_tool


@pytest.mark.extended
@pytest.mark.parametrize("exporter", ["built-in", "application"])
@pytest.mark.parametrize("blocked_resource", ["thread", "event loop"])
def test_progress_span_of_blocked_run_lists_open_spans(request, http_receiver, blocked_resource, exporter):
    traced = http_receiver if exporter == "built-in" else request.getfixturevalue("traced")
    blocking_tool = build_blocking_tool(lambda: find_progress_spans(traced.spans, "execute_tool hang"))
    sub_agent = build_sub_agent("helper", call("hang"), "Done.", tools=[blocking_tool])
    agent = build_deep_agent(
        build_task_call("helper"), "Done.", subagents=[sub_agent], options=PROGRESS_OPTIONS | http_receiver.options
    )
    agent.invoke({"messages": "Hi"}) if blocked_resource == "thread" else asyncio.run(agent.ainvoke({"messages": "Hi"}))
    root = wait_until(lambda: [span for span in traced.spans if "lanetrace.run.name" in span.attributes])[0]
    report = find_progress_spans(traced.spans, "execute_tool hang")[0]
    attributes = {key.removeprefix("lanetrace.progress."): value for key, value in report.attributes.items()}
    assert (report.name, report.parent_id) == ("progress lead", root.span_id)
    assert attributes["open"] == ["invoke_agent lead", "execute_tool task", "invoke_agent helper", "execute_tool hang"]
    assert (attributes["run_name"], attributes["output_tokens"], attributes["cost_usd"]) == ("nightly", 40, 40)
    assert 0 <= attributes["call_ms"] < attributes["elapsed_ms"] <= root.attributes["lanetrace.duration_ms"]
    assert not [key for key in attributes if key.startswith(("lanetrace.run.", "lanetrace.total.", "gen_ai.usage."))]


def test_progress_span_names_blocked_hook(traced):
    def wait_for_progress(state, runtime):
        wait_until(lambda: find_progress_spans(traced.spans, "step wait_for_progress.before_model"))

    build_agent("Hi", after=[before_model(wait_for_progress)], options=PROGRESS_OPTIONS).invoke({"messages": "Hi"})
    assert traced.tree() == "invoke_agent Orchestrator\n  chat scripted"


@pytest.mark.parametrize("progress", [False, None])
def test_short_run_and_disabled_option_write_no_progress_span(traced, progress):
    build_agent(
        call("hang"), "Ok", tools=[build_blocking_tool(lambda: not time.sleep(0.1))], options={"progress": progress}
    ).invoke({"messages": "Hi"})
    assert traced.spans
    assert find_progress_spans(traced.spans) == []
    assert get_runtime().get_service(ProgressTimer).run_count == 0


@pytest.mark.parametrize("progress", [0, -1, "30", float("nan"), 1e9])
def test_invalid_progress_interval_is_rejected(progress):
    with pytest.raises(ValueError, match="progress must be"):
        LaneTraceMiddleware(progress=progress)


@pytest.mark.extended
def test_progress_interval_backs_off_for_thousand_runs_blocked_for_one_hour(traced):
    class FakeClock:
        now = time.monotonic() + 1e6

        @classmethod
        def monotonic(cls):
            return cls.now

    timer = ProgressTimer(FakeClock.monotonic, has_thread=False)
    get_runtime().add_service(timer)
    agent = build_agent(options={"capture_content": False})
    streams = [agent.stream({"messages": "Hi"}, stream_mode="values") for _ in range(1000)]
    for stream in streams:
        next(stream)
    start_time = FakeClock.now
    report_times = []
    while (due_time := timer.report_due_runs()) < start_time + 3600:
        FakeClock.now = due_time
        report_times.append(due_time - start_time)
    assert report_times[:6] == pytest.approx([30, 90, 210, 450, 750, 1050], rel=0.03)
    assert len(traced._exporter.get_finished_spans()) == 1000 * len(report_times) == 14_000
    assert timer.run_count == 1000
    for stream in streams:
        stream.close()
    assert timer.run_count == 0


BLOCKED_RUN_CODE = """
import asyncio, threading, time
from support.agents import ASK_WEATHER, build_agent, weather
from langchain_core.tools import tool
from lanetrace_otel.testing import call

entered, released = threading.Event(), threading.Event()

@tool
async def hang() -> str:
    "Python waits at exit for the thread of a sync tool, so this one is async."
    entered.set()
    return str(released.wait())

agent = build_agent(ASK_WEATHER, call("hang"), "Done.", tools=[hang, weather], options=OPTIONS)
thread = threading.Thread(target=asyncio.run, args=(agent.ainvoke({"messages": "Hi"}),), daemon=True)
"""
APPLICATION_PROVIDER_CODE = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
"""


@pytest.mark.extended
@pytest.mark.parametrize(
    ("exporter", "run_behavior"),
    [
        ("built-in", "ends during exit"),
        pytest.param("built-in", "stays blocked", marks=pytest.mark.extended),
        pytest.param("application", "ends during exit", marks=pytest.mark.extended),
        pytest.param("application", "stays blocked", marks=pytest.mark.extended),
    ],
)
def test_open_spans_end_once_as_abandoned_at_exit(http_receiver, exporter, run_behavior):
    code = BLOCKED_RUN_CODE.replace("OPTIONS", "{}") + APPLICATION_PROVIDER_CODE * (exporter != "built-in")
    if run_behavior == "ends during exit":  # atexit is LIFO, so this hook runs after the library's
        code += "import atexit; atexit.register(lambda: released.set() or thread.join())\n"
    result = run_python(code + "thread.start(); entered.wait()", env={"OTEL_EXPORTER_OTLP_ENDPOINT": http_receiver.url})
    assert result.stderr == ""
    root = get_single(http_receiver.roots)
    assert [(span.name, span.attributes["lanetrace.outcome"]) for span, _ in root.walk()][:5] == [
        ("invoke_agent Orchestrator", "abandoned"),
        ("chat scripted", "llm_result"),
        ("execute_tool weather", "tool_result"),
        ("chat scripted", "llm_result"),
        ("execute_tool hang", "abandoned"),
    ]
    assert len({span.span_id for span in http_receiver.spans}) == len(http_receiver.spans)
    assert (root.attributes["lanetrace.run.end_reason"], root.attributes["lanetrace.total.output_tokens"]) == (
        "abandoned",
        40,
    )


@pytest.mark.extended
def test_forked_child_has_own_timer_and_does_not_end_runs_of_parent(http_receiver):
    code = BLOCKED_RUN_CODE.replace("OPTIONS", '{"progress": 0.05}') + (
        "import multiprocessing\n"
        "def run_child():\n"
        "    slow = tool('slow', description='Slow.')(lambda: time.sleep(1))\n"
        "    child_agent = build_agent(call('slow'), 'Ok', tools=[slow], name='child', options={'progress': 0.05})\n"
        "    child_agent.invoke({'messages': 'Hi'})\n"
        "thread.start(); entered.wait()\n"
        "process = multiprocessing.get_context('fork').Process(target=run_child); process.start(); process.join()\n"
        "released.set(); thread.join()\n"
    )
    run_python(code, env={"OTEL_EXPORTER_OTLP_ENDPOINT": http_receiver.url})
    assert [root.attributes["lanetrace.run.end_reason"] for root in http_receiver.roots] == ["answered"] * 2
    assert "progress child" in [span.name for span in http_receiver.spans]


@pytest.mark.extended
def test_gauges_report_active_runs_and_oldest_call_age(traced):
    reader = InMemoryMetricReader()
    gauge_values = []

    def read_gauges():
        metrics = get_single(get_single(reader.get_metrics_data().resource_metrics).scope_metrics).metrics
        return [
            {point.attributes["gen_ai.agent.name"]: point.value for point in metric.data.data_points}
            for name in ("lanetrace.runs.active", "lanetrace.calls.oldest_age")
            for metric in metrics
            if metric.name == name
        ]

    blocking_tool = build_blocking_tool(lambda: not (time.sleep(0.05) or gauge_values.extend(read_gauges())))
    sub_agent = build_sub_agent("helper", ASK_WEATHER, call("hang"), "Done.", tools=[blocking_tool])
    options = {"meter_provider": MeterProvider([reader])}
    build_deep_agent(build_task_call("helper"), "Done.", subagents=[sub_agent], options=options).invoke(
        {"messages": "Hi"}
    )
    active_runs, call_ages = gauge_values
    assert active_runs == {"lead": 1, "helper": 1}
    assert (call_ages["lead"], call_ages["helper"] >= 0.05) == (0, True)
    assert read_gauges() == [{"lead": 0, "helper": 0}] * 2
