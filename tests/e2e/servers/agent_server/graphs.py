"""The agents that `langgraph dev` serves."""

from lanetrace_otel.testing import call
from support.agents import build_agent, build_deep_agent

START_TASK = call("start_async_task", subagent_type="poet", description="Write")

poet = build_agent(name="poet", options={"metadata_keys": ["parent_thread_id"]})
failing = build_agent(ConnectionError("down"), name="failing")
supervisor = build_deep_agent(
    lambda messages: "Started." if any(message.type == "tool" for message in messages) else START_TASK,
    subagents=[{"name": "poet", "description": "A poet", "graph_id": "poet", "notify_parent": False}],
)
