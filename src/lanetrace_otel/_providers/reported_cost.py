"""Reads the cost that a provider or gateway reports in its response."""

import math
from collections.abc import Mapping
from typing import Any

_COST_FIELDS = frozenset(("cost", "response_cost", "estimated_cost", "cost_in_usd_ticks", "headers"))
_TICKS_PER_DOLLAR = 1e10


def read_reported_cost(fields: Mapping[str, Any]) -> float | None:
    """Return US dollars. `fields` is a message's `response_metadata` or the provider's usage object."""
    if _COST_FIELDS.isdisjoint(fields):
        return None
    cost = fields.get("cost")
    if isinstance(cost, dict):  # Perplexity
        return _parse_amount(cost.get("total_cost"))
    if (amount := _parse_amount(cost)) is not None:
        # With the user's own provider key, OpenRouter's `cost` is only its fee of at most 5%.
        upstream_amount = _parse_amount((fields.get("cost_details") or {}).get("upstream_inference_cost")) or 0.0
        has_own_key = fields.get("is_byok", amount < upstream_amount / 10)
        return amount + upstream_amount if has_own_key else amount
    if ticks := _parse_amount(fields.get("cost_in_usd_ticks")):  # xAI
        return ticks / _TICKS_PER_DOLLAR
    header = (fields.get("headers") or {}).get("x-litellm-response-cost")
    # LiteLLM reports zero for a model that it has no price for.
    return _parse_amount(fields.get("response_cost") or fields.get("estimated_cost") or header) or None


def _parse_amount(value: Any) -> float | None:
    try:
        amount = float(value)
    except TypeError, ValueError:
        return None
    return amount if 0 <= amount < math.inf else None
