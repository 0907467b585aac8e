"""Reads traces back from Jaeger, Tempo or files. docs/reading-traces.md shows its use."""

from lanetrace_otel._views.model.findings import Finding, FindingKind
from lanetrace_otel._views.model.run import Run, RunSummary
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals
from lanetrace_otel._views.trace import Trace
from lanetrace_otel.query._errors import InvalidTraceError, NotFoundError, SourceError
from lanetrace_otel.query._factory import open_source
from lanetrace_otel.query._source import Source

__all__ = [
    "Finding",
    "FindingKind",
    "InvalidTraceError",
    "NotFoundError",
    "Run",
    "RunSummary",
    "Source",
    "SourceError",
    "Span",
    "Totals",
    "Trace",
    "open_source",
]
