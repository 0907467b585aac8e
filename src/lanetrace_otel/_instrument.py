"""Tracing without the middleware."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._content import Limits
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.registration import register_handlers
from lanetrace_otel._tracing.scope import Instrumentation


def instrument(
    *,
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
    """Trace every agent, graph, chain and call in the process. The options are the middleware's; the latest apply."""
    config = TracingConfig.from_options(locals())
    register_handlers(config)
    get_runtime().get_service(Instrumentation).set_config(config)


def uninstrument() -> None:
    """Undo `instrument`. Runs in progress are traced to their end, and agents with the middleware stay traced."""
    get_runtime().get_service(Instrumentation).set_config(None)


class Instrumentor:
    """The entry point that `opentelemetry-instrument` loads."""

    def instrument(self, **kwargs: Any) -> None:
        instrument(tracer_provider=kwargs.get("tracer_provider"), meter_provider=kwargs.get("meter_provider"))

    def uninstrument(self, **kwargs: Any) -> None:
        uninstrument()
