"""`RecentRuns`."""

import pytest
from opentelemetry.trace import SpanContext

from lanetrace_otel import Limits
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._tracing.recent_runs import MAX_RECENT_RUNS, RecentRuns, RunSettings


def build_span_context(span_id, trace_id=1):
    return SpanContext(trace_id, span_id, is_remote=False)


def test_settings_are_found_by_trace_id_and_span_id(scope):
    recent_runs = RecentRuns()
    recent_runs.add_run(build_span_context(1), scope)
    assert recent_runs.find_settings(build_span_context(1)) == RunSettings(scope.config, scope.redactors)
    assert recent_runs.find_settings(build_span_context(2)) is None
    assert recent_runs.find_settings(build_span_context(1, trace_id=2)) is None


@pytest.mark.parametrize(("parameters", "max_size"), [({}, MAX_RECENT_RUNS), ({"max_size": 3}, 3)])
def test_oldest_runs_are_evicted_at_max_size(scope, parameters, max_size):
    recent_runs = RecentRuns(**parameters)
    span_contexts = [build_span_context(index + 1) for index in range(max_size + 2)]
    for span_context in span_contexts:
        recent_runs.add_run(span_context, scope)
    assert list(filter(recent_runs.find_settings, span_contexts)) == span_contexts[2:]


@pytest.mark.parametrize(
    ("options", "is_custom"),
    [
        ({"run_name": "nightly"}, False),
        ({"capture_content": False}, True),
        ({"redact": str.upper}, True),
        ({"limits": Limits(message=10)}, True),
    ],
)
def test_restrictive_middleware_is_remembered_after_default_middleware(options, is_custom):
    recent_runs = RecentRuns()
    recent_runs.add_middleware(TracingConfig.from_options(options))
    recent_runs.add_middleware(TracingConfig.from_options({}))
    assert recent_runs.has_restrictive_config is is_custom


def test_middleware_with_own_destination_is_custom(traced):
    recent_runs = RecentRuns()
    recent_runs.add_middleware(TracingConfig.from_options({"tracer_provider": traced.tracer_provider}))
    assert recent_runs.has_restrictive_config
