"""Sub-agents need no configuration: each has a span under its handoff, with its own token totals."""

from deepagents import create_deep_agent

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call

poet = {
    "name": "poet",
    "description": "Writes verse.",
    "system_prompt": "Rhyme.",
    "model": ScriptedModel("Rain again."),
}
editor = ScriptedModel(call("task", subagent_type="poet", description="A line about rain"), "Here it is: Rain again.")
agent = create_deep_agent(editor, name="editor", subagents=[poet], middleware=[LaneTraceMiddleware()])

print(agent.invoke({"messages": "I need a poem."})["messages"][-1].text)
