"""The demo stack's agent: keeps making varied runs with scripted models. An argument limits their number."""

import asyncio
import contextlib
import itertools
import random
import signal
import sys
import threading
import time
import uuid

from deepagents import create_deep_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lanetrace_otel import LaneTraceMiddleware, score, watch
from lanetrace_otel.testing import ScriptedModel, call

PRICES = {"scripted-large": {"input": 3, "output": 15}, "scripted-small": {"input": 0.5, "output": 2}}  # fictional


@tool
def search_hotels(city: str) -> str:
    """Find a hotel."""
    time.sleep(random.expovariate(5))
    if city == "Atlantis":
        raise LookupError("no such city")
    return f"Hotel Central in {city}, 120 € a night"


@tool
def book(hotel: str) -> str:
    """Book a hotel."""
    return f"Booked {hotel}"


@tool
async def phone_hotel(seconds: int) -> str:
    """Phone a hotel, and hold the line."""
    await asyncio.sleep(seconds)
    return "Nobody answered."


def build_scout_call(city):
    return call("task", subagent_type="scout", description=city)


SCRIPTS = [
    [build_scout_call("Lisbon"), "Stay at Hotel Central."],
    [
        [build_scout_call("Oslo"), build_scout_call("Atlantis")],
        "Only Oslo has a room.",
    ],  # one sub-agent recovers from an error
    [build_scout_call("Rome"), call("book", hotel="Hotel Central"), "That is settled."],  # pauses for approval
    [TimeoutError("the model did not answer")],
    ["I plan trips."],
    [""],
]
SLOW_SCRIPT = [build_scout_call("Bergen"), call("phone_hotel", seconds=45), "The hotel did not answer."]
STUCK_SCRIPT = [call("phone_hotel", seconds=1200), "The hotel did not answer."]  # long enough for the alert


def build_agent(script, run_name, checkpointer=None):
    scout = {
        "name": "scout",
        "description": "Finds hotels.",
        "system_prompt": "Find a hotel.",
        "model": ScriptedModel(
            lambda messages: call("search_hotels", city=messages[-1].text),
            lambda messages: messages[-1].text,
            model="scripted-small",
            delay=random.uniform(0.02, 0.2),
        ),
        "middleware": [ToolRetryMiddleware(max_retries=1, initial_delay=0.1)],
    }
    return create_deep_agent(
        ScriptedModel(*script, model="scripted-large", delay=random.uniform(0.1, 0.5)),
        [search_hotels, book, phone_hotel],
        name="travel-desk",
        subagents=[scout],
        interrupt_on={"book": True},
        checkpointer=checkpointer,
        middleware=[LaneTraceMiddleware(run_name=run_name, metadata_keys=["tenant"], prices=PRICES, progress=5)],
    )


def handle_request(script):
    agent = build_agent(script, "trip request", InMemorySaver())
    config = {
        "configurable": {"thread_id": uuid.uuid4().hex},
        "metadata": {"tenant": random.choice(["acme", "zenith"])},
    }
    with contextlib.suppress(TimeoutError), watch() as run:
        list(agent.stream({"messages": "Help me with a trip."}, config, stream_mode="messages"))
    if agent.get_state(config).interrupts:
        time.sleep(random.uniform(0.2, 1))
        agent.invoke(Command(resume={"decisions": [{"type": random.choice(["approve", "reject"])}]}), config)
    elif run.end_reason == "answered":
        score(run.traceparent, "helpful", random.choice([0, 1, 1]))


def repeat_in_background(script, run_name):
    async def repeat_run():
        while True:
            await build_agent(script, run_name).ainvoke({"messages": "Is there a room tonight?"})

    threading.Thread(target=asyncio.run, args=(repeat_run(),), daemon=True).start()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # a normal exit sends the open runs as abandoned
    repeat_in_background(SLOW_SCRIPT, "slow request")
    repeat_in_background(STUCK_SCRIPT, "stuck request")
    for script in itertools.islice(itertools.cycle(SCRIPTS), int(sys.argv[1]) if sys.argv[1:] else None):
        handle_request(script)
        time.sleep(0.3)
