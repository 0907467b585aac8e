"""`score()` attaches feedback or an evaluation to a run, at any later time and from any process."""

import asyncio
import logging
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from os import PathLike

from opentelemetry.context import Context, get_current
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Span, TracerProvider, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._content import Limits
from lanetrace_otel._export.worker import run_in_background
from lanetrace_otel._logging import log_once, suppress_and_log_errors
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.current_span import is_suppressed
from lanetrace_otel._tracing.flushing import Flush, flush_destination
from lanetrace_otel._tracing.recent_runs import RecentRuns, RunSettings
from lanetrace_otel._tracing.scope import RunScope, get_instrumented_config
from lanetrace_otel._tracing.scores import build_score_attributes, write_score_span

_ARGUMENTS = ("traceparent", "name", "value", "comment")
_UNKNOWN_RUN_WARNING = (
    "score() omitted a comment: this process does not know the run, and a middleware here has its own destination or "
    "stricter content settings. Pass the run's options to score()."
)


def score(
    traceparent: str | None,
    name: str,
    value: float | str,
    *,
    comment: str | None = None,
    run_name: str | None = None,
    orchestrator: str | None = None,
    project: str | None = None,
    metadata_keys: Iterable[str] | None = None,
    url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    protocol: str | None = None,
    timeout: float | None = None,
    output_file: str | PathLike[str] | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    flush_on_end: bool | None = None,
    capture_content: bool | None = None,
    limits: Limits | None = None,
    redact: Callable[[str], str] | None = None,
    unmasked_keys: Iterable[str] | None = None,
    prices: Mapping[str, Mapping[str, float]] | bool | None = None,
    progress: float | bool | None = None,
) -> None:
    """Write a span `evaluate {name}` under the run that `traceparent` names. `value` is a number or a label.

    Without options it follows the settings of that run, if this process remembers it. Nothing is written if
    `traceparent` is None, which `watch()` gives when no run was traced.
    """
    options = {key: option for key, option in locals().items() if option is not None and key not in _ARGUMENTS}
    if not (isinstance(name, str) and name.strip()):
        raise ValueError("name must be a non-empty string")
    if not (isinstance(value, str) or (isinstance(value, numbers.Real) and math.isfinite(value))):
        received = value if isinstance(value, numbers.Real) else type(value).__name__
        raise ValueError(f"value must be a finite number or a string, got {received}")
    settings = RunSettings(TracingConfig.from_options(options)) if options else None
    if traceparent is None:
        return
    parent = _parse_traceparent(traceparent)
    recent_runs = get_runtime().get_service(RecentRuns)
    settings = settings or recent_runs.find_settings(parent.get_span_context())
    if settings is None:
        settings = RunSettings(get_instrumented_config() or TracingConfig.from_options({}))
        if comment and recent_runs.has_restrictive_config:
            log_once("score comment", logging.WARNING, _UNKNOWN_RUN_WARNING)
            comment = None
    _export_score(settings, parent, name.strip(), value, comment)


def _parse_traceparent(traceparent: str) -> Span:
    context = TraceContextTextMapPropagator().extract({"traceparent": str(traceparent).strip().lower()}, Context())
    if not (parent := get_current_span(context)).get_span_context().is_valid:
        raise ValueError("traceparent must have the format 00-<trace id>-<span id>-<flags>")
    return parent


@suppress_and_log_errors
def _export_score(settings: RunSettings, parent: Span, name: str, value: float | str, comment: str | None) -> None:
    config = settings.config
    if is_suppressed(get_current()) or (destination := config.resolver.resolve_destination()) is None:
        return
    scope = RunScope.create(config, destination, {})
    scope.add_redactors(settings.redactors)
    for restriction in settings.restrictions:
        scope.restrict_content(restriction)
    write_score_span(scope, parent, build_score_attributes(scope, name, value, comment))
    flush_destination(destination, flush_on_end=config.flush_on_end, wait=_wait_unless_in_event_loop)


def _wait_unless_in_event_loop(flush: Flush) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        flush()
    else:
        run_in_background(flush)
