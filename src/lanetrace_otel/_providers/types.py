"""The values that describe one model call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lanetrace_otel._providers.profiles import ProviderProfile
from lanetrace_otel._providers.usage import Usage

# The non-default options that change a call's price, such as ("service_tier", "flex") or ("speed", "fast").
type PriceContext = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """The destination of a call, which determines the price list. It is hashed by identity, as a cheap cache key."""

    profile: ProviderProfile
    url: str | None  # without credentials or query
    model: str | None  # with any region or gateway prefix


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """Calls with the same settings share one instance."""

    provider: str
    model: str | None
    start_attributes: Mapping[str, Any]  # those that a sampler can read
    attributes: Mapping[str, Any]
    offered_tools: Sequence[str]
    stop_sequences: Sequence[str]  # these are content, so they are not in `attributes`
    route: Route
    model_aliases: tuple[str, ...]  # the lower-case names under which the `prices` option may list the model
    price_context: PriceContext
    context_window: int | None  # set by the request itself
    has_one_hour_cache_ttl: bool
    has_cache_key: bool
    continues_last_response: bool  # the client sends the id of the prompt's last response in place of the history


class ServerTool(NamedTuple):
    """A tool call that the provider executed. `arguments` and `result` are unmasked content."""

    name: str
    id: str | None
    arguments: Any
    result: Any
    failed: bool


class UsageReport(NamedTuple):
    """The model that responded, its token usage and the cost in US dollars."""

    usage: Usage | None = None
    model: str | None = None
    cost: float | None = None
    attributes: Mapping[str, Any] = MappingProxyType({})  # none is content


NO_USAGE_REPORT = UsageReport()


@dataclass(slots=True)
class ModelResponse:
    messages: Sequence[BaseMessage] = ()  # one for each choice
    finish_reasons: tuple[str, ...] = ()  # one for each choice, or empty if the provider reported none
    server_tools: Sequence[ServerTool] = ()
    was_streamed: bool = False
    usage_report: UsageReport = NO_USAGE_REPORT

    def release_content(self) -> None:
        self.messages = self.server_tools = ()
