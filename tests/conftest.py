import asyncio
import gc
import logging
import os

import pytest
from hypothesis import settings

from lanetrace_otel._runtime import Runtime, get_runtime, set_runtime
from lanetrace_otel._tracing.open_operations import OpenOperations
from lanetrace_otel.testing import capture
from support.receivers import GrpcReceiver, HttpReceiver, block_default_endpoint, reset_runtime

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # otherwise every full collection scans all imported modules and collected tests


@pytest.fixture(autouse=True)
def clean_process(request, monkeypatch, caplog):
    """Every test starts with no settings, and fails on a suppressed internal error or on a span that is left open."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_", "AWS_LAMBDA_", "LANETRACE_OTEL_")):
            monkeypatch.delenv(name)
    # A busy machine can make any step slow, so only the tests that ask for those spans get them.
    set_runtime(Runtime() if request.node.get_closest_marker("slow_steps") else Runtime(slow_step_nanoseconds=2**62))
    with block_default_endpoint():
        yield
    open_operations = get_runtime().get_service(OpenOperations)
    if open_operations.get_operations():
        gc.collect()
    unfinished = open_operations.get_operations()
    open_operations.reset_after_fork()
    reset_runtime()
    records = caplog.get_records("call")
    assert [
        record.getMessage() for record in records if record.levelno >= logging.ERROR or "callback" in record.msg
    ] == []
    assert unfinished == []


@pytest.fixture
def traced():
    with capture() as captured:
        yield captured


STREAM_MODES = [pytest.param(mode, marks=pytest.mark.extended) for mode in ("stream", "astream", "astream_events")]


@pytest.fixture(params=["invoke", "ainvoke", *STREAM_MODES])
def run(request):
    """Runs an agent in each of the ways that users do, and returns its final state."""

    def run_agent(agent, question="Hello", config=None):
        state = {"messages": question} if isinstance(question, str | list) else question

        async def get_last_value():
            chunks = [chunk async for chunk in agent.astream(state, config, stream_mode=["values", "messages"])]
            return [value for mode, value in chunks if mode == "values"][-1]

        async def get_last_event():
            return [event async for event in agent.astream_events(state, config)][-1]["data"]["output"]

        return {
            "astream_events": lambda: asyncio.run(get_last_event()),
            "invoke": lambda: agent.invoke(state, config),
            "ainvoke": lambda: asyncio.run(agent.ainvoke(state, config)),
            "stream": lambda: list(agent.stream(state, config, stream_mode="values"))[-1],
            "astream": lambda: asyncio.run(get_last_value()),
        }[request.param]()

    return run_agent


@pytest.fixture(params=[HttpReceiver, GrpcReceiver], ids=["http", "grpc"])
def receiver(request):
    with request.param() as running:
        yield running


@pytest.fixture
def http_receiver():
    with HttpReceiver() as running:
        yield running
