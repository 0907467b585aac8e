"""The built-in exporter against receivers that are stopped, overloaded, hung or slow."""

import asyncio
import collections
import itertools
import threading
import time

import pytest
from langchain_core.tools import tool

from lanetrace_otel import flush
from lanetrace_otel._export.worker import THREAD_NAME
from lanetrace_otel.testing import call
from support.agents import build_agent
from support.delivery import HELLO, assert_complete_runs, export_spans, install_exporter, resolve_destination
from support.receivers import HttpReceiver, wait_until


@pytest.mark.extended
@pytest.mark.parametrize("failure", ["stopped", "unavailable"])
def test_outage_loses_no_span_and_logs_two_lines(receiver, get_log_lines, failure):
    agent = build_agent(options=receiver.options)
    agent.invoke(HELLO)
    assert flush()
    if failure == "stopped":
        receiver.stop()
    else:
        receiver.error_status = 503
    agent.invoke(HELLO)
    export_spans(receiver.options, 2400)  # more than the SDK's default queue holds
    wait_until(lambda: not flush(0.05) and get_log_lines())
    if failure == "stopped":
        receiver.start()
    receiver.error_status = None
    wait_until(lambda: len(get_log_lines()) == 2 and len(receiver.spans) >= 2408, interval_seconds=0.1)  # no flush

    assert len({span.span_id for span in receiver.spans}) == len(receiver.spans) == 2408
    warning, recovery = get_log_lines()
    assert warning.startswith(f"WARNING Cannot send spans to {receiver.url}")
    assert recovery.startswith("INFO Sending spans")


@pytest.mark.extended
def test_hung_receiver_blocks_neither_runs_nor_flush(receiver):
    receiver.hang()
    agent = build_agent(options={**receiver.options, "timeout": 600})
    agent.invoke(HELLO)
    wait_until(lambda: receiver.attempts)
    for _ in range(10):
        agent.invoke(HELLO)
    assert not flush(0.2)
    receiver.resume()
    assert flush()
    assert_complete_runs(receiver, 11)


def test_timed_out_request_is_retried(receiver, get_log_lines):
    receiver.hang()
    build_agent(options={**receiver.options, "timeout": 0.3}).invoke(HELLO)
    wait_until(lambda: receiver.attempts >= 2)
    receiver.resume()
    assert flush()
    assert_complete_runs(receiver, 1)
    assert len(get_log_lines()) == 2


@pytest.mark.extended
@pytest.mark.parametrize("status", [429, pytest.param(503, marks=pytest.mark.extended)])
def test_flush_obeys_retry_after(receiver, status):
    receiver.error_status = status
    receiver.retry_after_seconds = 3 if status == 429 else 1  # longer than the exporter's own delay for that status
    build_agent(options=receiver.options).invoke(HELLO)
    assert not flush(0.5)
    wait_until(lambda: receiver.attempts)
    receiver.error_status = None
    assert flush(30)
    first_time, second_time, *_ = receiver.attempt_times
    assert second_time - first_time >= receiver.retry_after_seconds
    assert_complete_runs(receiver, 1)


@pytest.mark.extended
def test_flush_does_not_shorten_backoff_after_429_without_retry_after(receiver):
    receiver.error_status = 429
    build_agent(options=receiver.options).invoke(HELLO)
    wait_until(lambda: flush(0.05) or receiver.attempts >= 3)
    receiver.error_status = None
    assert flush(30)
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(receiver.attempt_times[:3]))
    assert_complete_runs(receiver, 1)


@pytest.mark.parametrize("status", [408, 502, 503, 504])
def test_retryable_status_is_retried(receiver, status):
    receiver.error_status = status
    build_agent(options=receiver.options).invoke(HELLO)
    wait_until(lambda: receiver.attempts >= 2)
    receiver.error_status = None
    assert flush(30)
    assert_complete_runs(receiver, 1)


@pytest.mark.extended
def test_receiver_slower_than_timeout_gets_few_duplicates(receiver):
    receiver.response_delay_seconds = 0.7
    agent = build_agent("Hi", options={**receiver.options, "timeout": 0.2})
    agent.invoke(HELLO)
    assert flush(60)
    delivery_counts = collections.Counter(span.span_id for span in receiver.spans)
    assert len(delivery_counts) == 2
    assert max(delivery_counts.values()) <= 4  # after 0.2, 0.4 and 0.8 s, and one more if the machine is busy
    receiver.response_delay_seconds = 0.4
    previous_count = len(receiver.spans)
    agent.invoke(HELLO)
    assert flush(60)
    assert len(receiver.spans) == previous_count + 2  # the read timeout has adapted


@pytest.mark.extended
def test_run_is_exported_at_its_end_and_frequent_runs_share_requests(receiver):
    install_exporter(schedule_delay_millis=600_000)
    agent = build_agent(options=receiver.options)
    start_time = time.monotonic()
    for _ in range(40):
        agent.invoke(HELLO)
    wait_until(lambda: len(receiver.spans) == 160)  # including the last run, with no timer and no flush
    assert receiver.attempts <= 3 + (time.monotonic() - start_time) / 0.075


@pytest.mark.extended
def test_explicit_schedule_delay_disables_export_at_run_end(http_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", '"600000"')
    build_agent(options=http_receiver.options).invoke(HELLO)
    time.sleep(0.6)
    assert http_receiver.attempts == 0
    assert flush()
    assert http_receiver.attempts == 1


@pytest.mark.extended
@pytest.mark.parametrize("failure", ["stopped", "hung", pytest.param("throttled", marks=pytest.mark.extended)])
def test_failing_receiver_with_many_tenants_delays_no_other_receiver(receiver, get_log_lines, failure):
    receiver.error_status = 429
    if failure == "stopped":
        receiver.stop()
    elif failure == "hung":
        receiver.hang()
    for tenant in range(80):  # more than the limit on concurrent requests
        export_spans({**receiver.options, "api_key": f"key-{tenant}", "timeout": 600}, 1)
    with HttpReceiver() as healthy_receiver:
        build_agent(options=healthy_receiver.options).invoke(HELLO)
        resolve_destination(**healthy_receiver.options).flush()
        assert len(healthy_receiver.spans) == 4
    assert len(get_log_lines()) <= 1
    receiver.error_status = None
    receiver.start() if failure == "stopped" else receiver.resume()
    assert flush(60)
    assert_complete_runs(receiver, 80, spans_per_run=1)


@pytest.mark.extended
def test_extra_sender_threads_stop_after_a_burst(http_receiver):
    existing_threads = set(threading.enumerate())

    def count_new_threads():
        return sum(thread.name == THREAD_NAME for thread in set(threading.enumerate()) - existing_threads)

    http_receiver.hang()
    for tenant in range(8):
        export_spans({**http_receiver.options, "api_key": f"key-{tenant}", "timeout": 600}, 1)
    wait_until(lambda: count_new_threads() == 1 + 8)
    http_receiver.resume()
    assert flush()
    wait_until(lambda: count_new_threads() == 1 + 1)


@pytest.mark.extended
def test_tight_loop_loses_no_span(receiver):
    agent = build_agent(options=receiver.options)
    for _ in range(2000):
        agent.invoke(HELLO)
    assert flush(60)
    assert_complete_runs(receiver, 2000)


@pytest.mark.parametrize("run_count", [30, pytest.param(1000, marks=pytest.mark.extended)])
def test_concurrent_runs_are_neither_lost_nor_mixed(receiver, run_count):
    async def run_concurrently():
        barrier = asyncio.Barrier(run_count)

        @tool
        async def synchronize(user: str) -> str:
            """Wait for all runs."""
            await barrier.wait()
            return user

        agent = build_agent(
            lambda messages: call("synchronize", user=messages[0].text),
            "Ok.",
            tools=[synchronize],
            options={**receiver.options, "metadata_keys": "user"},
        )
        users = [f"u{index}" for index in range(run_count)]
        await asyncio.gather(*(agent.ainvoke({"messages": user}, {"metadata": {"user": user}}) for user in users))

    asyncio.run(run_concurrently())
    assert flush(60)
    assert_complete_runs(receiver, run_count)
    for root in receiver.roots:
        assert root.children[1].attributes["gen_ai.tool.call.result"] == root.attributes["lanetrace.metadata.user"]
