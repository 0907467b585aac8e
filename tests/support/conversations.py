"""Real agent runs for the tests that read traces."""

import contextlib
import threading

from deepagents import create_deep_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, build_deep_agent, build_sub_agent, build_task_call

PRICES = {"scripted": {"input": 3.0, "output": 15.0}}
QUESTIONS = ("Where is order 1042?", "It arrived broken. Refund it.", "Has the refund reached my bank?")


@tool
def find_order(order_id: int) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "status": "delivered", "total": 59.0}


@tool
def refund(order_id: int, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount} for order {order_id}"


@tool
def query_ledger(order_id: int) -> str:
    """Read the payments of an order."""
    raise ConnectionError("ledger-db refused the connection")


def choose_support_response(messages):
    question = next(message.content for message in reversed(messages) if message.type == "human")
    tool_call, answer = {
        QUESTIONS[0]: (call("find_order", order_id=1042), "It was delivered on Monday."),
        QUESTIONS[1]: (call("refund", order_id=1042, amount=59.0), "I have refunded $59."),
        QUESTIONS[2]: (
            call("task", subagent_type="billing", description="Check the refund of order 1042."),
            "I cannot reach billing right now.",
        ),
    }[question]
    return answer if messages[-1].type == "tool" else tool_call


def run_support_thread(thread_id="t-42", user_id="u-42", **options):
    """Three turns in four traces: the second turn pauses for an approval, and the third has a failing sub-agent."""
    billing = {
        "name": "billing",
        "description": "Checks payments.",
        "system_prompt": "You check payments.",
        "model": ScriptedModel(call("query_ledger", order_id=1042)),
        "tools": [query_ledger],
    }
    options = {"run_name": "support chat", "prices": PRICES, "metadata_keys": ["user_id"], **options}
    agent = create_deep_agent(
        ScriptedModel(choose_support_response),
        [find_order, refund],
        name="support",
        system_prompt="You help customers with their orders.",
        subagents=[billing],
        middleware=[LaneTraceMiddleware(**options), ToolRetryMiddleware(max_retries=0, tools=["task"])],
        interrupt_on={"refund": True},
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": thread_id}, "metadata": {"user_id": user_id}}
    agent.invoke({"messages": QUESTIONS[0]}, config)
    agent.invoke({"messages": QUESTIONS[1]}, config)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    agent.invoke({"messages": QUESTIONS[2]}, config)


@contextlib.contextmanager
def run_blocked_agents(url, count=1, tool_name="query_db", **options):
    """Deep agents that wait inside a sub-agent's tool until the block ends."""
    release = threading.Event()
    blocking_tool = tool(tool_name, description="-")(lambda: release.wait())
    analyst = build_sub_agent("analyst", call(tool_name), "Done.", tools=[blocking_tool])
    script = (call("weather"), ASK_WEATHER, build_task_call("analyst"), "Done.")
    lead = build_deep_agent(*script, subagents=[analyst], options={"url": url, "run_name": "report", **options})
    threads = [threading.Thread(target=lead.invoke, args=({"messages": "Hi"},)) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        release.set()
        for thread in threads:
            thread.join()
        flush(1)
