"""Counts dropped items, and logs the start and the end of each outage once."""

import logging
from collections import Counter
from enum import Enum

from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.errors import ExportError
from lanetrace_otel._export.options import Signal
from lanetrace_otel._logging import log_once, logger


class DeliveryWarning(Enum):
    QUEUE_FULL = "The buffer of %(items)s for %(endpoint)s is full; new ones are dropped."
    OUTAGE = "Cannot send %(items)s to %(endpoint)s: %(cause)s. They wait in memory; retrying."
    REJECTION = "Cannot send %(items)s to %(endpoint)s: %(cause)s. They are dropped until that is fixed."


class DropCounter:
    """The drops of all queues, including those that no longer exist."""

    def __init__(self) -> None:
        self.total_count = 0
        self._unreported_span_counts: Counter[str] = Counter()

    def add_drops(self, count: int) -> None:
        self.total_count += count

    def adjust_unreported_spans(self, endpoint: str, change: int) -> None:
        self._unreported_span_counts[endpoint] += change
        if not self._unreported_span_counts[endpoint]:
            del self._unreported_span_counts[endpoint]

    def get_unreported_span_counts(self) -> Counter[str]:
        """Return, for each endpoint, the number of dropped spans that no log line has counted."""
        return self._unreported_span_counts.copy()


class DeliveryLog:
    """The log lines of one queue."""

    def __init__(self, config: ExporterConfig, drop_counter: DropCounter) -> None:
        self._config = config
        self._drop_counter = drop_counter
        self._has_spans = config.signal is Signal.TRACES
        self._item_name = "spans" if self._has_spans else "metrics"
        self._endpoint = config.endpoint
        self._active_warnings: set[DeliveryWarning] = set()
        self._unreported_drop_count = 0

    def warn_once(self, warning: DeliveryWarning, error: ExportError | None = None) -> None:
        if warning not in self._active_warnings:
            self._active_warnings.add(warning)
            cause = self._config.sanitize_message(error.message) if error else ""
            logger.warning(warning.value, {"items": self._item_name, "endpoint": self._endpoint, "cause": cause})

    def record_drops(self, count: int, warning: DeliveryWarning, error: ExportError | None = None) -> None:
        self._drop_counter.add_drops(count)
        self._adjust_unreported_drops(count)
        self.warn_once(warning, error)

    def record_receiver_warning(self, error: ExportError) -> None:
        key = (self._endpoint, "receiver warning")
        message = self._config.sanitize_message(error.message)
        log_once(key, logging.WARNING, "%s accepts the data, but warns: %s", self._endpoint, message)

    def record_recovery(self) -> None:
        if not self._active_warnings:
            return
        self._active_warnings.clear()
        drop_count = self._unreported_drop_count
        self._adjust_unreported_drops(-drop_count)
        level = logging.WARNING if drop_count else logging.INFO
        logger.log(level, "Sending %s to %s again; %d were dropped.", self._item_name, self._endpoint, drop_count)

    def _adjust_unreported_drops(self, change: int) -> None:
        self._unreported_drop_count += change
        if self._has_spans:
            self._drop_counter.adjust_unreported_spans(self._endpoint, change)
