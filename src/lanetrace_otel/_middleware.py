"""The middleware marks an agent as traced, and has no hooks."""

import functools
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import AgentMiddleware, PrivateStateAttr
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._content import Limits
from lanetrace_otel._framework.graphs import MARKER_CHANNEL
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.marker import MarkerChannel
from lanetrace_otel._tracing.recent_runs import RecentRuns
from lanetrace_otel._tracing.registration import register_handlers


class LaneTraceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Traces each run of the agent, with its model calls, tool calls and sub-agents, as OpenTelemetry spans.

    One instance serves any number of agents and concurrent runs. docs/options.md explains the options.
    """

    def __init__(
        self,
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
        options = locals()
        del options["self"]
        config = TracingConfig.from_options(options)
        register_handlers(config)
        get_runtime().get_service(RecentRuns).add_middleware(config)
        marker: Any = NotRequired[Annotated[None, MarkerChannel(config), PrivateStateAttr]]
        create_schema: Any = TypedDict
        self.state_schema = create_schema("Traced", {MARKER_CHANNEL: marker})
        self._get_options = options.copy  # as a bound method, so that `api_key` shows in no dump of the object

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._get_options()), ()

    @property
    def name(self) -> str:
        return "LaneTraceOtelMiddleware"  # the lanetrace package has a middleware of the same class name
