"""The settings of the latest runs, so that `score()` can follow those of the run that it scores."""

import contextlib
from collections import OrderedDict
from typing import NamedTuple

from opentelemetry.trace import SpanContext

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._framework.pii import PiiRedactor
from lanetrace_otel._tracing.scope import RunScope

MAX_RECENT_RUNS = 4096


class RunSettings(NamedTuple):
    config: TracingConfig
    redactors: tuple[PiiRedactor, ...] = ()
    restrictions: tuple[ContentPolicy | None, ...] = ()


class RecentRuns:
    survives_fork = True

    def __init__(self, max_size: int = MAX_RECENT_RUNS) -> None:
        self._max_size = max_size
        self._settings: OrderedDict[tuple[int, int], RunSettings] = OrderedDict()  # its methods are atomic
        self.has_restrictive_config = False  # one has its own destination, or stricter content settings

    def add_middleware(self, config: TracingConfig) -> None:
        self.has_restrictive_config |= config.has_own_destination or config.restricts_comments

    def add_run(self, span_context: SpanContext, scope: RunScope) -> None:
        settings = RunSettings(scope.config, scope.redactors, scope.restrictions)
        self._settings[span_context.trace_id, span_context.span_id] = settings
        if len(self._settings) > self._max_size:
            with contextlib.suppress(KeyError):
                self._settings.popitem(last=False)

    def find_settings(self, span_context: SpanContext) -> RunSettings | None:
        return self._settings.get((span_context.trace_id, span_context.span_id))
