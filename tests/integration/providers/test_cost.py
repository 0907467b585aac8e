"""The cost of a model call, from own, reported and listed prices."""

import genai_prices
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage

from lanetrace_otel.testing import ScriptedModel
from support.agents import build_agent
from support.provider_table import build_client
from support.providers import ProviderServer, ResponseSpec


def run_and_get_cost(traced, model, provider, prices=None, tokens=1000, cached=0):
    """Return the cost in millionths of a dollar."""
    usage = {
        "input_tokens": tokens,
        "output_tokens": 100,
        "total_tokens": 0,
        "input_token_details": {"cache_read": cached},
    }
    scripted = ScriptedModel(AIMessage("Hi", usage_metadata=usage), model=model, provider=provider)
    build_agent(model=scripted, options={"prices": prices}).invoke({"messages": "Hi"})
    cost = traced.spans[-1].attributes.get("lanetrace.cost_usd")
    return cost and round(cost * 1e6, 3)


def test_size_tier_starts_above_its_threshold(traced):
    assert run_and_get_cost(traced, "claude-sonnet-4-5", "anthropic", tokens=200_000) == 200_000 * 3 + 100 * 15
    assert run_and_get_cost(traced, "claude-sonnet-4-5", "anthropic", tokens=200_001) == 200_001 * 6 + 100 * 22.5


def test_own_prices_override_list_prices(traced):
    own = {" GPT-4o ": {"input": 1, "output": 2, "cache_read": 0.1}, "mine": {"input": 1, "output": 2}}
    assert run_and_get_cost(traced, "gpt-4o", "openai", own, cached=400) == 600 + 40 + 200
    assert run_and_get_cost(traced, "mine", "openai", own, cached=400) == 1000 + 200
    assert run_and_get_cost(traced, "gpt-4o-mini", "a-wrapper", own) == 150 + 60


@pytest.mark.parametrize(("model", "provider"), [("unheard-of", "openai"), ("deepseek-r1", "ollama")])
def test_call_without_price_is_counted_and_has_no_cost(traced, model, provider):
    assert run_and_get_cost(traced, model, provider) is None
    assert traced.roots[0].attributes["lanetrace.total.calls_without_cost"] == 1
    assert "lanetrace.total.cost_usd" not in traced.roots[0].attributes


def test_prices_false_omits_cost(traced):
    assert run_and_get_cost(traced, "gpt-4o", "openai", prices=False) is None
    assert not [key for key in traced.roots[0].attributes if "cost" in key]


def test_cached_response_has_zero_cost(traced):
    cached = build_agent(model=ScriptedModel("Hi", model="gpt-4o", cache=InMemoryCache()))
    for _ in range(2):
        cached.invoke({"messages": "Hi"})
    assert [root.attributes["lanetrace.total.cost_usd"] > 0 for root in traced.roots] == [True, False]


def test_audio_tokens_use_audio_rate(traced):
    audio = {"input_token_details": {"audio": 600}, "output_token_details": {"audio": 70}}
    response = AIMessage(
        "Hi", usage_metadata={"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100, **audio}
    )
    build_agent(model=ScriptedModel(response, model="gpt-audio", provider="openai")).invoke({"messages": "Hi"})
    as_text, listed = (
        float(
            genai_prices.calc_price(
                genai_prices.Usage(input_tokens=1000, output_tokens=100, **counts), "gpt-audio"
            ).total_price
        )
        for counts in ({}, {"input_audio_tokens": 600, "output_audio_tokens": 70})
    )
    assert traced.spans[1].attributes["lanetrace.cost_usd"] == pytest.approx(listed) != as_text


@pytest.mark.parametrize("price_key", ["prod", "gpt-4o", "gpt-4o-2024-08-06"])
def test_own_prices_override_reported_cost_for_each_alias(traced, price_key):
    with ProviderServer(ResponseSpec(model="gpt-4o-2024-08-06", usage={"cost": 9.0})) as server:
        model = build_client("azure", server.url, "gpt-4o", azure_deployment="prod", model_version="2024-08-06")
        build_agent(model=model, options={"prices": {price_key: {"input": 1, "output": 2}}}).invoke({"messages": "Hi"})
    chat = traced.spans[1].attributes
    assert (chat["lanetrace.cost_usd"], chat["lanetrace.cost_source"]) == (pytest.approx(1380e-6), "own")


@pytest.mark.parametrize("reported", [-1, "a lot", [1], {"total_cost": None}, "nan", 1e999])
def test_invalid_reported_cost_is_ignored(traced, reported):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    response = AIMessage("Hi", usage_metadata=usage, response_metadata={"cost": reported})
    build_agent(model=ScriptedModel(response, model="gpt-4o", provider="openai")).invoke({"messages": "Hi"})
    assert traced.spans[1].attributes["lanetrace.cost_usd"] == pytest.approx(3500e-6)


@pytest.mark.parametrize(
    ("reported", "dollars"),
    [
        ({"response_cost": 0.25}, 0.25),  # LiteLLM
        ({"response_cost": 0}, 3500e-6),  # it has no price, so the list applies
        ({"token_usage": {"estimated_cost": 0.25}}, 0.25),
        ({"token_usage": {"cost_in_usd_ticks": 2_500_000_000}}, 0.25),  # xAI
        ({"token_usage": {"cost": {"total_cost": 0.25}}}, 0.25),  # Perplexity
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),  # OpenRouter
        ({"cost": 0.2, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}}, 0.2),
    ],
)
def test_reported_cost_is_read_from_each_field(traced, reported, dollars):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    response = AIMessage("Hi", usage_metadata=usage, response_metadata=reported)
    build_agent(model=ScriptedModel(response, model="gpt-4o", provider="openai")).invoke({"messages": "Hi"})
    assert traced.spans[1].attributes["lanetrace.cost_usd"] == pytest.approx(dollars)


def test_cache_reads_above_input_have_no_cost(traced):
    assert run_and_get_cost(traced, "gpt-4o", "openai", tokens=1000, cached=1001) is None
