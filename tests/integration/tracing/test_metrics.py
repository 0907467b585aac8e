"""The metrics that runs record."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from lanetrace_otel import flush
from lanetrace_otel.testing import call
from support.agents import build_agent, build_constant_tool, get_single

PRICES = {"scripted": {"input": 1, "output": 2}}


@pytest.fixture
def reader():
    reader = InMemoryMetricReader()
    reader.options = {"meter_provider": MeterProvider([reader]), "prices": PRICES}
    return reader


def get_data_points(reader):
    metrics = get_single(get_single(reader.get_metrics_data().resource_metrics).scope_metrics).metrics
    return {metric.name: metric.data.data_points for metric in metrics}


def test_unsampled_run_records_metrics(reader):
    agent = build_agent(options={**reader.options, "tracer_provider": TracerProvider(ALWAYS_OFF)})
    list(agent.stream({"messages": "Weather?"}, stream_mode="messages"))
    points_by_name = {name: get_single(data) for name, data in get_data_points(reader).items()}
    assert {
        name: point.value if hasattr(point, "value") else point.count for name, point in points_by_name.items()
    } == {
        "gen_ai.invoke_agent.duration": 1,
        "gen_ai.execute_tool.duration": 1,
        "gen_ai.client.inference.duration": 2,
        "gen_ai.client.inference.time_to_first_chunk": 2,
        "gen_ai.client.inference.operation.input_tokens": 2,
        "gen_ai.client.inference.operation.output_tokens": 2,
        "gen_ai.client.inference.usage.input_tokens": 197,
        "gen_ai.client.inference.usage.output_tokens": 22,
        "lanetrace.cost": pytest.approx(241e-6),
        "lanetrace.runs.active": 0,
        "lanetrace.calls.oldest_age": 0,
    }
    assert points_by_name["gen_ai.invoke_agent.duration"].attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "Orchestrator",
        "lanetrace.run.status": "completed",
        "lanetrace.run.end_reason": "answered",
    }


def test_exemplar_has_span_id(traced, reader):
    build_agent(options=reader.options).invoke({"messages": "Hi"})
    exemplar = get_single(get_single(get_data_points(reader)["gen_ai.execute_tool.duration"]).exemplars)
    assert f"{exemplar.span_id:016x}" == get_single(traced.named("execute_tool weather")).span_id


@pytest.mark.extended
def test_tool_name_cardinality_is_bounded(traced, reader):
    build_agent([call(f"invented_{index}") for index in range(20)], "Ok.", options=reader.options).invoke(
        {"messages": "Hi"}
    )
    assert (
        get_single(get_data_points(reader)["gen_ai.execute_tool.duration"]).attributes["gen_ai.tool.name"] == "_OTHER"
    )
    tools = [build_constant_tool("ok", f"real_{index}") for index in range(230)]
    build_agent([call(tool.name) for tool in tools], "Ok.", tools=tools, options=reader.options).invoke(
        {"messages": "Hi"}
    )
    assert (
        len({point.attributes["gen_ai.tool.name"] for point in get_data_points(reader)["gen_ai.execute_tool.duration"]})
        == 200
    )


@pytest.mark.parametrize("exporter", ["", " OTLP"])
def test_builtin_exporter_sends_metrics_only_if_enabled(receiver, monkeypatch, exporter):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", exporter)
    build_agent(options=receiver.options).invoke({"messages": "Hi"})
    assert flush()
    assert receiver.spans
    assert ("gen_ai.invoke_agent.duration" in str(receiver.metrics)) == bool(exporter)
