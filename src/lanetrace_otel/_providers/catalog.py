"""Finds a model and its list price in the data bundled with genai-prices."""

import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from genai_prices import Usage
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider

from lanetrace_otel._providers.profiles import ProviderProfile, get_profile
from lanetrace_otel._providers.rates import RateTable
from lanetrace_otel._providers.types import PriceContext, Route
from lanetrace_otel._runtime import get_runtime

_NANOSECONDS_PER_MINUTE = 60 * 10**9

# Names that only a developer's paid API has, on any host. A model with any other name may be self-hosted.
_PAID_MODEL_PATTERN = re.compile(
    r"(ft:)?(gpt-(?!oss)|chatgpt|o\d|codex|computer-use|davinci|babbage)|claude|gemini|grok"
    r"|deepseek-(chat|reasoner|(v\d-)?(flash|pro))$|[a-z]+[sx]tral(-[a-z0-9]+)?-(latest|\d{4})$|mistral-medium"
)
_BEDROCK_MODEL_PATTERN = re.compile(r"[a-z-]+\.[a-z]")  # us.anthropic.claude-…, amazon.nova-…
# Its SDK can read another server's URL from the environment, and other servers implement its API.
_OPENAI_ID = "openai"


class CatalogEntry:
    """One model as one seller offers it."""

    def __init__(self, seller: Provider, model: ModelInfo) -> None:
        self.context_window = model.context_window
        self._model = model
        self._standard_tiers = get_profile(seller.id).standard_price_tiers
        # A seller such as Azure inherits standard prices from the model's developer, but not those of other tiers.
        is_own_listing = any(model is listed_model for listed_model in seller.models)
        self._variants = (model.price_variants or ()) if is_own_listing else ()
        conditional_prices = model.prices if isinstance(model.prices, list) else ()
        self._has_constant_price = not conditional_prices
        self._constraints = [price.constraint for price in (*conditional_prices, *self._variants) if price.constraint]
        self._rate_tables: dict[tuple[PriceContext, tuple[bool, ...]], RateTable] = {}

    def find_rate_table(self, context: PriceContext) -> RateTable | None:
        """Return the current rates, or None if the seller lists none for `context`."""
        if not context and self._has_constant_price:
            return self._constant_rate_table
        return _find_rate_table(self, context, get_runtime().clock() // _NANOSECONDS_PER_MINUTE)

    @functools.cached_property
    def _constant_rate_table(self) -> RateTable | None:
        return self._build_rate_table((), datetime.now(UTC))

    def find_rate_table_at(self, context: PriceContext, time: datetime) -> RateTable | None:
        """Rates take milliseconds to derive, so they are reused until a date or time-of-day constraint changes."""
        key = (context, tuple(constraint.active(time) for constraint in self._constraints))
        rate_table = self._rate_tables.get(key)
        if rate_table is None and (rate_table := self._build_rate_table(context, time)):
            self._rate_tables[key] = rate_table
        return rate_table

    def _build_rate_table(self, context: PriceContext, now: datetime) -> RateTable | None:
        options = {name: value for name, value in context if value not in self._standard_tiers}
        priced_options = {
            name
            for variant in self._variants
            if variant.when.items() <= options.items() and (not variant.constraint or variant.constraint.active(now))
            for name in variant.when
        }
        if priced_options != options.keys():
            return None  # genai-prices would ignore the other options and return the standard price
        price = self._model.get_prices(now, options)
        return RateTable(price) if price.input_mtok is not None else None


@functools.lru_cache(maxsize=256)
def _find_rate_table(entry: CatalogEntry, context: PriceContext, minute: int) -> RateTable | None:
    return entry.find_rate_table_at(context, datetime.fromtimestamp(minute * 60, UTC))


class _Seller(NamedTuple):
    """The provider that probably bills a call."""

    provider: Provider | None
    is_certain: bool


@functools.cache
def load_catalog() -> None:
    """Load the data now, so that no run waits for it."""
    get_snapshot()
    # The first calculation imports modules. A fork during an import on another thread would deadlock the child.
    ModelPrice(input_mtok=Decimal(1)).calc_price(Usage(input_tokens=1))


@functools.lru_cache(maxsize=256)
def find_entry(route: Route, response_model: str | None) -> CatalogEntry | None:
    """Return None if the model is not listed, or if the list price may not apply to `route`."""
    request_model = route.model or response_model or ""
    prefix, _, unprefixed_model = request_model.partition("/")
    prefix_profile = get_profile(prefix) if unprefixed_model else None
    if not route.profile.is_metered or (prefix_profile and not prefix_profile.is_metered):
        return None
    seller = _identify_seller(route, prefix_profile)
    for name in _iter_candidate_names(request_model, response_model, seller.provider):
        if seller.provider and seller.is_certain:
            entry = _find_in_price_list(seller.provider, name)
        else:
            entry = _find_by_model_name(name.rpartition("/")[2], seller.provider)
        if entry:
            return entry
    return None


def _identify_seller(route: Route, prefix_profile: ProviderProfile | None) -> _Seller:
    if route.url:
        for provider in get_snapshot().providers:
            if re.match(provider.api_pattern, route.url):
                return _Seller(provider, is_certain=True)
    client_provider = _find_provider(route.profile)
    if client_provider and _identifies_seller(client_provider, is_direct_call=route.url is None):
        return _Seller(client_provider, is_certain=True)
    if prefix_profile and (prefix_provider := _find_provider(prefix_profile)):
        is_direct_call = route.profile.routes_by_prefix and route.url is None
        return _Seller(prefix_provider, _identifies_seller(prefix_provider, is_direct_call=is_direct_call))
    return _Seller(client_provider, is_certain=False)


def _identifies_seller(provider: Provider, *, is_direct_call: bool) -> bool:
    return not get_profile(provider.id).is_model_developer or (is_direct_call and provider.id != _OPENAI_ID)


def _find_provider(profile: ProviderProfile) -> Provider | None:
    return find_provider_by_id(get_snapshot().providers, profile.catalog_id or profile.name)


def _iter_candidate_names(request_model: str, response_model: str | None, seller: Provider | None) -> Iterator[str]:
    """Yield the names to look up, in order of precedence."""
    base_name = request_model.rpartition("/")[2]
    may_be_bedrock = not seller or seller.id == "aws" or get_profile(seller.id).is_model_developer
    if may_be_bedrock and _BEDROCK_MODEL_PATTERN.match(base_name):
        yield request_model  # the response omits the region, on which Bedrock's price depends
    if response_model:
        yield response_model
    if not response_model or base_name.lower() in response_model.lower():  # the same model, or a version of it
        yield request_model


def _find_in_price_list(seller: Provider, name: str) -> CatalogEntry | None:
    """Try `gateway/developer/model`, then `developer/model`, then `model`."""
    while name:
        if model := seller.find_model(name, all_providers=get_snapshot().providers):
            return CatalogEntry(seller, model)
        name = name.partition("/")[2]
    return None


def _find_by_model_name(name: str, probable_seller: Provider | None) -> CatalogEntry | None:
    """Find a model behind an unknown gateway, if its name alone identifies a paid API."""
    providers = get_snapshot().providers
    if _BEDROCK_MODEL_PATTERN.match(name):
        sellers = [find_provider_by_id(providers, "aws")]
    elif _PAID_MODEL_PATTERN.match(name):
        developers = [each for each in providers if each.model_match and each.model_match.is_match(name.lower())]
        sellers = [probable_seller, *developers]
    else:
        return None
    return next(filter(None, (_find_in_price_list(seller, name) for seller in sellers if seller)), None)
