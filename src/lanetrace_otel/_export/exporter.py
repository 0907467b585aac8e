"""The process's batch processor, and its exporter, which routes each span to the queue of its destination."""

import functools
import itertools
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from lanetrace_otel._environment import get_env_string
from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.delivery_log import DropCounter
from lanetrace_otel._export.encoding import Encoder, SpanEncoder
from lanetrace_otel._export.environment import get_env_number
from lanetrace_otel._export.errors import RetryAction
from lanetrace_otel._export.export_queue import ExportQueue, QueueLimits
from lanetrace_otel._export.options import DEFAULT_TIMEOUT_SECONDS, Signal
from lanetrace_otel._export.scheduler import RequestScheduler
from lanetrace_otel._export.worker import Worker, register_exit_hook
from lanetrace_otel._logging import logger

_PROCESSOR_QUEUE_SIZE = 2**20  # never reached: the export queues hold the backlog and bound it
_MAX_QUEUED_METRICS_COLLECTIONS = 64
_MIN_RUN_EXPORT_INTERVAL_SECONDS = 0.075  # uvicorn lives for at least 0.1 s after a SIGTERM
_MIN_DRAIN_TIMEOUT_SECONDS = 0.2
_UNREACHABLE_EXIT_TIMEOUT_SECONDS = 1.0

type MetricsCallback = Callable[[Sequence[ExporterConfig] | None], None]


class RoutedSpan(ReadableSpan):
    """A finished span of an SDK provider that names its queue, as a `BufferedSpan` does."""

    export_queue: ExportQueue


class RoutingExporter(SpanExporter):
    """Exports the spans of all pipelines, and lets other threads wait for delivery. This is a `Runtime` service."""

    def __init__(self, *, schedule_delay_millis: float = 500, max_queue_bytes: int = 128 * 2**20) -> None:
        self.worker = Worker()
        self.is_inherited = False  # true in a forked child, which creates its own exporter
        self._scheduler = RequestScheduler(self.worker)
        self._queues: weakref.WeakValueDictionary[ExporterConfig, ExportQueue] = weakref.WeakValueDictionary()
        self._queues_lock = threading.RLock()
        self._drop_counter = DropCounter()
        self._flushed_drop_count = 0
        self._collect_metrics: MetricsCallback | None = None
        self._span_limits = QueueLimits(
            max_item_count=int(get_env_number("OTEL_BSP_MAX_QUEUE_SIZE", 65_536)),
            max_bytes=max_queue_bytes,
            max_batch_size=int(min(get_env_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 256), _PROCESSOR_QUEUE_SIZE)),
        )
        self.processor = BatchSpanProcessor(
            self,
            max_queue_size=_PROCESSOR_QUEUE_SIZE,
            schedule_delay_millis=max(get_env_number("OTEL_BSP_SCHEDULE_DELAY", schedule_delay_millis, minimum=0), 1),
            max_export_batch_size=self._span_limits.max_batch_size,
            export_timeout_millis=30_000,  # unused, but the default would parse OTEL_BSP_EXPORT_TIMEOUT
        )
        # An explicit delay disables the export at the end of each run.
        self._next_run_export_time = float("inf") if get_env_string("OTEL_BSP_SCHEDULE_DELAY") else 0.0
        self._cancel_exit_hook = register_exit_hook(self._flush_at_exit)
        if hasattr(os, "register_at_fork"):
            reference = weakref.WeakMethod(self._detach_after_fork)
            os.register_at_fork(after_in_child=lambda: (detach := reference()) and detach())

    def get_queue(self, config: ExporterConfig, create_encoder: Callable[[], Encoder] = SpanEncoder) -> ExportQueue:
        """Return the queue for `config`. It exists while it has items or the caller keeps a reference."""
        with self._queues_lock:
            if (queue := self._queues.get(config)) is None:
                limits = self._span_limits
                if config.signal is Signal.METRICS:
                    limits = limits._replace(max_item_count=_MAX_QUEUED_METRICS_COLLECTIONS, max_batch_size=1)
                queue = ExportQueue(config, create_encoder(), limits, self._drop_counter)
                self._queues[config] = queue
            return queue

    def set_metrics_callback(self, collect_metrics: MetricsCallback) -> None:
        """Each flush calls `collect_metrics` on the worker, with the configurations to flush, or None for all."""
        self._collect_metrics = collect_metrics

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.worker.submit(functools.partial(self._enqueue_spans, spans))
        return SpanExportResult.SUCCESS

    def enqueue_metrics(self, queue: ExportQueue, metrics_data: object) -> None:
        """This must run on the worker."""
        self._scheduler.enqueue_items(queue, [metrics_data])
        self._scheduler.start_requests()

    def schedule_export(self) -> None:
        """Export the finished spans now, or after the minimum interval, so that frequent runs share a request."""
        if (now := time.monotonic()) >= self._next_run_export_time:
            self._next_run_export_time = max(now, self._next_run_export_time + _MIN_RUN_EXPORT_INTERVAL_SECONDS)
            self.worker.submit(self.processor.force_flush, delay_seconds=self._next_run_export_time - now)

    def flush_configs(self, configs: Sequence[ExporterConfig], deadline: float, *, skip_failing: bool = False) -> None:
        """Wait until the items for `configs` are delivered or dropped, or until `deadline`."""
        if skip_failing:
            configs = [config for config in configs if not _is_failing(self._queues.get(config))]
        if configs and self._drain_processor(configs, deadline):
            for queue in filter(None, map(self._queues.get, configs)):
                self._wait_for_queue(queue, queue.enqueued_count, deadline, _has_outage if skip_failing else None)

    def flush_all(self, deadline: float) -> bool:
        """Wait for all queues. Return False at `deadline`, or if an item was dropped since the previous call."""
        is_complete = self._drain_processor(None, deadline)
        if is_complete:
            for queue, enqueued_count in self._get_enqueued_counts():
                is_complete &= self._wait_for_queue(queue, enqueued_count, deadline)
        previous_drop_count = self._flushed_drop_count
        self._flushed_drop_count = self._drop_counter.total_count
        return is_complete and previous_drop_count == self._flushed_drop_count

    def close(self) -> None:
        """Stop the threads without delivering the remaining items."""
        self._cancel_exit_hook()
        self.worker.stop()
        self._scheduler.close()
        self.processor.shutdown()  # type: ignore[no-untyped-call]

    def _detach_after_fork(self) -> None:
        """Stop the thread that the SDK restarts in the child. It would keep gevent from patching existing locks."""
        self.is_inherited = True
        self.processor.shutdown()  # type: ignore[no-untyped-call]

    def _enqueue_spans(self, spans: Sequence[ReadableSpan]) -> None:
        for queue, queue_spans in itertools.groupby(spans, operator.attrgetter("export_queue")):
            self._scheduler.enqueue_items(queue, queue_spans)
        self._scheduler.start_requests()

    def _get_enqueued_counts(self) -> list[tuple[ExportQueue, int]]:
        return [(queue, queue.enqueued_count) for queue in self._scheduler.get_pending_queues()]

    def _drain_processor(self, configs: Sequence[ExporterConfig] | None, deadline: float) -> bool:
        """Move all finished spans and current metrics into the queues. The worker does it, as the SDK takes locks."""
        is_drained = threading.Event()

        def drain() -> None:
            self._scheduler.reset_backoff()
            self.processor.force_flush()
            if self._collect_metrics:
                self.worker.submit(functools.partial(self._collect_metrics, configs))
            self.worker.submit(self._scheduler.start_requests)
            self.worker.submit(is_drained.set)

        self.worker.submit(drain)
        return is_drained.wait(max(deadline - time.monotonic(), _MIN_DRAIN_TIMEOUT_SECONDS))

    def _wait_for_queue(
        self,
        queue: ExportQueue,
        enqueued_count: int,
        deadline: float,
        should_abort: Callable[[ExportQueue], bool] | None = None,
    ) -> bool:
        """Wait for the first `enqueued_count` items. Return False at `deadline`."""

        def is_finished() -> bool:
            return queue.completed_count >= enqueued_count or (should_abort is not None and should_abort(queue))

        if self.worker.wait_until(is_finished, deadline):
            return True
        queue.mark_overdue()
        return False

    def _flush_at_exit(self) -> None:
        start_time = time.monotonic()
        self._drain_processor(None, start_time + DEFAULT_TIMEOUT_SECONDS)
        for queue, enqueued_count in self._get_enqueued_counts():
            deadline = start_time + queue.config.timeout
            reconnect_deadline = min(deadline, start_time + _UNREACHABLE_EXIT_TIMEOUT_SECONDS)
            if not self._wait_for_queue(queue, enqueued_count, reconnect_deadline):
                self._wait_for_queue(queue, enqueued_count, deadline, _is_unreachable)
        lost_span_counts = self._drop_counter.get_unreported_span_counts()
        for queue in self._scheduler.get_pending_queues():
            if queue.config.signal is Signal.TRACES:
                lost_span_counts[queue.config.endpoint] += queue.item_count
        for endpoint, count in (+lost_span_counts).items():
            logger.warning("Exiting with %d spans not delivered to %s.", count, endpoint)


def _has_outage(queue: ExportQueue) -> bool:
    return queue.outage_error is not None


def _is_failing(queue: ExportQueue | None) -> bool:
    return queue is not None and (_has_outage(queue) or queue.is_overdue)


def _is_unreachable(queue: ExportQueue) -> bool:
    error = queue.outage_error
    return error is not None and error.action is RetryAction.RECONNECT
