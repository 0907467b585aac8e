"""Running totals of the calls inside a span."""

import threading

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._providers import UsageReport, round_cost


class UsageTotals:
    """Each addition also goes to the totals of the spans above, so a run in progress has current values."""

    def __init__(self, parent: UsageTotals | None) -> None:
        self._parent = parent
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self.model_call_count = 0
        self.tool_call_count = 0
        self.error_count = 0
        self._input_tokens = 0
        self._output_tokens = 0
        self._cost = 0.0
        self._calls_with_usage = 0
        self._calls_with_cost = 0

    @property
    def input_tokens(self) -> int | None:
        return self._input_tokens if self._calls_with_usage else None

    @property
    def output_tokens(self) -> int | None:
        return self._output_tokens if self._calls_with_usage else None

    @property
    def cost_usd(self) -> float | None:
        return round_cost(self._cost) if self._calls_with_cost else None

    def detach_from_parent(self) -> None:
        self._parent = None

    def add_model_call(self, report: UsageReport) -> None:
        with self._lock:
            self.model_call_count += 1
            if usage := report.usage:
                self._calls_with_usage += 1
                self._input_tokens += usage.input
                self._output_tokens += usage.output
            if report.cost is not None:
                self._calls_with_cost += 1
                self._cost += report.cost
        if self._parent:
            self._parent.add_model_call(report)

    def add_tool_call(self) -> None:
        with self._lock:
            self.tool_call_count += 1
        if self._parent:
            self._parent.add_tool_call()

    def add_error(self) -> None:
        with self._lock:
            self.error_count += 1
        if self._parent:
            self._parent.add_error()

    def build_usage_attributes(self, *, has_prices: bool) -> dict[str, float]:
        """A sum that no call contributed to is omitted: it is unknown, not zero."""
        attributes: dict[str, float] = {}
        if self._calls_with_usage:
            attributes[names.TOTAL_INPUT_TOKENS] = self._input_tokens
            attributes[names.TOTAL_OUTPUT_TOKENS] = self._output_tokens
        if self._calls_with_usage < self.model_call_count:
            attributes[names.CALLS_WITHOUT_USAGE] = self.model_call_count - self._calls_with_usage
        if self._calls_with_cost:
            attributes[names.TOTAL_COST] = round_cost(self._cost)
        if has_prices and self._calls_with_cost < self.model_call_count:
            attributes[names.CALLS_WITHOUT_COST] = self.model_call_count - self._calls_with_cost
        return attributes

    def build_count_attributes(self) -> dict[str, int]:
        return {
            names.TOTAL_MODEL_CALLS: self.model_call_count,
            names.TOTAL_TOOL_CALLS: self.tool_call_count,
            names.TOTAL_ERRORS: self.error_count,
        }
