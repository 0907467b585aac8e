"""`lanetrace-otel demo`: a real run, exported over OTLP to a receiver in this process, and printed."""

import gc
from pathlib import Path

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel._cli.demo_agent import PRICES, QUESTION, build_trip_planner
from lanetrace_otel._cli.output import Output, print_note
from lanetrace_otel._cli.receiver import Receiver
from lanetrace_otel._export.config import resolve_config
from lanetrace_otel._export.options import ExportOptions
from lanetrace_otel._export.pipeline import Pipeline
from lanetrace_otel._views.formatting import format_line
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.trace import Trace

_SERVICE_NAME = "lanetrace-demo"


def run_command(url: str | None, protocol: str | None, model: str | None, format: str, html_file: Path | None) -> int:
    backend_options = ExportOptions(url=url, protocol=protocol, project=_SERVICE_NAME)  # validates `protocol`
    backend = Pipeline(resolve_config(backend_options)) if url else None
    if not model:
        print_note("The model is scripted, with made-up tokens and prices. The agent, spans and OTLP export are real.")
    spans: list[Span] = []
    with Receiver(0, lambda received_spans, _: spans.extend(received_spans)) as receiver:
        local_options = ExportOptions(url=receiver.url, protocol="http", project=_SERVICE_NAME)
        provider = Pipeline(resolve_config(local_options)).tracer_provider
        if backend:
            provider.add_span_processor(backend)
        middleware = LaneTraceMiddleware(run_name="Paris trip", tracer_provider=provider, prices=PRICES)
        failure = _run_agent(middleware, model)
        if not flush() and backend:
            failure = failure or f"The trace did not reach {backend.config.endpoint}."
    if spans:
        _write_trace(Trace.from_spans(spans), format, html_file)
    else:
        failure = failure or "No trace arrived. Check OTEL_SDK_DISABLED and OTEL_TRACES_SAMPLER."
    if failure:
        print_note(failure)
    elif backend:
        print_note(f"Also sent to {backend.config.endpoint}.")
    return 1 if failure else 0


def _run_agent(middleware: LaneTraceMiddleware, model: str | None) -> str | None:
    """Return a description of the failure, if any. A real model may lack its key, and the trace still shows that."""
    try:
        planner = build_trip_planner(middleware, model)
        gc.freeze()  # otherwise the first full collection after the imports appears in the run as a slow step
        planner.invoke({"messages": QUESTION})
    except Exception as error:
        return f"The agent failed: {type(error).__name__}: {format_line(error, 300)}"
    return None


def _write_trace(trace: Trace, format: str, html_file: Path | None) -> None:
    Output().print_trace(trace, format)
    if html_file:
        path = html_file.expanduser().resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(trace.render_html(), encoding="utf-8")
        print_note(f"Wrote the trace as an HTML page: {path.as_uri()}")
