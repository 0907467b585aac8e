"""Decides which queue sends next, so that the thread count is bounded and a failing receiver delays no other."""

import functools
import random
import time
from collections import deque
from collections.abc import Iterable, Sequence

from lanetrace_otel._export.encoding import EncodedItem
from lanetrace_otel._export.errors import ExportError, RetryAction
from lanetrace_otel._export.export_queue import ExportQueue
from lanetrace_otel._export.worker import SenderPool, Worker

MAX_CONCURRENT_REQUESTS = 64  # failing receivers get half of them at most
MAX_REQUESTS_PER_RECEIVER = 8
MIN_RETRY_DELAY_SECONDS = 0.05
MAX_RETRY_DELAY_SECONDS = 2.0
MAX_RETRY_AFTER_SECONDS = 60.0
_POOL_SHRINK_DELAY_SECONDS = 10.0


class _Receiver:
    """A server or file with pending items. Its queues share one backoff and one outage warning."""

    def __init__(self) -> None:
        self.failure_count = 0
        self._ready_queues: deque[ExportQueue] = deque()
        self._retry_queues: deque[ExportQueue] = deque()
        self._delayed_queue_count = 0  # queues whose own retry delay has not elapsed
        self._request_count = 0
        self._retry_time = 0.0
        self._has_warned = False

    @property
    def is_idle(self) -> bool:
        return not (self._ready_queues or self._retry_queues or self._delayed_queue_count or self._request_count)

    def add_ready_queue(self, queue: ExportQueue) -> None:
        self._ready_queues.append(queue)

    def add_retry_queue(self, queue: ExportQueue) -> None:
        self._delayed_queue_count -= 1
        self._retry_queues.append(queue)

    def start_request(self) -> ExportQueue | None:
        """Return the queue that may send now, if there is one."""
        if self._request_count >= MAX_REQUESTS_PER_RECEIVER:
            return None
        if self._ready_queues:
            queue = self._ready_queues.popleft()
        elif self._retry_queues and time.monotonic() >= self._retry_time:
            queue = self._retry_queues.popleft()
        else:
            return None
        self._request_count += 1
        return queue

    def record_response(self) -> None:
        self._request_count -= 1
        self.failure_count = 0
        self._has_warned = False
        self.reset_backoff()

    def record_failure(self, queue: ExportQueue) -> float:
        """Return the backoff in seconds."""
        self._request_count -= 1
        self._delayed_queue_count += 1
        self.failure_count += 1
        if queue.outage_error and not self._has_warned:
            self._has_warned = True
            queue.warn_of_outage()
        exponent = min(max(self.failure_count, queue.failure_count) - 1, 8)
        backoff_seconds = _add_jitter(min(MIN_RETRY_DELAY_SECONDS * 2**exponent, MAX_RETRY_DELAY_SECONDS))
        self._retry_time = time.monotonic() + backoff_seconds
        return backoff_seconds

    def reset_backoff(self) -> None:
        self._retry_time = 0.0


class RequestScheduler:
    """Its methods run on the worker, apart from `get_pending_queues` and `close`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._senders = SenderPool()
        self._receivers: dict[str, _Receiver] = {}  # in round-robin order
        self._pending_queues: set[ExportQueue] = set()
        self._request_count = 0
        self._byte_count = 0
        self._is_shrink_scheduled = False

    def get_pending_queues(self) -> list[ExportQueue]:
        return list(self._pending_queues)

    def enqueue_items(self, queue: ExportQueue, values: Iterable[object]) -> None:
        other_queues_bytes = self._byte_count - queue.byte_count
        for value in values:
            queue.add_item(value, other_queues_bytes)
        self._byte_count = other_queues_bytes + queue.byte_count
        if queue.item_count and queue not in self._pending_queues:
            self._pending_queues.add(queue)
            receiver = self._receivers.get(queue.config.receiver_key) or _Receiver()
            self._receivers[queue.config.receiver_key] = receiver
            receiver.add_ready_queue(queue)

    def reset_backoff(self) -> None:
        """Skip the exponential backoff, but not a delay that a receiver requested."""
        for receiver in self._receivers.values():
            receiver.reset_backoff()

    def start_requests(self) -> None:
        for receiver in self._receivers.values():
            max_requests = MAX_CONCURRENT_REQUESTS // 2 if receiver.failure_count else MAX_CONCURRENT_REQUESTS
            while self._request_count < max_requests and (queue := receiver.start_request()):
                self._request_count += 1
                if self._request_count > self._senders.thread_count:
                    self._grow_pool()
                self._senders.submit(functools.partial(self._send_batch, queue, queue.peek_batch()))
            if self._request_count >= MAX_CONCURRENT_REQUESTS:
                return

    def close(self) -> None:
        self._senders.resize(0)

    def _send_batch(self, queue: ExportQueue, batch: Sequence[EncodedItem]) -> None:
        """This runs on a sender thread."""
        start_time = time.monotonic()
        error = queue.send_batch(batch)
        self._worker.submit(functools.partial(self._finish_request, queue, batch, error, time.monotonic() - start_time))

    def _finish_request(
        self, queue: ExportQueue, batch: Sequence[EncodedItem], error: ExportError | None, duration_seconds: float
    ) -> None:
        receiver = self._receivers.pop(queue.config.receiver_key)
        self._request_count -= 1
        if error and error.is_transient:
            self._schedule_retry(receiver, queue, batch, error)
        else:
            receiver.record_response()
            other_queues_bytes = self._byte_count - queue.byte_count
            queue.record_response(batch, error, duration_seconds)
            self._byte_count = other_queues_bytes + queue.byte_count
            if queue.item_count:
                receiver.add_ready_queue(queue)
            else:
                self._pending_queues.remove(queue)
        if not receiver.is_idle:
            self._receivers[queue.config.receiver_key] = receiver
        self.start_requests()

    def _schedule_retry(
        self, receiver: _Receiver, queue: ExportQueue, batch: Sequence[EncodedItem], error: ExportError
    ) -> None:
        # A single connection error may be a stale connection, which is not an outage.
        has_failed_before = bool(receiver.failure_count or queue.failure_count)
        queue.record_failure(batch, error, is_outage=has_failed_before or error.action is not RetryAction.RECONNECT)
        backoff_seconds = receiver.record_failure(queue)
        requested_seconds = min(error.retry_after_seconds, MAX_RETRY_AFTER_SECONDS)
        if error.action is RetryAction.THROTTLE and not requested_seconds:
            requested_seconds = _add_jitter(MAX_RETRY_DELAY_SECONDS)

        def allow_retry() -> None:
            receiver.add_retry_queue(queue)
            self.start_requests()

        self._worker.submit(allow_retry, delay_seconds=max(requested_seconds, MIN_RETRY_DELAY_SECONDS))
        self._worker.submit(self.start_requests, delay_seconds=backoff_seconds)

    def _grow_pool(self) -> None:
        self._senders.resize(self._request_count)
        if not self._is_shrink_scheduled:
            self._is_shrink_scheduled = True
            self._worker.submit(self._shrink_pool, delay_seconds=_POOL_SHRINK_DELAY_SECONDS)

    def _shrink_pool(self) -> None:
        self._senders.resize(max(self._request_count, 1))
        self._is_shrink_scheduled = self._senders.thread_count > 1
        if self._is_shrink_scheduled:
            self._worker.submit(self._shrink_pool, delay_seconds=_POOL_SHRINK_DELAY_SECONDS)


def _add_jitter(seconds: float) -> float:
    return seconds * random.uniform(0.5, 1)
