"""The demo's agent: it plans a trip to Paris with two sub-agents."""

from typing import Any

from deepagents import create_deep_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool

from lanetrace_otel.testing import ScriptedModel, call

QUESTION = "Plan two days in Paris: a hotel and things to see. Save the plan to /trip/notes.md."
PRICES = {"scripted": {"input": 3.0, "output": 15.0}}  # made up, so that the demo shows costs

_CATALOG = {
    "hotel": ["Hôtel du Marais, 140 € a night", "Le Petit Canal, 95 € a night"],
    "museum": ["Louvre, closed on Tuesdays", "Musée d'Orsay, closed on Mondays"],
    "restaurant": ["Chez Odette, bistro", "Marché des Enfants Rouges, market stalls"],
}
_NOTES = "# Paris\n\nStay: Le Petit Canal.\n\n1. Louvre, dinner at Chez Odette.\n2. Musée d'Orsay.\n"


@tool
def search_travel(city: str, kind: str) -> str:
    """Search the travel catalog of a city for one kind of place: hotel, museum or restaurant."""
    if city.strip().lower() != "paris" or kind not in _CATALOG:
        raise LookupError(f"no {kind!r} in {city}; the catalog has {', '.join(_CATALOG)} in Paris")
    return "; ".join(_CATALOG[kind])


def build_trip_planner(middleware: AgentMiddleware[Any, Any, Any], model: str | None) -> Any:
    def build_model(*script: Any) -> BaseChatModel:
        return init_chat_model(model) if model else ScriptedModel(*script, delay=0.06)

    def build_sub_agent(name: str, specialty: str, *script: Any) -> Any:
        return {
            "name": name,
            "description": f"Finds {specialty}.",
            "system_prompt": f"You find {specialty} with search_travel, and answer in one sentence.",
            "model": build_model(*script),
            "middleware": [ToolRetryMiddleware(max_retries=0)],  # shows the model a tool's error
        }

    hotel_scout = build_sub_agent(
        "hotel-scout",
        "a place to stay",
        call("search_travel", city="Paris", kind="hostel"),
        call("search_travel", city="Paris", kind="hotel"),
        "Le Petit Canal, at 95 € a night.",
    )
    city_guide = build_sub_agent(
        "city-guide",
        "things to see and places to eat",
        [call("search_travel", city="Paris", kind="museum"), call("search_travel", city="Paris", kind="restaurant")],
        "The Louvre and the Musée d'Orsay, with dinner at Chez Odette.",
    )
    planner_model = build_model(
        [
            call("task", subagent_type="hotel-scout", description="Find a cheap place to stay in Paris."),
            call("task", subagent_type="city-guide", description="Find two sights and a dinner in Paris."),
        ],
        call("write_file", file_path="/trip/notes.md", content=_NOTES),
        "Stay at Le Petit Canal; see the Louvre and the Musée d'Orsay. The plan is in /trip/notes.md.",
    )
    return create_deep_agent(
        planner_model,
        [search_travel],
        name="trip-planner",
        system_prompt="You plan trips. Hand the research to your sub-agents, then save the plan with write_file.",
        subagents=[hotel_scout, city_guide],
        middleware=[middleware, ToolRetryMiddleware(max_retries=0, tools=["search_travel"])],
    )
