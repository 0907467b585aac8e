"""Tokens and cost by agent and by model."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace

_GROUP_KEYS = {"agent": (names.AGENT_NAME,), "model": (names.REQUEST_MODEL, names.RESPONSE_MODEL)}


class UsageRow(NamedTuple):
    name: str | None  # None for the calls without the attribute
    totals: Totals
    percentage: float  # of the trace's cost, or of its tokens if it has no cost


def build_usage_tables(trace: Trace) -> dict[str, list[UsageRow]]:
    """Return the rows for "agent" and for "model", largest share first. Each model call is in one row of each."""
    model_calls = [span for run in trace.runs for span in run.calls.model_calls]
    return {group: _build_rows(model_calls, keys, trace.totals) for group, keys in _GROUP_KEYS.items()}


def _build_rows(model_calls: list[Span], keys: tuple[str, ...], trace_totals: Totals) -> list[UsageRow]:
    calls_by_name = defaultdict(list)
    for span in model_calls:
        calls_by_name[span.get_string(*keys)].append(span)
    totals_by_name = {name: Totals.from_calls(calls) for name, calls in calls_by_name.items()}
    rows = [
        UsageRow(name, totals, _compute_percentage(totals, trace_totals)) for name, totals in totals_by_name.items()
    ]
    return sorted(rows, key=lambda row: row.percentage, reverse=True)


def _compute_percentage(part: Totals, whole: Totals) -> float:
    if whole.cost_usd:
        return 100 * (part.cost_usd or 0) / whole.cost_usd
    return 100 * (count_tokens(part) or 0) / (count_tokens(whole) or 1)


def count_tokens(totals: Totals) -> int | None:
    """Return the sum of input and output tokens, or None if neither is known."""
    if totals.input_tokens is None and totals.output_tokens is None:
        return None
    return (totals.input_tokens or 0) + (totals.output_tokens or 0)
