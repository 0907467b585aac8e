"""Chooses where a run's spans and metrics go.

The built-in exporter is imported lazily, so an application with its own providers never loads it.
"""

import concurrent.futures
import functools
import logging
import operator
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace

from lanetrace_otel._environment import get_env_string
from lanetrace_otel._export import environment
from lanetrace_otel._export.config import ExporterConfig, resolve_config
from lanetrace_otel._export.options import DEFAULT_TIMEOUT_SECONDS, ExportOptions, Signal
from lanetrace_otel._export.providers import (
    ProviderCache,
    ProviderKey,
    ProviderOverride,
    is_default_meter_provider,
    is_default_tracer_provider,
    validate_provider,
)
from lanetrace_otel._export.worker import run_in_background
from lanetrace_otel._logging import log_once
from lanetrace_otel._metrics import Metrics
from lanetrace_otel._runtime import get_runtime

if TYPE_CHECKING:
    from lanetrace_otel._export.exporter import RoutingExporter
    from lanetrace_otel._export.pipeline import Pipeline

_MAX_CACHED_DESTINATIONS = 2048  # an application may build a middleware for each request
_MAX_SHUTDOWN_FLUSH_SECONDS = 3.0
_NO_OP_PROVIDER_KEY = ProviderKey[trace.TracerProvider](trace.NoOpTracerProvider())

type SpanTarget = ExporterConfig | ProviderKey[trace.TracerProvider]
type MetricsTarget = ExporterConfig | ProviderKey[metrics.MeterProvider] | None


class Destination:
    """Two destinations are equal if they send both spans and metrics to the same targets."""

    def __init__(self, span_target: SpanTarget, metrics_target: MetricsTarget, timeout: float) -> None:
        self._targets = (span_target, metrics_target)
        self._timeout = timeout
        self._configs = [target for target in self._targets if isinstance(target, ExporterConfig)]
        self.has_builtin_exporter = bool(self._configs)  # for the spans, the metrics or both
        self.pipeline = _create_pipeline(span_target) if isinstance(span_target, ExporterConfig) else None
        # Call it for each operation, because the instruments of an idle destination are released.
        self.get_metrics = _create_metrics_getter(metrics_target)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Destination) and self._targets == other._targets)

    def __hash__(self) -> int:
        return hash(self._targets)

    @functools.cached_property
    def tracer(self) -> trace.Tracer:
        """The tracer of the application's provider. It exists only if `pipeline` is None."""
        return get_runtime().get_service(ProviderCache).get_tracer(self._targets[0])

    def schedule_export(self) -> None:
        if self.pipeline:
            self.pipeline.schedule_export()

    def flush(self) -> None:
        """Wait up to the timeout for the built-in exporter and for the application's providers."""
        deadline = time.monotonic() + self._timeout
        providers = [target.provider for target in self._targets if isinstance(target, ProviderKey)]
        futures = [run_in_background(each.force_flush) for each in providers if hasattr(each, "force_flush")]
        if self._configs:
            _get_exporter().flush_configs(self._configs, deadline)
        concurrent.futures.wait(futures, max(0, deadline - time.monotonic()))

    def flush_before_shutdown(self) -> None:
        """Flush briefly, in a process that may end without an exit hook. Do not wait for a failing receiver."""
        if self._configs:
            deadline = time.monotonic() + min(self._timeout, _MAX_SHUTDOWN_FLUSH_SECONDS)
            _get_exporter().flush_configs(self._configs, deadline, skip_failing=True)


class DestinationResolver:
    """Resolves one middleware's destination when a run starts, so the global providers may be set at any time."""

    def __init__(
        self,
        options: ExportOptions,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
    ) -> None:
        validate_provider(tracer_provider, "tracer_provider", "get_tracer")
        validate_provider(meter_provider, "meter_provider", "get_meter")
        if options.output_file and tracer_provider is not None:
            raise ValueError("output_file cannot be combined with tracer_provider")
        self._options = options
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._cache_entry: tuple[tuple[object, ...], Destination | None] | None = None

    def resolve_destination(self) -> Destination | None:
        """Return None if tracing is disabled or its configuration is invalid."""
        runtime = get_runtime()
        override_provider = runtime.get_service(ProviderOverride).tracer_provider
        global_tracer_provider = trace.get_tracer_provider()
        global_meter_provider = metrics.get_meter_provider()
        inputs = (runtime, override_provider, global_tracer_provider, global_meter_provider)
        if (entry := self._cache_entry) and all(map(operator.is_, inputs, entry[0], strict=True)):
            return entry[1]
        tracer_provider = self._tracer_provider if override_provider is None else override_provider
        destination = self._select_destination(tracer_provider, global_tracer_provider, global_meter_provider)
        self._cache_entry = (inputs, destination)
        return destination

    def _select_destination(
        self,
        tracer_provider: trace.TracerProvider | None,
        global_tracer_provider: trace.TracerProvider,
        global_meter_provider: metrics.MeterProvider,
    ) -> Destination | None:
        if tracer_provider is None:
            if environment.is_sdk_disabled():
                return None
            if not (_has_explicit_target(self._options) or is_default_tracer_provider(global_tracer_provider)):
                tracer_provider = global_tracer_provider
        meter_provider = self._meter_provider
        if meter_provider is None and not is_default_meter_provider(global_meter_provider):
            meter_provider = global_meter_provider
        meter_key = None if meter_provider is None else ProviderKey(meter_provider)
        if tracer_provider is None:
            return get_runtime().get_service(_DestinationCache).get_destination(self._options, meter_key)
        return Destination(ProviderKey(tracer_provider), meter_key, self._options.timeout or DEFAULT_TIMEOUT_SECONDS)


class _DestinationCache:
    """The destinations that use the built-in exporter."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._get_cached_destination = functools.lru_cache(_MAX_CACHED_DESTINATIONS)(_create_builtin_destination)

    def get_destination(
        self, options: ExportOptions, meter_key: ProviderKey[metrics.MeterProvider] | None
    ) -> Destination | None:
        with self._lock:
            return self._get_cached_destination(options, meter_key, environment.get_environment_key())

    def close(self) -> None:
        self._get_cached_destination.cache_clear()


def flush(timeout: float = DEFAULT_TIMEOUT_SECONDS) -> bool:
    """Wait up to `timeout` seconds for the built-in exporter to deliver the spans and metrics recorded so far.

    Return True only if all of them arrived, and nothing was dropped since the previous call.
    """
    from lanetrace_otel._export.exporter import RoutingExporter

    exporter = get_runtime().find_service(RoutingExporter)
    return exporter is None or exporter.flush_all(time.monotonic() + timeout)


def find_blocking_variable(options: ExportOptions) -> str | None:
    """Return the variable that keeps the built-in exporter from sending spans. A URL or a file overrides it."""
    has_file = options.output_file or (not options.headers and get_env_string(environment.OUTPUT_FILE_VARIABLE))
    return None if options.url or has_file else environment.find_blocking_variable()


def _has_explicit_target(options: ExportOptions) -> bool:
    return options.has_own_destination or bool(get_env_string(environment.OUTPUT_FILE_VARIABLE))


def _create_builtin_destination(
    options: ExportOptions,
    meter_key: ProviderKey[metrics.MeterProvider] | None,
    _environment_key: environment.EnvironmentKey,
) -> Destination | None:
    blocking_variable = find_blocking_variable(options)
    if blocking_variable and get_env_string(blocking_variable).lower() != "none":
        reason = environment.describe_blocking_variable(blocking_variable)
        log_once(blocking_variable, logging.WARNING, "No spans are sent: %s.", reason)
    # Metrics are opt-in, because Jaeger and Tempo reject them.
    exports_metrics = environment.has_otlp_exporter(Signal.METRICS) and blocking_variable != "OTEL_CONFIG_FILE"
    try:
        span_config = resolve_config(options)
        metrics_target = meter_key or (resolve_config(options, Signal.METRICS) if exports_metrics else None)
        span_target = _NO_OP_PROVIDER_KEY if blocking_variable else span_config
        return Destination(span_target, metrics_target, span_config.timeout)
    except ValueError as error:
        log_once(str(error), logging.WARNING, "Cannot export: %s", error)
        return None


def _create_pipeline(config: ExporterConfig) -> Pipeline:
    from lanetrace_otel._export.pipeline import Pipeline

    return Pipeline(config)


def _create_metrics_getter(target: MetricsTarget) -> Callable[[], Metrics] | None:
    if target is None:
        return None
    if isinstance(target, ProviderKey):
        instruments = get_runtime().get_service(ProviderCache).get_metrics(target)
        return lambda: instruments

    from lanetrace_otel._export.meters import MetricsRegistry

    def get_builtin_metrics() -> Metrics:
        return get_runtime().get_service(MetricsRegistry).get_metrics(target)

    get_builtin_metrics()  # an invalid setting raises here, and not during a run
    return get_builtin_metrics


def _get_exporter() -> RoutingExporter:
    from lanetrace_otel._export.exporter import RoutingExporter

    return get_runtime().get_service(RoutingExporter)
