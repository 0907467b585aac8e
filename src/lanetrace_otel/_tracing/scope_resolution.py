"""Decides whose options a run is recorded with."""

from typing import TYPE_CHECKING

from opentelemetry.context import Context

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._tracing.current_span import is_suppressed
from lanetrace_otel._tracing.scope import NO_FOREIGN_VALUES, ForeignValues, RunScope, get_instrumented_config

if TYPE_CHECKING:
    from lanetrace_otel._tracing.run import Run


def resolve_scope(run: Run, marker_config: TracingConfig | None, context: Context) -> tuple[RunScope | None, bool]:
    """Return the scope of `run`, or None if it is not traced, and whether that scope is its own and not inherited.

    `marker_config` is from the middleware in this very graph. Nothing else makes a run a middleware's.
    """
    outer = run.scope
    if outer and (marker_config is None or (outer.is_from_middleware and not outer.is_late)):
        return outer.create_nested_scope(marker_config, run.metadata), False
    config = marker_config or get_instrumented_config()
    if config is None or is_suppressed(context) or (destination := config.resolver.resolve_destination()) is None:
        return None, False
    foreign_values = NO_FOREIGN_VALUES
    if outer and outer.is_late and outer.destination != destination and run.run:
        foreign_values = ForeignValues(run.run.metadata, run.run.tags)
    return RunScope.create(config, destination, run.metadata, foreign_values=foreign_values), True
