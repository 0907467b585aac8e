"""`ProgressTimer`."""

import contextlib
import math
import threading
from types import SimpleNamespace

import pytest

from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.progress_timer import ProgressTimer
from lanetrace_otel._tracing.totals import UsageTotals
from support.agents import get_single
from support.receivers import wait_until


class FakeRun(Operation):
    """Has the fields that a progress span reads."""

    def __init__(self, scope, name):
        super().__init__(None, {})
        self.scope = scope
        self.span_name = f"invoke_agent {name}"
        self.local_root = SimpleNamespace(run_name=name)
        self.totals = UsageTotals(None)

    def describe_activity(self):
        return self.start_time, self.span_name


@pytest.fixture
def clock():
    return SimpleNamespace(seconds=0)


@pytest.fixture
def timer(clock):
    return ProgressTimer(lambda: clock.seconds, has_thread=False)


def get_span_names(traced):
    return [span.name for span in traced.spans]


def test_timer_without_runs_has_no_due_time(timer):
    assert (timer.run_count, timer.report_due_runs()) == (0, math.inf)


def test_only_due_runs_are_reported(traced, scope, clock, timer):
    timer.add_run("due", FakeRun(scope, "due"), 10)
    timer.add_run("later", FakeRun(scope, "later"), 15)
    clock.seconds = 10
    assert timer.report_due_runs() == pytest.approx(15 * 1.02)
    assert get_span_names(traced) == ["progress due"]


def test_interval_doubles_up_to_ten_times_first_interval(traced, scope, clock, timer):
    timer.add_run("run", FakeRun(scope, "run"), 1)
    report_times = []
    for seconds in range(36):
        clock.seconds = seconds
        timer.report_due_runs()
        if len(traced.spans) > len(report_times):
            report_times.append(seconds)
    assert report_times == [1, 3, 7, 15, 25, 35]


def test_removed_and_stopped_runs_are_not_reported(traced, scope, clock, timer):
    runs = {name: FakeRun(scope, name) for name in ("open", "removed", "stopped")}
    for name, run in runs.items():
        timer.add_run(name, run, 1)
    timer.remove_run("removed")
    timer.remove_run("unknown")
    runs["stopped"].finish(None, {})
    clock.seconds = 1
    timer.report_due_runs()
    assert (get_span_names(traced), timer.run_count) == (["progress open"], 1)


def test_thread_wakes_for_earlier_run_and_exits_on_close(traced, scope):
    existing_threads = set(threading.enumerate())
    with contextlib.closing(ProgressTimer()) as timer:
        thread = get_single(set(threading.enumerate()) - existing_threads)
        timer.add_run("later", FakeRun(scope, "later"), 3600)
        timer.add_run("earlier", FakeRun(scope, "earlier"), 0.01)
        assert set(wait_until(lambda: get_span_names(traced))) == {"progress earlier"}
    thread.join(30)
    assert not thread.is_alive()
