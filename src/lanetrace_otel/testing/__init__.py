"""Helpers for testing an agent's traces. docs/testing.md shows their use."""

from lanetrace_otel._views.model.findings import Finding
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals
from lanetrace_otel.testing._capture import Captured, capture
from lanetrace_otel.testing._scripted_model import ScriptedModel, call

__all__ = ["Captured", "Finding", "ScriptedModel", "Span", "Totals", "call", "capture"]
