"""Reduces a genai-prices price to floating-point rates, so that pricing a call is one dot product."""

import math
from bisect import bisect_left
from decimal import Decimal
from typing import NamedTuple

import genai_prices
from genai_prices.types import ModelPrice, TieredPrices

from lanetrace_otel._providers.usage import Usage

_USAGE_KEYS = (  # genai-prices' names for the fields of `Usage`
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "output_reasoning_tokens",
    "input_audio_tokens",
    "output_audio_tokens",
    "input_image_tokens",
    "output_image_tokens",
    "input_text_tokens",
    "output_text_tokens",
    "web_searches",
    "storage_searches",
)
# genai-prices requires the overlap between counts, which LangChain does not report.
_ZERO_OVERLAPS = {
    key.format(modality): 0
    for key in ("cache_{}_read_tokens", "cache_{}_write_tokens", "output_{}_reasoning_tokens")
    for modality in ("audio", "image")
}


class _TierRates(NamedTuple):
    request_fee: float
    marginal_rates: tuple[float, ...]  # US dollars for one more unit of each field of `Usage`


class RateTable:
    """The rates of one price. The price is linear within an input size tier, so each tier is evaluated once."""

    def __init__(self, price: ModelPrice) -> None:
        self._price = price
        tiered_prices = [rate for rate in vars(price).values() if isinstance(rate, TieredPrices)]
        self._tier_starts = sorted({tier.start for rate in tiered_prices for tier in rate.tiers})
        self._rates_by_tier: dict[int, _TierRates] = {}

    def calculate_cost(self, usage: Usage, dropped_count: str | None = None) -> float | None:
        """Return None if `usage` is inconsistent, or if its field `dropped_count` is zero and has a separate rate."""
        if usage.cache_read + usage.cache_write > usage.input:
            return None
        tier_index = bisect_left(self._tier_starts, usage.input)
        if (rates := self._rates_by_tier.get(tier_index)) is None:
            rates = self._rates_by_tier[tier_index] = self._derive_rates(tier_index)
        if dropped_count:
            field_index = Usage._fields.index(dropped_count)
            if rates.marginal_rates[field_index] and not usage[field_index]:
                return None
        cost = rates.request_fee + math.sumprod(rates.marginal_rates, usage)
        return cost if cost >= 0 else None

    def _derive_rates(self, tier_index: int) -> _TierRates:
        """Price one usage inside the tier, then the same usage with each count increased by one."""
        tier_start = self._tier_starts[tier_index - 1] if tier_index else 0
        counts = dict(zip(_USAGE_KEYS, Usage(input=tier_start + 4, output=2, cache_write=1), strict=True))
        base_price = self._calculate_price(counts)
        rates = [
            self._calculate_price({**counts, key: count + 1}) - base_price if self._has_rate(key) else Decimal(0)
            for key, count in counts.items()
        ]
        request_fee = base_price - sum(rate * count for rate, count in zip(rates, counts.values(), strict=True))
        return _TierRates(float(request_fee), tuple(map(float, rates)))

    def _has_rate(self, usage_key: str) -> bool:
        """A count without a rate of its own is priced as part of the total that includes it."""
        price_key = usage_key.replace("_tokens", "_mtok") if "_tokens" in usage_key else f"{usage_key}_kcount"
        return vars(self._price).get(price_key) is not None

    def _calculate_price(self, counts: dict[str, int]) -> Decimal:
        return self._price.calc_price(genai_prices.Usage(**counts, **_ZERO_OVERLAPS))["total_price"]
