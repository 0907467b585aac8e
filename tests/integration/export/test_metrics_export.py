"""The built-in exporter's metrics: temporality, idle keys and the limit on meter providers."""

import gc
import time
import weakref

import pytest
from langchain_core.tools import tool
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from lanetrace_otel import flush
from lanetrace_otel._export.meters import MetricsRegistry
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel.testing import call
from support.agents import build_agent, get_single
from support.delivery import HELLO, resolve_destination
from support.receivers import wait_until

TOOL_DURATION = "gen_ai.execute_tool.duration"
INTERVAL_SECONDS = 0.02


@pytest.fixture(autouse=True)
def enable_metrics(clean_process, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp")


@pytest.fixture
def short_interval(monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", str(INTERVAL_SECONDS * 1000))


def find_metrics(requests, name):
    scopes = (scope for request in requests for each in request.resource_metrics for scope in each.scope_metrics)
    return [metric for scope in scopes for metric in scope.metrics if metric.name == name]


def count_tool_calls(requests):
    """Add up the series as a backend does: a new start time begins a new count."""
    points = [point for metric in find_metrics(requests, TOOL_DURATION) for point in metric.histogram.data_points]
    return sum({point.start_time_unix_nano: point.count for point in points}.values())


def get_active_run_counts(requests):
    gauges = find_metrics(requests, "lanetrace.runs.active")
    return [point.as_int for metric in gauges for point in metric.gauge.data_points]


def wait_until_exports_stop(receiver):
    def has_stopped():
        attempt_count = receiver.attempts
        time.sleep(10 * INTERVAL_SECONDS)
        return receiver.attempts == attempt_count

    assert flush()
    wait_until(has_stopped, 10)


@pytest.mark.extended
def test_delta_metrics_with_exponential_buckets_survive_an_outage(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", '"Delta"')
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram")
    for status in (None, 503, None):
        receiver.error_status = status
        build_agent(options=receiver.options).invoke(HELLO)
        assert flush(0.3 if status else 30) is (status is None)
    histograms = [metric.exponential_histogram for metric in find_metrics(receiver.metrics, TOOL_DURATION)]
    assert [histogram.aggregation_temporality for histogram in histograms] == [AGGREGATION_TEMPORALITY_DELTA] * 3
    assert [get_single(histogram.data_points).count for histogram in histograms] == [1, 1, 1]


@pytest.mark.extended
@pytest.mark.usefixtures("short_interval")
@pytest.mark.parametrize("max_idle_providers", [0, 1], ids=["released", "retained"])
def test_idle_key_stops_exporting_and_counts_correctly_when_it_resumes(http_receiver, max_idle_providers):
    get_runtime().add_service(MetricsRegistry(max_idle_providers=max_idle_providers))
    agent = build_agent(options={**http_receiver.options, "api_key": "tenant"})
    for run_count in (1, 2):
        agent.invoke(HELLO)
        wait_until_exports_stop(http_receiver)
        assert count_tool_calls(http_receiver.metrics) == run_count
        assert get_active_run_counts(http_receiver.metrics)[-1] == 0
    last_point = get_single(find_metrics(http_receiver.metrics, TOOL_DURATION)[-1].histogram.data_points)
    assert last_point.count == (2 if max_idle_providers else 1)


@pytest.mark.usefixtures("short_interval")
def test_key_with_an_open_run_keeps_exporting(http_receiver):
    get_runtime().add_service(MetricsRegistry(max_idle_providers=0))

    @tool
    def wait_for_exports() -> str:
        """Wait for several export intervals."""
        wait_until(lambda: get_active_run_counts(http_receiver.metrics).count(1) >= 5)
        return "ok"

    build_agent(call("wait_for_exports"), "Ok.", tools=[wait_for_exports], options=http_receiver.options).invoke(HELLO)
    wait_until_exports_stop(http_receiver)
    assert count_tool_calls(http_receiver.metrics) == 1
    assert get_active_run_counts(http_receiver.metrics)[-1] == 0


@pytest.mark.usefixtures("short_interval")
def test_environment_destination_keeps_exporting_while_idle(http_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    build_agent().invoke(HELLO)
    assert flush()
    request_count = len(http_receiver.metrics)
    wait_until(lambda: len(http_receiver.metrics) >= request_count + 5)


@pytest.mark.extended
def test_provider_count_is_bounded_and_evicted_keys_lose_no_measurement(http_receiver):
    get_runtime().add_service(MetricsRegistry(max_providers=3))
    tenants = [{**http_receiver.options, "api_key": f"key-{index}"} for index in range(10)]
    agents = [build_agent(options=options) for options in tenants]
    instruments = weakref.WeakSet()
    for options, agent in list(zip(tenants, agents, strict=True)) * 2:
        agent.invoke(HELLO)
        instruments.add(resolve_destination(**options).get_metrics())
    assert flush()
    gc.collect()
    assert len(instruments) == 3
    for requests in http_receiver.requests_by_authorization.values():
        assert count_tool_calls([request for request in requests if request in http_receiver.metrics]) == 2
    assert len(http_receiver.requests_by_authorization) == 10
