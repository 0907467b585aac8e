"""Random interleavings of tenants' runs: each receiver gets its tenant's complete runs and no other tenant's marker."""

import asyncio
import contextlib
import itertools
import random
import uuid

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import broken, weather
from support.receivers import HttpReceiver

SPAN_COUNTS = {"answer": 4, "delegate": 6, "fail": 3, "pause": 3, "resume": 3, "start the worker": 4}
RUN_COUNT = 12
SHARED_RUN_ID = uuid.uuid4()


class Tenant:
    def __init__(self, index, receiver, capture_content, worker):
        self.marker = f"MARKER{index}"
        self.receiver = receiver
        self.capture_content = capture_content
        self.expected_span_counts = []  # one for each run
        helper = create_agent(ScriptedModel(self.marker), name="helper")

        @tool
        def delegate() -> str:
            """Ask a sub-agent."""
            return helper.invoke({"messages": self.marker})["messages"][-1].text

        @tool
        def pause() -> str:
            """Ask the user."""
            return interrupt(self.marker)

        @tool
        async def start() -> str:
            """Start the shared worker."""
            worker.start()
            return self.marker

        calls = {
            "answer": call("weather", city=self.marker),
            "delegate": call("delegate"),
            "fail": call("broken", reason=self.marker),
            "pause": call("pause"),
            "start the worker": call("start"),
        }
        self.agent = create_agent(
            ScriptedModel(lambda messages: calls[messages[0].text.partition(":")[0]], self.marker),
            [weather, broken, delegate, pause, start],
            middleware=[LaneTraceMiddleware(**receiver.options, capture_content=capture_content)] if receiver else [],
            checkpointer=InMemorySaver(),
        )

    def build_requests(self, kind, thread_id, run_id=None):
        config = {"configurable": {"thread_id": thread_id}, "run_id": run_id}
        self.expected_span_counts += [SPAN_COUNTS[kind], *[SPAN_COUNTS["resume"]] * (kind == "pause")]
        return [
            ({"messages": f"{kind}: {self.marker}"}, config),
            *[(Command(resume="Yes"), config)] * (kind == "pause"),
        ]


class Worker:
    """A background task that one tenant's tool starts, so it inherits the context of that run."""

    def __init__(self):
        self.jobs = asyncio.Queue()
        self.task = None

    def start(self):
        self.task = self.task or asyncio.create_task(self._work())

    async def _work(self):
        while job := await self.jobs.get():
            with contextlib.suppress(RuntimeError):
                await job[0].ainvoke(*job[1])


async def iter_run_steps(tenant, requests, execution_mode, worker):
    """Execute one run, and yield after each chunk."""
    for request in requests:
        with contextlib.suppress(RuntimeError):
            if execution_mode == "stream":
                for _ in tenant.agent.stream(*request, stream_mode="values"):
                    yield
            elif execution_mode == "worker":
                worker.jobs.put_nowait((tenant.agent, request))
            elif execution_mode == "task":
                task = asyncio.create_task(tenant.agent.ainvoke(*request))
                while not task.done():
                    yield
                await task
            else:
                async for _ in tenant.agent.astream(*request, stream_mode=execution_mode):
                    yield


async def interleave_runs(generator, tenants, worker):
    thread_ids = (f"thread-{index}" for index in itertools.count())
    first = generator.choice(tenants)
    await first.agent.ainvoke(*first.build_requests("start the worker", next(thread_ids))[0])
    running = []
    for _ in range(RUN_COUNT):
        tenant = generator.choice(tenants)
        kind = generator.choice(["answer", "delegate", "fail", "pause"])
        execution_mode = generator.choice(["stream", "values", "messages", "task", "worker"])
        running.append(
            iter_run_steps(
                tenant,
                tenant.build_requests(kind, next(thread_ids), generator.choice([None, SHARED_RUN_ID])),
                execution_mode,
                worker,
            )
        )
    while running:
        run = generator.choice(running)
        if await anext(run, "ended"):
            running.remove(run)
        other = generator.choice(tenants).agent
        config = {"configurable": {"thread_id": "read"}}
        if generator.random() < 0.3:
            other.get_state(config) if generator.random() < 0.8 else other.update_state(
                config, {"messages": []}, "tools"
            )
        await asyncio.sleep(0)
    worker.jobs.put_nowait(None)
    await worker.task


@pytest.mark.extended
@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(3, 12))])
def test_interleaved_tenants_receive_only_their_own_runs(seed):
    worker = Worker()
    with HttpReceiver() as one, HttpReceiver() as two, HttpReceiver() as three:
        tenant_settings = [(one, True), (two, True), (three, False), (None, True)]
        tenants = [Tenant(index, *settings, worker) for index, settings in enumerate(tenant_settings)]
        asyncio.run(interleave_runs(random.Random(seed), tenants, worker))
        assert flush(60)

    assert any(tenant.receiver.spans for tenant in tenants[:3])
    for tenant in tenants[:3]:
        received_bytes = b"".join(request.SerializeToString() for request in tenant.receiver.requests)
        received_markers = [other.marker for other in tenants if other.marker.encode() in received_bytes]
        assert received_markers == [tenant.marker] * bool(tenant.capture_content and tenant.expected_span_counts)
        spans = [span for root in tenant.receiver.roots for span, _ in root.walk()]
        run_spans = [span for span in spans if "lanetrace.run.name" in span.attributes]
        assert all("lanetrace.run.name" in root.attributes for root in tenant.receiver.roots)
        assert sorted(map(count_spans_excluding_worker, run_spans)) == sorted(tenant.expected_span_counts)


def count_spans_excluding_worker(span):
    return 1 + sum(map(count_spans_excluding_worker, span.children if span.name != "execute_tool start" else ()))
