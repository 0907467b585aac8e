"""See which tools the selector kept (lanetrace.offered_tools) and how the to-do list changed (lanetrace.todos.*)."""

from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, TodoListMiddleware

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call


def weather(city: str) -> str:
    """Return the weather."""
    return "Sunny"


def share_price(symbol: str) -> str:
    """Return the price of a share."""
    return "42"


selector = ScriptedModel(call("ToolSelectionResponse", tools=["weather"]), model="scripted-selector")
model = ScriptedModel(
    call("write_todos", todos=[{"content": "Check the weather", "status": "in_progress"}]),
    call("weather", city="Oslo"),
    call("write_todos", todos=[{"content": "Check the weather", "status": "completed"}]),
    "It is sunny in Oslo.",
)
middleware = [
    LaneTraceMiddleware(capture_content=False),  # neither attribute is content
    TodoListMiddleware(),
    LLMToolSelectorMiddleware(model=selector, always_include=["write_todos"]),
]
agent = create_agent(model, [weather, share_price], middleware=middleware)

print(agent.invoke({"messages": "Do I need an umbrella in Oslo?"})["messages"][-1].text)
