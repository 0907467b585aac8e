"""Builds the `UsageReport` of a response."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._providers.blocks import iter_response_blocks
from lanetrace_otel._providers.metering import MeteredUsage, has_uncounted_output, meter_usage
from lanetrace_otel._providers.price_context import update_price_context
from lanetrace_otel._providers.prices import Prices
from lanetrace_otel._providers.reported_cost import read_reported_cost
from lanetrace_otel._providers.response_attributes import build_response_attributes, resolve_model
from lanetrace_otel._providers.streams import get_final_usage
from lanetrace_otel._providers.token_counts import get_raw_usage, parse_usage
from lanetrace_otel._providers.types import ModelRequest, ServerTool, UsageReport
from lanetrace_otel._providers.usage import Usage, round_cost

_CACHE_HIT_USAGE = MeteredUsage(Usage(), prompt_tokens=None)


class UsageReportBuilder:
    """Reads one response in steps. A step that raises keeps the results of the earlier steps."""

    __slots__ = ("_attributes", "_cost", "_metadata", "_model", "_raw_usage", "_request", "_usage")

    def __init__(self, request: ModelRequest, response_metadata: Mapping[str, Any], message_id: str | None) -> None:
        self._request = request
        self._metadata = response_metadata
        self._model = resolve_model(request.route, response_metadata)
        self._attributes = build_response_attributes(request.route, self._model, response_metadata, message_id)
        self._raw_usage = get_raw_usage(response_metadata)
        self._usage: MeteredUsage | None = None
        self._cost: float | None = None

    def read_usage(
        self, message: BaseMessage, chunks: Sequence[Any], server_tools: Sequence[ServerTool], is_plain: bool
    ) -> None:
        usage_metadata = getattr(message, "usage_metadata", None)
        if usage_metadata and usage_metadata.get("total_cost") == 0:  # how LangChain marks a response from its cache
            self._usage = _CACHE_HIT_USAGE
            return
        if usage_metadata and chunks:
            usage_metadata = get_final_usage(chunks, usage_metadata)
        usage = parse_usage(usage_metadata, self._raw_usage, self._model.name)
        is_complete = True
        if not is_plain:
            block_types = {block["type"] for block in iter_response_blocks(message)}
            if "compaction" in block_types:
                self._attributes[names.COMPACTED] = True
            is_complete = not (usage and has_uncounted_output(message, block_types, server_tools, usage))
        if usage is None:
            return
        self._usage = meter_usage(usage, self._request, self._raw_usage, server_tools, self._model.name, is_complete)
        entry = self._model.catalog_entry
        context_window = self._request.context_window or (entry and entry.context_window)
        if context_window and (prompt_tokens := self._usage.prompt_tokens):
            self._attributes[names.CONTEXT_USED] = prompt_tokens * 10_000 // context_window / 10_000

    def calculate_cost(self, prices: Prices, dropped_count: str | None) -> None:
        """The user's own prices take precedence over a reported cost, and that over the list price."""
        usage = self._usage
        if usage and (rates := prices.find_custom_rates(self._request, self._model.name)):
            self._set_cost(prices.calculate_cost(self._request.route, usage, rates), "own")
        elif (reported_cost := self._read_reported_cost()) is not None:
            self._set_cost(reported_cost, "reported")
        elif usage and usage.is_complete and (entry := self._model.catalog_entry):
            context = self._request.price_context
            if self._metadata:  # the options in the response replace those that were requested
                context = update_price_context(update_price_context(context, self._metadata), self._raw_usage)
            if rates := entry.find_rate_table(context):
                self._set_cost(prices.calculate_cost(self._request.route, usage, rates, dropped_count), "listed")

    def build_report(self) -> UsageReport:
        usage = self._usage.total if self._usage else None
        if usage:
            usage.write_attributes(self._attributes)
        return UsageReport(usage, self._model.name, self._cost, self._attributes)

    def _read_reported_cost(self) -> float | None:
        if self._usage is _CACHE_HIT_USAGE:
            return 0.0
        if not self._metadata:
            return None
        cost = read_reported_cost(self._metadata)
        return read_reported_cost(self._raw_usage) if cost is None else cost

    def _set_cost(self, cost: float | None, source: Literal["own", "reported", "listed"]) -> None:
        if cost is not None:
            self._cost = self._attributes[names.COST] = cost if source == "reported" else round_cost(cost)
            self._attributes[names.COST_SOURCE] = source
