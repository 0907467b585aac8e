"""Calculates the cost of a model call from the `prices` option or from list prices."""

import math
from collections.abc import Mapping
from decimal import Decimal

from genai_prices.types import ModelPrice

from lanetrace_otel._providers.catalog import find_entry
from lanetrace_otel._providers.metering import MeteredUsage
from lanetrace_otel._providers.rates import RateTable
from lanetrace_otel._providers.types import ModelRequest, Route

_REQUIRED_RATES = ("input", "output")
_OPTIONAL_RATES = ("cache_read", "cache_write", "cache_write_1h")


class Prices:
    """`custom_prices` is the `prices` option: US dollars per million tokens, by model name and token type."""

    def __init__(self, custom_prices: Mapping[str, Mapping[str, float]]) -> None:
        self._custom_rates = {
            model.strip().lower(): _parse_custom_rates(model, rates) for model, rates in custom_prices.items()
        }

    def find_custom_rates(self, request: ModelRequest, response_model: str | None) -> RateTable | None:
        if not self._custom_rates:
            return None
        if response_model and (rates := self._custom_rates.get(response_model.lower())):
            return rates
        return next(filter(None, map(self._custom_rates.get, request.model_aliases)), None)

    def calculate_cost(
        self, route: Route, usage: MeteredUsage, rates: RateTable, dropped_count: str | None = None
    ) -> float | None:
        """Price `usage` at `rates`, and an advisor at its own rates. Return None if any part has no price."""
        if not usage.requests:
            return rates.calculate_cost(usage.total, dropped_count)
        total_cost = 0.0
        for request in usage.requests:
            request_rates = self._find_advisor_rates(route, request.advisor_model) if request.advisor_model else rates
            if request_rates is None or (cost := request_rates.calculate_cost(request.usage, dropped_count)) is None:
                return None
            total_cost += cost
        return total_cost

    def _find_advisor_rates(self, route: Route, model: str) -> RateTable | None:
        if rates := self._custom_rates.get(model.lower()):
            return rates
        entry = find_entry(route, model)
        return entry.find_rate_table(()) if entry else None


def _parse_custom_rates(model: str, rates: Mapping[str, float]) -> RateTable:
    if not (
        isinstance(rates, Mapping)
        and set(_REQUIRED_RATES) <= rates.keys() <= {*_REQUIRED_RATES, *_OPTIONAL_RATES}
        and all(isinstance(rate, int | float | Decimal) and 0 <= rate < math.inf for rate in rates.values())
    ):
        raise ValueError(
            f"prices[{model!r}] must give US dollars per million tokens for 'input' and 'output', "
            f"and may give them for {', '.join(map(repr, _OPTIONAL_RATES))}; got {rates!r}"
        )
    all_rates = {"cache_write": rates["input"], **rates}  # genai-prices requires `cache_write` with `cache_write_1h`
    return RateTable(ModelPrice(**{f"{key}_mtok": Decimal(str(rate)) for key, rate in all_rates.items()}))
