"""Reads the options of a call that change its price: service tier, speed and region."""

import functools
from collections.abc import Mapping
from typing import Any

from lanetrace_otel._providers.streams import remove_repetition
from lanetrace_otel._providers.types import PriceContext

PRICE_CONTEXT_FIELDS = frozenset(("service_tier", "serviceTier", "speed", "inference_geo", "performance_config"))
_DEFAULT_VALUES = frozenset(
    ("", "default", "auto", "standard", "standard_only", "on_demand", "unspecified", "global", "not_available")
)


def update_price_context(context: PriceContext, fields: Mapping[str, Any]) -> PriceContext:
    """Return `context` with the options that `fields` sets. An option with a default value is removed."""
    for field in PRICE_CONTEXT_FIELDS:
        if field in fields and (value := fields[field]) is not None:
            if isinstance(value, dict):  # Bedrock
                value = value.get("type") or value.get("latency")
            if isinstance(value, str) and (context or value not in _DEFAULT_VALUES):
                context = _set_option(context, field, value)
    return context


@functools.lru_cache(maxsize=64)
def _set_option(context: PriceContext, field: str, raw_value: str) -> PriceContext:
    name = "service_tier" if field == "serviceTier" else field
    value = remove_repetition(raw_value).lower()
    other_options = tuple(option for option in context if option[0] != name)
    return other_options if value in _DEFAULT_VALUES else (*other_options, (name, value))
