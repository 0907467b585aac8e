"""The limits on queue length, queue memory and request size."""

import gc
import threading
import weakref

import pytest
from langchain_core.tools import tool
from opentelemetry import trace

from lanetrace_otel import Limits, flush
from lanetrace_otel._export.config import resolve_config
from lanetrace_otel._export.exporter import RoutingExporter
from lanetrace_otel._export.options import ExportOptions
from lanetrace_otel._export.pipeline import Pipeline
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel.testing import call
from support.agents import build_agent, build_constant_tool
from support.delivery import HELLO, assert_complete_runs, export_spans, install_exporter, resolve_destination
from support.receivers import HttpReceiver, wait_until

ONE_MEGABYTE = {"text": "x" * 1_000_000}


@pytest.mark.parametrize("limit", ["count", "bytes"])
def test_long_outage_bounds_the_queue_and_counts_drops(receiver, get_log_lines, monkeypatch, limit):
    if limit == "count":
        monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "29")
    else:
        install_exporter(max_queue_bytes=300_000)
    receiver.stop()
    export_spans(receiver.options, 100, {"text": "x" * 10_000})
    wait_until(lambda: not flush(0.05) and len(get_log_lines()) == 2)
    receiver.start()
    assert flush()
    assert len(receiver.spans) == 29
    assert sum("is full" in line for line in get_log_lines()) == 1
    assert get_log_lines()[-1].endswith("71 were dropped.")
    assert len(get_log_lines()) == 3


@pytest.mark.parametrize(
    "value", ["x" * 1_000_000, ["x" * 500_000] * 2, "語" * 333_333], ids=["string", "array", "multibyte"]
)
def test_byte_limit_holds_for_large_spans_before_any_request_has_failed(http_receiver, value):
    install_exporter(max_queue_bytes=5_500_000)
    http_receiver.hang()
    export_spans({**http_receiver.options, "timeout": 60}, 20, {"text": value})
    assert not flush(0.2)
    wait_until(lambda: http_receiver.attempts)
    http_receiver.resume()
    wait_until(flush)
    assert len(http_receiver.spans) == 5


def test_slow_receiver_causes_one_warning_and_one_drop_count(http_receiver, get_log_lines, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "40")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    accept_request = http_receiver.accept_request
    permits = threading.Semaphore(0)
    http_receiver.accept_request = lambda *arguments: permits.acquire() and accept_request(*arguments)
    for accepted_count in range(1, 11):  # the receiver accepts one batch in three
        export_spans(http_receiver.options, 12)
        permits.release()
        wait_until(lambda expected=accepted_count: len(http_receiver.requests) == expected)
    permits.release(1000)
    assert not flush()
    warning, recovery = get_log_lines()
    assert "is full" in warning
    assert recovery.endswith(f"{120 - len(http_receiver.spans)} were dropped.")


def test_failing_tenants_share_one_byte_limit(http_receiver):
    install_exporter(max_queue_bytes=100_000)
    http_receiver.error_status = 503
    tenants = [{**http_receiver.options, "api_key": f"key-{index}"} for index in range(6)]
    for options in tenants:
        export_spans(options, 1)
    exporter = get_runtime().get_service(RoutingExporter)
    queues = [exporter.get_queue(resolve_config(ExportOptions(**options))) for options in tenants]
    wait_until(lambda: all(queue.outage_error for queue in queues))
    for options in tenants:
        export_spans(options, 20, {"text": "x" * 10_000})
    with HttpReceiver() as healthy_receiver:
        build_agent(options=healthy_receiver.options).invoke(HELLO)
        resolve_destination(**healthy_receiver.options).flush()
        assert len(healthy_receiver.spans) == 4
    http_receiver.error_status = None
    assert not flush(30)
    assert len(http_receiver.spans) == 6 + 3 * 9  # the fourth tenant finds the others above twice the limit


@pytest.mark.extended
def test_queue_of_rejected_and_unused_key_is_released(http_receiver):
    http_receiver.error_status = 401
    pipeline = Pipeline(resolve_config(ExportOptions(url=http_receiver.url, api_key="expired")))
    pipeline.tracer_provider.get_tracer("test").start_span("run").end()
    assert not flush()
    queue_reference = weakref.ref(get_runtime().get_service(RoutingExporter).get_queue(pipeline.config))
    assert queue_reference().completed_count == 1
    del pipeline
    wait_until(lambda: gc.collect() >= 0 and queue_reference() is None)


def test_large_tool_results_are_delivered_in_several_requests(receiver, get_log_lines, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")  # one batch of 6 MB
    options = {**receiver.options, "limits": Limits(result=None, attribute_bytes=None)}
    tools = [build_constant_tool("word " * 60_000)]
    build_agent([call("fetch")] * 20, "Ok.", tools=tools, options=options).invoke(HELLO)
    assert flush(60)
    assert_complete_runs(receiver, 1, spans_per_run=23)
    assert get_log_lines() == []


def test_no_request_exceeds_the_default_limit_of_receivers(receiver):
    export_spans(receiver.options, 20, ONE_MEGABYTE)
    assert flush(60)
    assert len(receiver.spans) == 20
    assert receiver.attempts == len(receiver.requests)


def test_lower_request_limit_is_learned_once(http_receiver, get_log_lines):
    http_receiver.max_request_bytes = 2**20  # the default of nginx
    for _ in range(3):
        export_spans(http_receiver.options, 50, {"text": "x" * 100_000})
        assert flush(60)
    assert len(http_receiver.spans) == 150
    assert 1 <= http_receiver.attempts - len(http_receiver.requests) <= 3
    assert get_log_lines() == []


@pytest.mark.parametrize("defect", ["oversized", "unencodable"])
def test_undeliverable_span_is_dropped_from_batch(receiver, get_log_lines, defect):
    @tool
    def corrupt_span() -> str:
        """Make the tool's span undeliverable."""
        span = trace.get_current_span()
        span.set_attribute("blob", "x" * 5_000_000) if defect == "oversized" else span.add_event("\ud83d")
        return "ok"

    build_agent(call("corrupt_span"), "Ok.", tools=[corrupt_span], options=receiver.options).invoke(HELLO)
    assert not flush()
    assert len(receiver.spans) == 3
    assert "1 were dropped" in get_log_lines()[-1]
    assert flush()


@pytest.mark.extended
def test_span_above_64_mebibytes_is_dropped_without_a_request(http_receiver, get_log_lines):
    export_spans(http_receiver.options, 1, {"text": "x" * 64 * 2**20})
    assert not flush()
    assert http_receiver.attempts == 0
    assert "larger than 64 MiB" in get_log_lines()[0]
