"""The encoded items that wait for one endpoint and one set of credentials."""

from collections.abc import Sequence
from typing import NamedTuple

from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.delivery_log import DeliveryLog, DeliveryWarning, DropCounter
from lanetrace_otel._export.encoding import EncodedItem, Encoder
from lanetrace_otel._export.errors import ExportError, RetryAction
from lanetrace_otel._export.transports import Transport
from lanetrace_otel._export.transports.common import MAX_REQUEST_BYTES

MAX_READ_TIMEOUT_SECONDS = 120.0
_ITEM_OVERHEAD_BYTES = 128  # the Python objects around an item's bytes
_MAX_RECOVERED_BACKLOG = 512


class QueueLimits(NamedTuple):
    max_item_count: int
    max_bytes: int
    max_batch_size: int


def _get_item_bytes(item: EncodedItem) -> int:
    return len(item.data) + _ITEM_OVERHEAD_BYTES


class RequestTuner:
    """Adapts the size and the read timeout of the next request to the receiver's responses."""

    def __init__(self, timeout: float, max_batch_size: int, max_batch_bytes: int) -> None:
        self._min_read_timeout = timeout
        self._max_batch_size = max_batch_size
        self._max_batch_bytes = max_batch_bytes
        self.read_timeout = timeout
        self._batch_size = max_batch_size
        self._batch_bytes = max_batch_bytes

    def select_batch(self, items: list[EncodedItem]) -> list[EncodedItem]:
        """Return the longest prefix of `items` that is within the limits, but at least one item."""
        batch = items[: self._batch_size]
        remaining_bytes = self._batch_bytes
        for index, item in enumerate(batch):
            remaining_bytes -= _get_item_bytes(item)
            if remaining_bytes < 0:
                return batch[: max(index, 1)]
        return batch

    def record_response(self, duration_seconds: float) -> None:
        self.read_timeout = max(self._min_read_timeout, 2 * duration_seconds)
        self._batch_size = min(2 * self._batch_size, self._max_batch_size)
        # A receiver's size limit rarely changes, so slow growth wastes about one request in fifty at most.
        self._batch_bytes = min(self._batch_bytes + self._batch_bytes // 64, self._max_batch_bytes)

    def record_oversized_batch(self, batch: Sequence[EncodedItem]) -> None:
        self._batch_bytes = sum(map(_get_item_bytes, batch)) // 2

    def record_failure(self, batch_size: int, action: RetryAction) -> None:
        if action is not RetryAction.THROTTLE:
            # Smaller batches also pass a slow link, or a proxy that resets large requests.
            self._batch_size = max(1, batch_size // 2)
        if action is RetryAction.EXTEND_TIMEOUT:
            # Double `read_timeout` to limit duplicate deliveries.
            self.read_timeout = max(self._min_read_timeout, min(2 * self.read_timeout, MAX_READ_TIMEOUT_SECONDS))


class ExportQueue:
    """A bounded FIFO queue. Only the worker modifies its items; other threads read the counters."""

    def __init__(self, config: ExporterConfig, encoder: Encoder, limits: QueueLimits, drop_counter: DropCounter):
        self.config = config
        self.byte_count = 0
        self.enqueued_count = 0
        self.completed_count = 0  # delivered or dropped after they were enqueued
        self.failure_count = 0  # consecutive failed attempts
        self.outage_error: ExportError | None = None
        self.is_overdue = False  # a wait timed out, and no batch has completed since
        self._items: list[EncodedItem] = []
        self._limits = limits
        self._encoder = encoder
        self._transport = Transport(config, encoder)
        self._tuner = RequestTuner(config.timeout, limits.max_batch_size, self._transport.target_batch_bytes)
        self._log = DeliveryLog(config, drop_counter)

    @property
    def item_count(self) -> int:
        return len(self._items)

    def add_item(self, value: object, other_queues_bytes: int) -> None:
        """Encode and append a span or a collection of metrics, or drop and count it."""
        is_over_shared_limit = self.outage_error and other_queues_bytes >= 2 * self._limits.max_bytes
        if is_over_shared_limit or len(self._items) >= self._limits.max_item_count:
            self._log.record_drops(1, DeliveryWarning.QUEUE_FULL)
            return
        try:
            item = self._encoder.encode_item(value)
        except Exception as error:
            self._reject_item(f"one cannot be encoded ({type(error).__name__})")
            return
        item_bytes = _get_item_bytes(item)
        if item_bytes > MAX_REQUEST_BYTES:
            self._reject_item("one is larger than 64 MiB")
        elif self.byte_count + item_bytes > self._limits.max_bytes:
            self._log.record_drops(1, DeliveryWarning.QUEUE_FULL)
        else:
            self._items.append(item)
            self.byte_count += item_bytes
            self.enqueued_count += 1

    def peek_batch(self) -> list[EncodedItem]:
        return self._tuner.select_batch(self._items)

    def send_batch(self, batch: Sequence[EncodedItem]) -> ExportError | None:
        """Make one attempt. This runs on a sender thread, and a queue has one attempt in progress at most."""
        return self._transport.send_batch(batch, self._tuner.read_timeout)

    def record_failure(self, batch: Sequence[EncodedItem], error: ExportError, *, is_outage: bool) -> None:
        """Keep `batch` for a retry."""
        self.failure_count += 1
        self._tuner.record_failure(len(batch), error.action)
        if is_outage:
            self.outage_error = error

    def warn_of_outage(self) -> None:
        self._log.warn_once(DeliveryWarning.OUTAGE, self.outage_error)

    def record_response(self, batch: Sequence[EncodedItem], error: ExportError | None, duration_seconds: float) -> None:
        """Remove `batch`, which was delivered or rejected, unless it can be split."""
        if error and error.action is RetryAction.SPLIT and len(batch) > 1:
            self._tuner.record_oversized_batch(batch)
            return
        del self._items[: len(batch)]
        self.byte_count -= sum(map(_get_item_bytes, batch))
        self.failure_count = 0
        self.outage_error = None
        self.is_overdue = False
        self._tuner.record_response(duration_seconds)
        if error and error.rejected_count != 0:
            drop_count = min(len(batch), error.rejected_count or len(batch))
            self._log.record_drops(drop_count, DeliveryWarning.REJECTION, error)
        else:
            if error:
                self._log.record_receiver_warning(error)
            if self._has_recovered():
                self._log.record_recovery()
        self.completed_count += len(batch)  # last, because waiting threads proceed when they see it

    def mark_overdue(self) -> None:
        self.is_overdue = True

    def _has_recovered(self) -> bool:
        """False while there is a large backlog, so that a slow receiver does not cause two log lines for each batch."""
        max_backlog = min(_MAX_RECOVERED_BACKLOG, self._limits.max_item_count // 2)
        return len(self._items) <= max_backlog and self.byte_count <= self._limits.max_bytes // 2

    def _reject_item(self, message: str) -> None:
        self._log.record_drops(1, DeliveryWarning.REJECTION, ExportError(message, RetryAction.DROP))
