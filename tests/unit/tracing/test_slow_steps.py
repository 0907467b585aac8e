"""`SlowStepTracker`."""

import pytest
from opentelemetry.trace import INVALID_SPAN

from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.slow_steps import MAX_STEP_SPANS, SlowStepTracker

START_TIME = 1000
THRESHOLD = 100


@pytest.fixture
def tracker():
    get_runtime().slow_step_nanoseconds = THRESHOLD
    return SlowStepTracker(START_TIME)


@pytest.fixture
def agent_run(scope):
    operation = Operation(None, {}, START_TIME)
    operation.scope = scope
    return operation


def get_steps(traced):
    return [(span.name, span.start, span.end) for span in traced.spans]


def test_accounted_time_never_decreases(tracker):
    tracker.account_until(1500)
    tracker.account_until(1200)
    assert tracker.accounted_until == 1500


def test_reservation_above_limit_fails_but_accounts_for_time(tracker):
    assert all(tracker.reserve_span(1100) for _ in range(MAX_STEP_SPANS))
    assert not tracker.reserve_span(2000)
    assert tracker.accounted_until == 2000


def test_step_span_has_given_name_and_times(traced, tracker, agent_run):
    tracker.write_step(agent_run, "hook", 1100, 1300)
    assert get_steps(traced) == [("step hook", 1100, 1300)]
    assert traced.spans[0].attributes["lanetrace.step.slow"] is True
    assert tracker.accounted_until == 1300


def test_untraced_run_writes_no_step(traced, tracker, agent_run):
    tracker.write_step(Operation(None, {}), "untraced", 1000, 1100)
    tracker.write_step(agent_run, "traced", 1100, 1200)
    assert get_steps(traced) == [("step traced", 1100, 1200)]


def test_gap_is_written_once_when_it_reaches_threshold(traced, tracker, agent_run):
    for end_time in (1099, 1100, 1100, 1199):
        tracker.write_gap(agent_run, end_time)
    assert get_steps(traced) == [("step between nodes", 1000, 1100)]


@pytest.mark.parametrize("is_inside_chain", [False, True])
def test_gap_is_not_written_while_earlier_span_is_open(traced, tracker, agent_run, is_inside_chain):
    parent = Operation(agent_run, {}, START_TIME) if is_inside_chain else agent_run
    call = Operation(parent, {}, 1100)
    call.span = INVALID_SPAN
    tracker.write_gap(agent_run, 1100)
    tracker.write_gap(agent_run, 1300)
    assert get_steps(traced) == [("step between nodes", 1000, 1100)]
