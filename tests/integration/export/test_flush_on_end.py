"""`flush_on_end` waits for delivery when a run ends."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lanetrace_otel import flush, instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import build_agent, weather
from support.delivery import HELLO, assert_complete_runs


@pytest.mark.parametrize("source", ["option", "lambda"])
def test_spans_are_delivered_before_the_run_returns(receiver, run, monkeypatch, source):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    if source == "lambda":
        monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "agent")
    options = {**receiver.options, "flush_on_end": True if source == "option" else None}
    run(build_agent(options=options))
    assert_complete_runs(receiver, 1)
    with pytest.raises(RuntimeError):
        run(build_agent(call("broken"), options=options))
    assert len(receiver.spans) == 7


@pytest.mark.extended
def test_async_run_does_not_block_the_event_loop_and_obeys_timeout(receiver):
    receiver.hang()
    agent = build_agent(options={**receiver.options, "flush_on_end": True, "timeout": 1})

    async def run_agent():
        task = asyncio.create_task(agent.ainvoke(HELLO))
        while not receiver.attempts:
            await asyncio.sleep(0.01)
        assert not task.done()
        return await task

    assert asyncio.run(run_agent())["messages"][-1].text == "Sunny."
    receiver.resume()
    assert flush()


def test_sync_run_keeps_the_threads_event_loop(http_receiver):
    agent = build_agent(options={**http_receiver.options, "flush_on_end": True})

    def is_loop_kept():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        with contextlib.closing(loop):
            agent.invoke(HELLO)
            return asyncio.get_event_loop() is loop

    async def invoke_inside_running_loop():
        agent.invoke(HELLO)
        assert_complete_runs(http_receiver, 2)

    with ThreadPoolExecutor() as executor:
        assert executor.submit(is_loop_kept).result()
    asyncio.run(invoke_inside_running_loop())


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
def test_direct_model_or_tool_call_is_flushed(http_receiver, monkeypatch, method):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    instrument(**http_receiver.options, flush_on_end=True)
    for count, (runnable, argument) in enumerate([(ScriptedModel("Hi"), "Hi"), (weather, {"city": "Oslo"})], 1):
        result = getattr(runnable, method)(argument)
        if method == "ainvoke":
            asyncio.run(result)
        assert len(http_receiver.spans) == count


def test_application_provider_is_flushed():
    exporter = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    build_agent(options={"tracer_provider": provider, "flush_on_end": True}).invoke(HELLO)
    assert len(exporter.get_finished_spans()) == 4
    provider.shutdown()
