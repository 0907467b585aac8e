"""List prices agree with genai-prices for every seller, model and service tier."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import TimeOfDateConstraint
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from lanetrace_otel._providers import Prices, read_request, read_response
from lanetrace_otel._runtime import Runtime, set_runtime

PROVIDERS = {provider.id: provider for provider in get_snapshot().providers}
PRICE_OPTIONS = [
    *({"service_tier": tier} for tier in ("priority", "flex", "fast", "ultrafast")),
    {"speed": "fast"},
]


def get_usage_report(request, usage, response_model=None):
    usage_metadata = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_token_details": {
            "cache_read": usage.cache_read_tokens or 0,
            "cache_creation": usage.cache_write_tokens or 0,
            "ephemeral_1h_input_tokens": usage.cache_write_1h_tokens or 0,
        },
        "output_token_details": {"reasoning": usage.output_reasoning_tokens or 0},
    }
    message = AIMessage("Hi", usage_metadata=usage_metadata, response_metadata={"model_name": response_model})
    result = LLMResult(generations=[[ChatGeneration(message=message)]])
    return read_response(request, [], Prices({}), result, [], None).usage_report


def get_cost(provider_id, model_id, usage, options=None):
    request = read_request(None, {"ls_provider": provider_id, "ls_model_name": model_id}, options or {})
    return get_usage_report(request, usage).cost


def generate_usage(generator):
    cache_writes = generator.randrange(1, 2000)
    output_tokens = generator.randrange(1, 2000)
    return genai_prices.Usage(
        input_tokens=generator.choice([5000, 300_000]),
        output_tokens=output_tokens,
        cache_read_tokens=generator.randrange(1, 2000),
        cache_write_tokens=cache_writes,
        cache_write_1h_tokens=cache_writes // 3,
        output_reasoning_tokens=output_tokens // 2,
    )


def set_clock(time):
    set_runtime(Runtime(clock=lambda: int(time.timestamp()) * 10**9))


@pytest.mark.parametrize("step", [25, pytest.param(1, marks=pytest.mark.extended)])
def test_standard_cost_equals_genai_prices(step):
    generator = random.Random(0)
    compared_count = 0
    for provider in PROVIDERS.values():
        for model in provider.models[::step]:
            usage = generate_usage(generator)
            if (cost := get_cost(provider.id, model.id, usage)) is not None:
                expected = genai_prices.calc_price(usage, model.id, provider_id=provider.id).total_price
                assert cost == pytest.approx(float(expected), abs=1e-9), (provider.id, model.id)
                compared_count += 1
    assert compared_count > 1000 / step


@pytest.mark.extended
def test_tier_cost_equals_genai_prices():
    generator = random.Random(0)
    compared_count = 0
    for provider in PROVIDERS.values():
        for model in provider.models:
            for options in PRICE_OPTIONS if model.price_variants else ():
                usage = generate_usage(generator)
                if (cost := get_cost(provider.id, model.id, usage, options)) is not None:
                    expected = genai_prices.calc_price(usage, model.id, provider_id=provider.id, price_context=options)
                    assert cost == pytest.approx(float(expected.total_price), abs=1e-9), (
                        provider.id,
                        model.id,
                        options,
                    )
                    compared_count += 1
    assert compared_count > 50


def test_reseller_does_not_inherit_tier_prices():
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    resold_models = [
        (seller.id, model.id, variant.when)
        for seller in PROVIDERS.values()
        for developer_id in seller.fallback_model_providers or ()
        for model in PROVIDERS[developer_id].models
        for variant in model.price_variants or ()
        if variant.when in PRICE_OPTIONS and not seller.find_model(model.id)
    ]
    assert ("azure", "gpt-5.4", {"service_tier": "priority"}) in resold_models
    for seller_id, model_id, options in resold_models:
        assert get_cost(seller_id, model_id, usage, options) is None, (seller_id, model_id, options)


def test_tier_price_applies_from_its_start_date():
    usage = genai_prices.Usage(input_tokens=10_000, output_tokens=1000)
    set_clock(datetime(2026, 10, 11, tzinfo=UTC))
    assert get_cost("openai", "gpt-4.1", usage, {"service_tier": "priority"}) is None
    set_clock(datetime(2026, 10, 12, tzinfo=UTC))
    assert get_cost("openai", "gpt-4.1", usage, {"service_tier": "priority"}) == pytest.approx(0.049)


def test_cost_follows_time_of_day():
    usage = genai_prices.Usage(input_tokens=10_000, output_tokens=1000)
    model = next(
        model
        for model in PROVIDERS["deepseek"].models
        if isinstance(model.prices, list) and isinstance(model.prices[-1].constraint, TimeOfDateConstraint)
    )
    costs = set()
    for hour in range(24):
        time = datetime.now(UTC).replace(hour=hour, microsecond=0)
        set_clock(time)
        cost = get_cost("deepseek", model.id, usage)
        expected = genai_prices.calc_price(usage, model.id, provider_id="deepseek", genai_request_timestamp=time)
        assert cost == pytest.approx(float(expected.total_price))
        costs.add(cost)
    assert len(costs) > 1


@pytest.mark.parametrize(
    ("url", "model", "rates"),
    [
        ("https://api.groq.com/openai/v1", "llama-3.3-70b-versatile", (0.59, 0.79)),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", (0.33, 0.71)),
        ("https://me.openai.azure.com/openai/v1/", "gpt-4o", (2.5, 10)),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "models/gemini-2.5-flash", (0.3, 2.5)),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "openai.gpt-5.4", (2.75, 16.5)),
        ("https://openrouter.ai/api/v1", "openai/gpt-4o", (2.5, 10)),
        (None, "claude-haiku-4-5", (1, 5)),
        (None, "openai/gpt-oss-120b", None),
        ("http://gpu-box:8000/v1", "llama-3.3-70b-versatile", None),
    ],
)
def test_host_selects_price_list(url, model, rates):
    """These hosts cannot be served on loopback, so the test passes the client's serialized form and sends nothing."""
    request = read_request({"kwargs": {"openai_api_base": url}}, {"ls_provider": "openai"}, {"model": model})
    report = get_usage_report(request, genai_prices.Usage(input_tokens=1000, output_tokens=100), model)
    assert report.usage.input == 1000
    assert report.cost == (rates and pytest.approx((1000 * rates[0] + 100 * rates[1]) / 1e6))
    assert report.attributes.get("lanetrace.cost_source") == (rates and "listed")
