"""OpenTelemetry traces for LangChain and deepagents agents, from one middleware line."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanetrace_otel._content import Limits
    from lanetrace_otel._export.destination import flush
    from lanetrace_otel._instrument import instrument, uninstrument
    from lanetrace_otel._middleware import LaneTraceMiddleware
    from lanetrace_otel._score import score
    from lanetrace_otel._watch import WatchedRun, watch

__all__ = ["LaneTraceMiddleware", "Limits", "WatchedRun", "flush", "instrument", "score", "uninstrument", "watch"]

# Imported on first use, so that the commands that read traces and the pytest plugin do not load LangChain.
_MODULES = {
    "LaneTraceMiddleware": "_middleware",
    "Limits": "_content",
    "WatchedRun": "_watch",
    "flush": "_export.destination",
    "instrument": "_instrument",
    "score": "_score",
    "uninstrument": "_instrument",
    "watch": "_watch",
}

if not TYPE_CHECKING:  # type checkers must still report a misspelled name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
