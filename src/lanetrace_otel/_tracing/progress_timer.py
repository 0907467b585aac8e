"""Schedules the progress reports of all runs in the process."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from lanetrace_otel._tracing.operation import State
from lanetrace_otel._tracing.progress import write_progress_span

if TYPE_CHECKING:
    from lanetrace_otel._tracing.span_operation import SpanOperation

MAX_INTERVAL_FACTOR = 10  # of the first interval


class _Schedule(NamedTuple):
    run: SpanOperation
    due_time: float
    interval: float
    max_interval: float


class ProgressTimer:
    """Its thread wakes only when a report may be due, so a run that ends in time only enters and leaves a dict."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, *, has_thread: bool = True) -> None:
        self._clock = clock
        self._schedules: dict[Hashable, _Schedule] = {}
        self._wake_time = math.inf
        self._wake_event = threading.Event()
        self._is_closed = False
        if has_thread:
            threading.Thread(target=self._run_loop, name="lanetrace-otel-progress", daemon=True).start()

    @property
    def run_count(self) -> int:
        return len(self._schedules)

    def add_run(self, key: Hashable, run: SpanOperation, interval: float) -> None:
        due_time = self._clock() + interval
        self._schedules[key] = _Schedule(run, due_time, interval, MAX_INTERVAL_FACTOR * interval)
        if due_time < self._wake_time:
            self._wake_time = due_time
            self._wake_event.set()

    def remove_run(self, key: Hashable) -> None:
        self._schedules.pop(key, None)

    def close(self) -> None:
        self._is_closed = True
        self._wake_event.set()

    def report_due_runs(self) -> float:
        """Write the reports that are due, and return the time of the next."""
        now = self._clock()
        for key, schedule in self._schedules.copy().items():
            if schedule.run.state is not State.OPEN:  # it stopped while its previous report was being written
                self.remove_run(key)
            elif schedule.due_time <= now:
                interval = min(2 * schedule.interval, schedule.max_interval)
                self._schedules[key] = schedule._replace(due_time=now + interval, interval=interval)
                write_progress_span(schedule.run)
        # Reports that are due within 2% of their interval share a wake-up, which bounds the number of these scans.
        due_times = (schedule.due_time + schedule.interval / 50 for schedule in self._schedules.copy().values())
        return min(due_times, default=math.inf)

    def _run_loop(self) -> None:
        while not self._is_closed:
            self._wake_event.wait(None if self._wake_time == math.inf else self._wake_time - self._clock())
            self._wake_event.clear()
            if self._clock() >= self._wake_time:
                self._wake_time = math.inf  # a run that starts from here on sets it, and wakes this thread again
                self._wake_time = min(self.report_due_runs(), self._wake_time)
