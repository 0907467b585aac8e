"""Background threads and exit hooks."""

import atexit
import contextlib
import contextvars
import heapq
import itertools
import multiprocessing.util
import operator
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from lanetrace_otel._logging import suppress_and_log_errors

THREAD_NAME = "lanetrace-otel"
_MAX_SLEEP_SECONDS = 3600.0

type Task = Callable[[], object]

_run_task = suppress_and_log_errors(operator.call)


def _start_thread(target: Task) -> None:
    # With an empty context, the thread keeps no reference to the run that started it.
    threading.Thread(target=target, name=THREAD_NAME, daemon=True, context=contextvars.Context()).start()


def run_in_background(task: Task) -> Future[None]:
    """Run `task` on a new daemon thread. If no thread can be started, skip it and return a completed future."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def run_and_complete() -> None:
        _run_task(task)
        future.set_result(None)

    try:
        _start_thread(run_and_complete)
    except RuntimeError:
        future.set_result(None)
    return future


class Worker:
    """A thread that runs one task at a time. State that only its tasks modify needs no lock."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._is_stopped = False
        self._inbox: queue.SimpleQueue[tuple[float, int, Task]] = queue.SimpleQueue()
        self._sequence_numbers = itertools.count()
        self._task_completed = threading.Condition()
        self._waiter_count = 0
        _start_thread(self._run_tasks)

    def submit(self, task: Task, *, delay_seconds: float = 0) -> None:
        """This never blocks, and is safe in a signal handler or a finalizer."""
        self._inbox.put((time.monotonic() + delay_seconds, next(self._sequence_numbers), task))

    def wait_until(self, predicate: Callable[[], object], deadline: float) -> bool:
        """Evaluate `predicate` after each task. Return False if it is still false at `deadline`."""
        with self._task_completed:
            self._waiter_count += 1
            try:
                return bool(self._task_completed.wait_for(predicate, deadline - time.monotonic()))
            finally:
                self._waiter_count -= 1

    def stop(self) -> None:
        """Discard the tasks that have not started."""
        self._is_stopped = True
        self.submit(lambda: None)

    def _run_tasks(self) -> None:
        scheduled: list[tuple[float, int, Task]] = []
        while not self._is_stopped and self._pid == os.getpid():  # under gevent, a thread survives a fork
            delay_seconds = scheduled[0][0] - time.monotonic() if scheduled else _MAX_SLEEP_SECONDS
            if delay_seconds > 0:
                with contextlib.suppress(queue.Empty):
                    heapq.heappush(scheduled, self._inbox.get(timeout=min(delay_seconds, _MAX_SLEEP_SECONDS)))
                continue
            _run_task(heapq.heappop(scheduled)[2])
            if self._waiter_count:
                with self._task_completed:
                    self._task_completed.notify_all()


class SenderPool:
    """Threads for blocking requests. One is permanent, and more start on demand. Only the worker resizes the pool.

    `ThreadPoolExecutor` does not fit: it rejects tasks during exit, and joins its threads even if a request hangs.
    """

    def __init__(self) -> None:
        self.thread_count = 1
        self._pid = os.getpid()
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        _start_thread(self._run_tasks)

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def resize(self, thread_count: int) -> None:
        with contextlib.suppress(RuntimeError):  # at the system's thread limit, tasks wait for an existing thread
            while self.thread_count < thread_count:
                _start_thread(self._run_tasks)
                self.thread_count += 1
        while self.thread_count > thread_count:
            self._tasks.put(None)
            self.thread_count -= 1

    def _run_tasks(self) -> None:
        while (task := self._tasks.get()) and self._pid == os.getpid():
            _run_task(task)
            del task  # an idle thread must not retain the last batch


def register_exit_hook(task: Task) -> Callable[[], None]:
    """Run `task` when this process exits, even if it is a multiprocessing child. Return a function to cancel it."""
    return multiprocessing.util.Finalize(None, task, exitpriority=-100).cancel


def register_before_exit(task: Task) -> None:
    """Run `task` once, before the exit hooks and before any tracer provider that already exists shuts down."""
    atexit.register(multiprocessing.util.Finalize(None, task, exitpriority=-50))
