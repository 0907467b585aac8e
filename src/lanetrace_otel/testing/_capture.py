"""Keeps the spans of a block of code in memory."""

import contextlib
from collections.abc import Iterator

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import DEFAULT_ON

from lanetrace_otel._export.providers import ProviderOverride
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._views.formatting import format_count
from lanetrace_otel._views.html import render_notebook_frame, render_page
from lanetrace_otel._views.model.findings import Finding
from lanetrace_otel._views.model.linking import link_spans
from lanetrace_otel._views.model.protobuf import decode_request
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals
from lanetrace_otel._views.trace import Trace
from lanetrace_otel._views.tree import render_tree


class Captured:
    """The spans that have ended so far, including those that a test opens through `tracer_provider`.

    `str()` gives the text view of `lanetrace-otel show`, and a notebook shows the HTML page.
    """

    def __init__(self) -> None:
        self._exporter = InMemorySpanExporter()
        self.tracer_provider = TracerProvider(DEFAULT_ON, shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def __repr__(self) -> str:
        return f"<Captured with {format_count(len(self._exporter.get_finished_spans()), 'span')}>"

    def __str__(self) -> str:
        return str(self._build_trace())

    def _repr_html_(self) -> str:
        return render_notebook_frame(self._build_trace())

    @property
    def roots(self) -> list[Span]:
        """The root span of each tree, in start order."""
        return link_spans(self._decode_spans())

    @property
    def spans(self) -> list[Span]:
        """Every span, in the order of `tree`."""
        return [span for root in self.roots for span in root.iter_subtree()]

    @property
    def totals(self) -> Totals:
        """The tokens, cost and call counts of all runs."""
        return self._build_trace().totals

    @property
    def findings(self) -> list[Finding]:
        """The problems of all runs, such as errors and loops. A healthy run has none."""
        return self._build_trace().findings

    def named(self, name: str) -> list[Span]:
        return [span for span in self.spans if span.name == name]

    def tree(self) -> str:
        """Return one indented line for each span, with no times or ids. Progress spans and slow steps are omitted."""
        return "\n".join(line for root in self.roots for line in render_tree(root))

    def render_html(self) -> str:
        """Return the runs as one self-contained HTML page. Write it as UTF-8."""
        return render_page(self._build_trace())

    def _decode_spans(self) -> list[Span]:
        return decode_request(encode_spans(self._exporter.get_finished_spans()))

    def _build_trace(self) -> Trace:
        return Trace.from_spans(self._decode_spans())


@contextlib.contextmanager
def capture() -> Iterator[Captured]:
    """Keep in memory the spans of every traced run that starts inside the block, on any thread, and export none."""
    captured = Captured()
    with get_runtime().get_service(ProviderOverride).activate(captured.tracer_provider):
        yield captured
