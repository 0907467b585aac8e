"""The meter providers of the built-in exporter, for `OTEL_METRICS_EXPORTER=otlp`."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider, ObservableCounter
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader, MetricsData
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation

from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.encoding import EncodedItem
from lanetrace_otel._export.environment import get_env_choice, get_env_number
from lanetrace_otel._export.exporter import RoutingExporter
from lanetrace_otel._export.sdk_config import get_sdk_config
from lanetrace_otel._metrics import Metrics
from lanetrace_otel._runtime import get_runtime

_DELTA_INSTRUMENTS = {
    "cumulative": (),
    "delta": (Counter, Histogram, ObservableCounter),
    "lowmemory": (Counter, Histogram),
}
_EXPONENTIAL_HISTOGRAM = "base2_exponential_bucket_histogram"


class MetricsEncoder:
    def encode_item(self, metrics_data: MetricsData) -> EncodedItem:
        return EncodedItem(encode_metrics(metrics_data).SerializeToString())

    def build_request(self, batch: Sequence[EncodedItem]) -> ExportMetricsServiceRequest:
        request = ExportMetricsServiceRequest()
        for item in batch:
            request.MergeFromString(item.data)
        return request

    def create_response(self) -> ExportMetricsServiceResponse:
        return ExportMetricsServiceResponse()

    def get_partial_success(self, response: ExportMetricsServiceResponse) -> tuple[int, str]:
        return response.partial_success.rejected_data_points, response.partial_success.error_message


class _MetricsCollector:
    """The meter provider of one configuration."""

    def __init__(self, config: ExporterConfig, exporter: RoutingExporter) -> None:
        self._exporter = exporter
        self._reader = _create_reader()
        resource = get_sdk_config(config.service_name).resource
        self.metrics = Metrics(MeterProvider([self._reader], resource, shutdown_on_exit=False))
        self.is_suspended = False  # it skipped a periodic export because it was idle
        self._queue = exporter.get_queue(config, MetricsEncoder)
        # The environment's destination always exports, so that its series do not go stale between runs.
        self.can_become_idle = "option" in (config.sources.get("endpoint"), config.sources.get("headers"))
        self._needs_export = True
        self._exported_measurement_count = 0

    @property
    def is_idle(self) -> bool:
        """Whether the last export is final."""
        has_changed = self._needs_export or self.metrics.measurement_count != self._exported_measurement_count
        return self.can_become_idle and not has_changed

    def mark_used(self) -> None:
        self._needs_export = True
        self.is_suspended = False

    def export_periodically(self) -> None:
        if self.is_idle:
            self.is_suspended = True
        elif not self._queue.item_count:  # during an outage the SDK keeps aggregating, so waiting loses nothing
            self.export_metrics()

    def export_metrics(self) -> None:
        if self.is_idle:
            return
        # These are read first, so that a measurement during the collection causes another export.
        self._needs_export = False
        self._exported_measurement_count = self.metrics.measurement_count
        if self.metrics.has_open_operations:
            self._needs_export = True  # the gauges have yet to return to zero
        if metrics_data := self._reader.get_metrics_data():
            self._exporter.enqueue_metrics(self._queue, metrics_data)


class MetricsRegistry:
    """A bounded LRU cache of meter providers. This is a `Runtime` service.

    The worker collects them all, where the SDK's periodic reader would start a thread for each. A provider is evicted
    after its last export. Its successor counts from zero with a new start time, which OTLP defines as a reset.
    """

    def __init__(self, *, max_providers: int = 512, max_idle_providers: int = 64) -> None:
        self._max_providers = max_providers
        self._max_idle_providers = max_idle_providers
        self._interval_seconds = get_env_number("OTEL_METRIC_EXPORT_INTERVAL", 60_000, maximum=float("inf")) / 1000
        self._collectors: OrderedDict[ExporterConfig, _MetricsCollector] = OrderedDict()
        self._lock = threading.RLock()
        self._exporter = get_runtime().get_service(RoutingExporter)
        self._exporter.set_metrics_callback(self._flush_metrics)
        self._exporter.worker.submit(self._export_periodically, delay_seconds=self._interval_seconds)

    def get_metrics(self, config: ExporterConfig) -> Metrics:
        """The result is valid for the current measurement, or while it has open operations."""
        with self._lock:
            if (collector := self._collectors.get(config)) is None:
                collector = _MetricsCollector(config, self._exporter)
                self._collectors[config] = collector
                if len(self._collectors) > self._max_providers:
                    self._exporter.worker.submit(self._evict_excess_collectors)
            self._collectors.move_to_end(config)
            was_suspended = collector.is_suspended
            collector.mark_used()
        if was_suspended:
            # A backend needs a recent sample of the old totals to compute the next increase.
            self._exporter.worker.submit(functools.partial(self._export_baseline, collector))
        return collector.metrics

    def _get_collectors(self) -> list[tuple[ExporterConfig, _MetricsCollector]]:
        """Return the collectors, least recently used first."""
        with self._lock:
            return list(self._collectors.items())

    def _export_baseline(self, collector: _MetricsCollector) -> None:
        collector.export_periodically()
        collector.mark_used()

    def _flush_metrics(self, configs: Sequence[ExporterConfig] | None) -> None:
        with self._lock:
            collectors = list(self._collectors.values() if configs is None else map(self._collectors.get, configs))
        for collector in filter(None, collectors):
            collector.export_metrics()

    def _export_periodically(self) -> None:
        self._exporter.worker.submit(self._export_periodically, delay_seconds=self._interval_seconds)
        collectors = self._get_collectors()
        for _, collector in collectors:
            collector.export_periodically()
        suspended = [(config, collector) for config, collector in collectors if collector.is_suspended]
        for config, collector in suspended[: max(0, len(suspended) - self._max_idle_providers)]:
            self._evict_collector(config, collector)

    def _evict_excess_collectors(self) -> None:
        for _ in range(2):  # for each new collector, so that an excess of busy collectors shrinks again
            with self._lock:
                if len(self._collectors) <= self._max_providers:
                    return
                config, collector = next(iter(self._collectors.items()))
                self._collectors.move_to_end(config)
            if collector.can_become_idle and not collector.metrics.has_open_operations:
                collector.export_metrics()
                self._evict_collector(config, collector)

    def _evict_collector(self, config: ExporterConfig, collector: _MetricsCollector) -> None:
        with self._lock:
            if collector.is_idle:  # another thread may have used it since its last export
                del self._collectors[config]


def _create_reader() -> InMemoryMetricReader:
    temporality = get_env_choice("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", _DELTA_INSTRUMENTS)
    temporalities: Any = dict.fromkeys(_DELTA_INSTRUMENTS[temporality or "cumulative"], AggregationTemporality.DELTA)
    histogram = get_env_choice(
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
        ("explicit_bucket_histogram", _EXPONENTIAL_HISTOGRAM),
    )
    aggregations: Any = {Histogram: ExponentialBucketHistogramAggregation()}
    return InMemoryMetricReader(temporalities, aggregations if histogram == _EXPONENTIAL_HISTOGRAM else None)
