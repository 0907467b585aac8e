"""Tokens, cost and counts."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import Span

# The second key of each pair is from early versions of the GenAI conventions, which other tracers still follow.
INPUT_TOKEN_KEYS = (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens")
OUTPUT_TOKEN_KEYS = (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens")
_COST_DECIMALS = 12  # removes the error of binary fractions


@dataclass(frozen=True, slots=True)
class Totals:
    """Sums over a set of calls. Tokens and cost are `None` if no call reported them. Instances can be added."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    model_call_count: int = 0
    tool_call_count: int = 0  # includes handoffs
    error_count: int = 0
    calls_without_cost: int = 0

    @classmethod
    def from_calls(cls, model_calls: Sequence[Span], tool_call_count: int = 0, error_count: int = 0) -> Totals:
        input_tokens: int | None = None
        output_tokens: int | None = None
        cost_usd: float | None = None
        calls_without_cost = 0
        for span in model_calls:
            input_tokens = _add_tokens(input_tokens, span.get_number(*INPUT_TOKEN_KEYS))
            output_tokens = _add_tokens(output_tokens, span.get_number(*OUTPUT_TOKEN_KEYS))
            call_cost = span.get_number(names.COST)
            cost_usd = _add_cost(cost_usd, call_cost)
            calls_without_cost += call_cost is None
        return cls(
            input_tokens, output_tokens, cost_usd, len(model_calls), tool_call_count, error_count, calls_without_cost
        )

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            input_tokens=_add_tokens(self.input_tokens, other.input_tokens),
            output_tokens=_add_tokens(self.output_tokens, other.output_tokens),
            cost_usd=_add_cost(self.cost_usd, other.cost_usd),
            model_call_count=self.model_call_count + other.model_call_count,
            tool_call_count=self.tool_call_count + other.tool_call_count,
            error_count=self.error_count + other.error_count,
            calls_without_cost=self.calls_without_cost + other.calls_without_cost,
        )


def _add_tokens(total: int | None, count: float | None) -> int | None:
    return total if count is None else (total or 0) + int(count)


def _add_cost(total: float | None, cost: float | None) -> float | None:
    return total if cost is None else round((total or 0.0) + cost, _COST_DECIMALS)
