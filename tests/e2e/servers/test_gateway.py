"""gateway.yaml and load-balancer.yaml, in real Collectors."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from lanetrace_otel import Limits, flush, score, watch
from lanetrace_otel.testing import call
from support.agents import ASK_WEATHER, ROOT, build_agent, get_single
from support.receivers import GrpcReceiver, wait_until
from support.servers import Collector, Jaeger, find_free_addresses

TRUNCATED_RESPONSE = AIMessage("Half a", response_metadata={"finish_reason": "length"})
# The gateway decides five seconds after a root span, and reports nothing when it drops a trace.
DECISION_DELAY_SECONDS = 8


def run_agent(collector, *script, project="app", **options):
    agent = build_agent(*script, options={"url": collector.http_address, "project": project, **options})
    with contextlib.suppress(RuntimeError), watch() as run:
        agent.invoke({"messages": "Hi"})
    return run


def build_collector(directory, config_file, env):
    directory.mkdir()
    health_check = f"extensions::health_check::endpoint={get_single(find_free_addresses(1))}"
    return Collector(directory, [config_file], [health_check], env)


def build_gateway(directory, backend_address):
    env = {
        "BACKEND_ENDPOINT": backend_address,
        "BACKEND_PLAINTEXT": "true",
        "QUEUE_DIRECTORY": str(directory / "queue"),
    }
    return build_collector(directory, "gateway.yaml", env)


def build_load_balancer(directory, gateways):
    """A static list replaces the DNS resolver, which cannot give the gateways different ports."""
    config = yaml.safe_load((ROOT / "collector-config/load-balancer.yaml").read_text())
    hostnames = [gateway.grpc_address for gateway in gateways]
    config["exporters"]["load_balancing"]["resolver"] = {"static": {"hostnames": hostnames}}
    config_path = directory.with_suffix(".yaml")
    config_path.write_text(yaml.dump(config))
    return build_collector(directory, config_path, {})


def count_spans_by_trace(spans):
    return Counter(span.trace_id for span in spans)


def count_events(receiver, event):
    return sum(span.attributes["lanetrace.event"] == event for span in receiver.spans)


@pytest.fixture
def backend():
    with GrpcReceiver() as receiver:
        yield receiver


@pytest.fixture
def gateway(tmp_path, backend):
    with build_gateway(tmp_path / "gateway", f"127.0.0.1:{backend.port}") as collector:
        yield collector


def test_failed_and_costly_runs_are_kept_and_others_are_sampled(tmp_path):
    with Jaeger(tmp_path) as jaeger, build_gateway(tmp_path / "gateway", jaeger.grpc_address) as gateway:
        for _ in range(200):
            run_agent(gateway, project="healthy", prices={"scripted": {"input": 1, "output": 1}})
        assert flush()
        for _ in range(10):
            run_agent(gateway, call("broken"), project="failed")
            run_agent(gateway, project="costly", prices={"scripted": {"input": 1e5, "output": 1e5}})
        wait_until(lambda: jaeger.count_spans("failed") >= 30 and jaeger.count_spans("costly") >= 40, 60)
        assert (jaeger.count_spans("failed"), jaeger.count_spans("costly")) == (30, 40)
        assert 0 < len(wait_until(lambda: jaeger.find_traces("healthy"))) < 60


def test_runs_with_bad_end_reason_or_score_are_kept(gateway, backend):
    for _ in range(5):
        run_agent(gateway, TRUNCATED_RESPONSE)
        run = run_agent(gateway, "Hello")
        score(run.traceparent, "helpful", 0, url=gateway.http_address, project="app")
    wait_until(lambda: len(backend.spans) >= 25, 60)
    assert Counter(span.name for span in backend.spans) == {
        "invoke_agent Orchestrator": 10,
        "chat scripted": 10,
        "evaluate helpful": 5,
    }


def run_until_drained(collector):
    control = RunControl()
    request_drain = tool("request_drain", description="-")(lambda: control.request_drain())
    options = {"url": collector.http_address}
    agent = build_agent(
        call("request_drain"), "Done.", tools=[request_drain], options=options, checkpointer=InMemorySaver()
    )
    with pytest.raises(GraphDrained):
        agent.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "t"}}, control=control)


def test_drained_runs_are_kept(gateway, backend):
    for _ in range(5):
        run_until_drained(gateway)
    wait_until(lambda: len(backend.spans) >= 15, 60)
    assert list(count_spans_by_trace(backend.spans).values()) == [3] * 5
    assert [root.attributes["lanetrace.run.end_reason"] for root in backend.roots] == ["drained"] * 5


def test_stuck_run_is_forwarded_before_it_ends(gateway, backend):
    release = threading.Event()
    hang = tool("hang", description="-")(lambda: release.wait())
    agent = build_agent(call("hang"), "Done", tools=[hang], options={"url": gateway.http_address, "progress": 2})

    def count_traces(event):
        return len({span.trace_id for span in backend.spans if span.attributes["lanetrace.event"] == event})

    with ThreadPoolExecutor(5) as pool:
        for _ in range(5):
            pool.submit(agent.invoke, {"messages": "Hi"})
        try:
            wait_until(lambda: count_traces("llm_call") == count_traces("progress") == 5)
        finally:
            release.set()
    wait_until(lambda: count_events(backend, "run") == 5)
    assert len({span.span_id for span in backend.spans}) == len(backend.spans)


def test_score_is_delivered_after_its_trace_was_dropped(gateway, backend):
    runs = [run_agent(gateway, "Hello") for _ in range(10)]
    assert flush()
    time.sleep(DECISION_DELAY_SECONDS)
    for run in runs:
        score(run.traceparent, "helpful", 0, url=gateway.http_address)
    wait_until(lambda: count_events(backend, "score") == 10)
    assert count_events(backend, "run") < 10


def test_disk_queue_survives_kill(gateway, backend):
    backend.error_status = 503
    run_agent(gateway, call("broken"))
    assert flush()
    wait_until(lambda: backend.attempts, 60)  # The trace was sampled, so it is in the queue.
    gateway.kill()
    backend.error_status = None
    gateway.start()
    wait_until(lambda: len(backend.spans) == 3, 60)


def test_load_balancers_send_each_trace_to_one_gateway_which_keeps_bad_runs(tmp_path):
    with contextlib.ExitStack() as exit_stack:
        backends = [exit_stack.enter_context(GrpcReceiver()) for _ in range(2)]
        gateways = [
            exit_stack.enter_context(build_gateway(tmp_path / f"gateway-{index}", f"127.0.0.1:{backend.port}"))
            for index, backend in enumerate(backends)
        ]
        load_balancer = exit_stack.enter_context(build_load_balancer(tmp_path / "first", gateways))
        other_load_balancer = exit_stack.enter_context(build_load_balancer(tmp_path / "second", gateways[::-1]))

        def flush_and_ask_weather(messages):
            """Spreads the spans of a trace over several requests."""
            assert flush()
            return ASK_WEATHER

        healthy_traces = {run_agent(load_balancer).trace_id for _ in range(60)}
        expected_span_counts = {}
        for _ in range(10):
            script = [ASK_WEATHER, flush_and_ask_weather]
            expected_span_counts[run_agent(load_balancer, *script, call("broken")).trace_id] = 7
            expected_span_counts[run_agent(load_balancer, *script, TRUNCATED_RESPONSE).trace_id] = 6
            scored_run = run_agent(load_balancer)
            assert flush()
            score(scored_run.traceparent, "helpful", 0, url=other_load_balancer.http_address)
            expected_span_counts[scored_run.trace_id] = 5
        assert flush()

        def count_kept_spans():
            span_counts = count_spans_by_trace(span for backend in backends for span in backend.spans)
            return {trace_id: span_counts[trace_id] for trace_id in expected_span_counts}

        wait_until(lambda: count_kept_spans() == expected_span_counts, 60)
        time.sleep(DECISION_DELAY_SECONDS)

    assert count_kept_spans() == expected_span_counts
    first_counts, second_counts = (count_spans_by_trace(backend.spans) for backend in backends)
    assert first_counts.keys() & second_counts.keys() == set()
    assert first_counts.keys() & expected_span_counts.keys()
    assert second_counts.keys() & expected_span_counts.keys()
    healthy_counts = [count for trace_id, count in (first_counts + second_counts).items() if trace_id in healthy_traces]
    assert len(healthy_counts) < 25
    assert healthy_counts == [4] * len(healthy_counts)


def test_largest_span_under_full_limits_passes_load_balancer_and_gateway(tmp_path, gateway, backend):
    text = "word " * 300_000  # Over the limit for one attribute.
    response = AIMessage(text, response_metadata={"finish_reason": "length"})
    with build_load_balancer(tmp_path / "load-balancer", [gateway]) as load_balancer:
        options = {"url": load_balancer.http_address, "limits": Limits.full()}
        build_agent(response, system_prompt=text, options=options).invoke({"messages": text})
        wait_until(lambda: len(backend.spans) == 2, 60)
    attributes = get_single([span.attributes for span in backend.spans if span.name == "chat scripted"])
    for key in ("gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages"):
        assert len(attributes[key]) > 1_300_000


def test_load_balancer_resolves_gateway_and_retries_while_it_restarts(tmp_path, gateway, backend):
    hostname, _, port = gateway.grpc_address.partition(":")
    env = {"GATEWAY_HOSTNAME": hostname, "GATEWAY_PORT": port}
    with build_collector(tmp_path / "load-balancer", "load-balancer.yaml", env) as load_balancer:
        gateway.stop()
        run_agent(load_balancer, call("broken"))
        assert flush()
        wait_until(lambda: "Will retry" in load_balancer.log_path.read_text())
        gateway.start()
        wait_until(lambda: len(backend.spans) == 3, 60)
