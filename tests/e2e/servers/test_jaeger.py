"""Traces read back from a real Jaeger."""

import contextlib
import threading
import time

import pytest

from lanetrace_otel import flush, watch
from lanetrace_otel._cli import main
from support.agents import build_agent, get_single, run_python
from support.receivers import wait_until
from support.servers import Jaeger


@pytest.fixture
def jaeger(tmp_path):
    with Jaeger(tmp_path) as server:
        yield server


def get_address(jaeger, port_name):
    return {"http": jaeger.http_address, "grpc": jaeger.grpc_address, "query": jaeger.query_address}[port_name]


def select_call_spans(trace):
    """Without the slow steps that a busy machine can add to any run."""
    return [span for span in trace["spans"] if "lanetrace.step.slow" not in span["tags"]]


def build_tree(spans, parent_ids=()):
    children = [span for span in spans if tuple(link["spanID"] for link in span["references"]) == parent_ids]
    return sorted((span["operationName"], build_tree(spans, (span["spanID"],))) for span in children)


@contextlib.contextmanager
def run_until_killed(script, *arguments):
    with run_python(script, *arguments, wait=False) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_demo_trace_is_stored_completely(jaeger, protocol):
    assert main(["demo", "--url", get_address(jaeger, protocol), "--protocol", protocol]) == 0
    spans = select_call_spans(get_single(jaeger.find_traces("lanetrace-demo")))

    chat = ("chat scripted", [])
    search = ("execute_tool search_travel", [])
    handoffs = [
        ("execute_tool task", [("invoke_agent city-guide", [chat] * 2 + [search] * 2)]),
        ("execute_tool task", [("invoke_agent hotel-scout", [chat] * 3 + [search] * 2)]),
    ]
    root_children = [chat] * 3 + handoffs + [("execute_tool write_file", [])]
    assert build_tree(spans) == [("invoke_agent trip-planner", root_children)]
    root_tags = get_single([span["tags"] for span in spans if "lanetrace.run.name" in span["tags"]])
    for token_kind in ("input_tokens", "output_tokens"):
        token_counts = [
            span["tags"][f"gen_ai.usage.{token_kind}"] for span in spans if span["operationName"] == chat[0]
        ]
        assert root_tags[f"lanetrace.total.{token_kind}"] == sum(token_counts)
        assert min(token_counts) > 0
    for key, values in (
        ("lanetrace.event", ["llm_call", "tool_call", "handoff"]),
        ("lanetrace.outcome", ["tool_result", "error", "final_answer"]),
    ):
        for value in values:
            assert len(jaeger.find_traces("lanetrace-demo", **{key: value})) == 1
    assert jaeger.find_traces("lanetrace-demo", **{"lanetrace.outcome": "cancelled"}) == []


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_restart_under_traffic_loses_no_span(jaeger, protocol):
    agent = build_agent(options={"url": get_address(jaeger, protocol), "protocol": protocol, "project": "steady"})

    def send_traffic():
        for _ in range(200):
            agent.invoke({"messages": "Hi"})
            time.sleep(0.04)

    sender = threading.Thread(target=send_traffic)
    sender.start()
    wait_until(lambda: jaeger.find_traces("steady"))
    jaeger.stop()
    time.sleep(4)
    jaeger.start()
    sender.join()
    assert flush(30)
    assert [len(trace["spans"]) for trace in jaeger.find_traces("steady")] == [4] * 200


def test_killed_run_is_found_by_run_name_and_by_hung_tool(jaeger):
    script = """
        import sys, time
        from support.agents import ASK_WEATHER, build_deep_agent, build_task_call, build_sub_agent
        from langchain_core.tools import tool
        from lanetrace_otel.testing import call

        hang = tool("query_warehouse", description="-")(lambda sql: time.sleep(600))
        analyst = build_sub_agent("analyst", call("query_warehouse", sql="MARKER"), tools=[hang])
        options = {"url": sys.argv[1], "project": "killed", "run_name": "nightly report"}
        options |= {"capture_content": False, "progress": 0.5}
        script = [ASK_WEATHER] * 20 + [build_task_call("analyst")]
        build_deep_agent(*script, subagents=[analyst], options=options).invoke({"messages": "MARKER"})
    """
    tool_tags = {"lanetrace.progress.call": "execute_tool query_warehouse"}
    with run_until_killed(script, jaeger.http_address):
        wait_until(lambda: jaeger.find_traces("killed", **tool_tags), 120)

    trace = get_single(jaeger.find_traces("killed", **{"lanetrace.progress.run_name": "nightly report"}))
    assert get_single(jaeger.find_traces("killed", **tool_tags))["traceID"] == trace["traceID"]
    all_tags = [span["tags"] for span in trace["spans"]]
    last_progress = max(all_tags, key=lambda tags: tags.get("lanetrace.progress.elapsed_ms", 0))
    assert "invoke_agent analyst" in last_progress["lanetrace.progress.open"]
    token_counts = [tags["gen_ai.usage.input_tokens"] for tags in all_tags if tags["lanetrace.event"] == "llm_call"]
    assert (len(token_counts), sum(token_counts)) == (22, last_progress["lanetrace.progress.input_tokens"])
    assert jaeger.find_traces("killed", **{"lanetrace.event": "run"}) == []
    assert "MARKER" not in str(trace)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_agent_with_logger_killed_in_sub_agent_has_all_finished_calls_with_content(jaeger, mode):
    script = """
        import asyncio, sys, time
        from deepagents import create_deep_agent
        from langchain.agents.middleware import wrap_tool_call
        from langchain_core.tools import tool
        from lanetrace_otel import LaneTraceMiddleware
        from lanetrace_otel.testing import ScriptedModel, call
        from support.agents import build_sub_agent, build_task_call, weather

        @wrap_tool_call
        def log_sync(request, handler):
            return handler(request)

        @wrap_tool_call
        async def log_async(request, handler):
            return await handler(request)

        url, mode = sys.argv[1:]
        hang = tool("hang", description="-")(lambda: time.sleep(600))
        calls = [call("weather", city=f"City {index}") for index in range(20)]
        agent = create_deep_agent(
            ScriptedModel(build_task_call("analyst")),
            subagents=[build_sub_agent("analyst", *calls, call("hang"), tools=[weather, hang])],
            middleware=[LaneTraceMiddleware(url=url, project="killed", progress=0.5), globals()[f"log_{mode}"]],
        )
        question = {"messages": "Compare the cities"}
        agent.invoke(question) if mode == "sync" else asyncio.run(agent.ainvoke(question))
    """
    with run_until_killed(script, jaeger.http_address, mode):
        wait_until(lambda: jaeger.find_traces("killed", **{"lanetrace.progress.call": "execute_tool hang"}), 120)

    spans = sorted(get_single(jaeger.find_traces("killed"))["spans"], key=lambda span: span["startTime"])
    tool_tags = [span["tags"] for span in spans if span["operationName"] == "execute_tool weather"]
    model_tags = [span["tags"] for span in spans if span["operationName"] == "chat scripted"]
    assert (len(tool_tags), len(model_tags)) == (20, 22)
    lead_tags, *analyst_tags = model_tags
    assert "Compare the cities" in lead_tags["gen_ai.input.messages"]
    assert "Look it up" in lead_tags["gen_ai.output.messages"]
    for index, tags in enumerate(tool_tags):
        assert f"City {index}" in tags["gen_ai.tool.call.arguments"]
        assert tags["gen_ai.tool.call.result"] == f"Sunny in City {index}"
        assert f"City {index}" in analyst_tags[index]["gen_ai.output.messages"]
        assert f"Sunny in City {index}" in analyst_tags[index + 1]["gen_ai.input.messages"]
    assert [span["operationName"] for span in spans if "lanetrace.content.omitted" in span["tags"]] == []


def test_score_from_another_process_joins_trace(jaeger):
    with watch() as run:
        build_agent(options={"url": jaeger.http_address, "project": "chat"}).invoke({"messages": "Hi"})
    assert flush()
    script = """
        import sys, lanetrace_otel
        lanetrace_otel.score(sys.argv[1], "helpful", 0, comment="wrong city", url=sys.argv[2], project="feedback")
    """
    run_python(script, run.traceparent, jaeger.http_address)

    trace = get_single(wait_until(lambda: jaeger.find_traces("feedback", **{"gen_ai.evaluation.name": "helpful"})))
    assert trace["traceID"] == run.trace_id
    _, root_children = get_single(build_tree(trace["spans"]))
    assert ("evaluate helpful", []) in root_children
    tags = get_single([span["tags"] for span in trace["spans"] if span["tags"]["lanetrace.event"] == "score"])
    assert (tags["gen_ai.evaluation.score.value"], tags["gen_ai.evaluation.explanation"]) == (0, "wrong city")


@pytest.mark.parametrize(
    ("port_name", "protocol", "expected_cause"),
    [
        ("grpc", "http", "may be a gRPC port"),
        ("http", "grpc", "may be an HTTP port"),
        ("query", "http", "check the URL's port"),
    ],
)
def test_doctor_reports_wrong_port(jaeger, capsys, port_name, protocol, expected_cause):
    assert main(["doctor", "--url", get_address(jaeger, port_name), "--protocol", protocol]) == 1
    assert expected_cause in capsys.readouterr().out
