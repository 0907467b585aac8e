"""A run that pauses for approval, and its resume: two traces, the second linked to the first."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call


def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded"


model = ScriptedModel([call("refund", order="A-1"), call("refund", order="B-2")], "I refunded A-1 only.")
middleware = [LaneTraceMiddleware(), HumanInTheLoopMiddleware({"refund": True})]
agent = create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver())
config = {"configurable": {"thread_id": "ticket-7"}}

agent.invoke({"messages": "Refund my two orders."}, config)
decisions = [{"type": "approve"}, {"type": "reject", "message": "Too old."}]
print(agent.invoke(Command(resume={"decisions": decisions}), config)["messages"][-1].text)
