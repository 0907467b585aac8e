"""`UsageTotals`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanetrace_otel._providers import UsageReport
from lanetrace_otel._providers.usage import Usage
from lanetrace_otel._tracing.totals import UsageTotals

REPORT = UsageReport(usage=Usage(input=3, output=2), cost=0.1)


def add_calls(totals, count=1):
    for _ in range(count):
        totals.add_model_call(REPORT)
        totals.add_tool_call()
        totals.add_error()


def get_counts(totals):
    return totals.model_call_count, totals.tool_call_count, totals.error_count


def get_sums(totals):
    return totals.input_tokens, totals.output_tokens, totals.cost_usd


def test_sums_are_unknown_without_usage():
    totals = UsageTotals(None)
    assert totals.build_usage_attributes(has_prices=True) == {}
    totals.add_model_call(UsageReport())
    assert get_sums(totals) == (None, None, None)
    assert totals.build_usage_attributes(has_prices=False) == {"lanetrace.total.calls_without_usage": 1}


def test_zero_usage_and_cost_are_known_values():
    totals = UsageTotals(None)
    totals.add_model_call(UsageReport(usage=Usage(), cost=0.0))
    assert get_sums(totals) == (0, 0, 0)


@pytest.mark.parametrize("has_prices", [True, False])
def test_usage_attributes_count_calls_without_usage_or_cost(has_prices):
    totals = UsageTotals(None)
    for report in (REPORT, REPORT, REPORT, REPORT._replace(cost=None), UsageReport()):
        totals.add_model_call(report)
    assert totals.build_usage_attributes(has_prices=has_prices) == {
        "lanetrace.total.input_tokens": 12,
        "lanetrace.total.output_tokens": 8,
        "lanetrace.total.calls_without_usage": 1,
        "lanetrace.total.cost_usd": 0.3,  # 0.30000000000000004 without rounding
        **({"lanetrace.total.calls_without_cost": 2} if has_prices else {}),
    }


def test_count_attributes_have_each_count():
    totals = UsageTotals(None)
    add_calls(totals)
    for _ in range(2):
        totals.add_tool_call()
    totals.add_error()
    assert totals.build_count_attributes() == {
        "lanetrace.total.model_calls": 1,
        "lanetrace.total.tool_calls": 3,
        "lanetrace.total.errors": 2,
    }


def test_additions_propagate_only_to_ancestors():
    root = UsageTotals(None)
    parent = UsageTotals(root)
    child = UsageTotals(parent)
    sibling = UsageTotals(parent)
    add_calls(child)
    add_calls(root)
    assert get_counts(child) == get_counts(parent) == (1, 1, 1)
    assert (get_counts(root), get_sums(root)) == ((2, 2, 2), (6, 4, 0.2))
    assert get_counts(sibling) == (0, 0, 0)


def test_detached_totals_no_longer_update_parent():
    parent = UsageTotals(None)
    child = UsageTotals(parent)
    add_calls(child)
    child.detach_from_parent()
    add_calls(child)
    assert (get_counts(parent), get_counts(child)) == ((1, 1, 1), (2, 2, 2))


def test_concurrent_additions_are_not_lost():
    root = UsageTotals(None)
    children = [UsageTotals(root) for _ in range(2)]
    barrier = threading.Barrier(4)

    def add_calls_concurrently(totals):
        barrier.wait(30)
        add_calls(totals, 5000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_calls_concurrently, children * 2))
    assert [get_counts(child) for child in children] == [(10_000,) * 3] * 2
    assert get_counts(root) == (20_000,) * 3
    assert get_sums(root) == (60_000, 40_000, pytest.approx(2000))
