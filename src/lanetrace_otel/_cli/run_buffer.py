"""Buffers arriving spans until their run is complete."""

import sys
from collections import OrderedDict
from collections.abc import Iterator

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._cli.unfinished_run import UnfinishedRun
from lanetrace_otel._views.model.linking import link_spans
from lanetrace_otel._views.model.span import Span, SpanKind

MAX_BUFFERED_BYTES = 128 * 2**20
_SPAN_OVERHEAD_BYTES = 1000
_MAX_RELEASED_IDS = 50_000


class RunBuffer:
    def __init__(self, max_bytes: int = MAX_BUFFERED_BYTES) -> None:
        self._max_bytes = max_bytes
        self._runs: dict[str, UnfinishedRun] = {}  # by trace id
        self._span_sizes: dict[Span, int] = {}
        self._total_bytes = 0
        self._released_ids: OrderedDict[tuple[str, str], None] = OrderedDict()  # identifies duplicate and late spans

    @property
    def unfinished_runs(self) -> list[UnfinishedRun]:
        return [run for run in self._runs.values() if run.has_calls]

    def add_spans(self, spans: list[Span], request_bytes: int, now: float) -> Iterator[Span | UnfinishedRun]:
        """Yield the root of each tree that is now complete, and an unfinished run for each of its progress spans."""
        completed_trace_ids: dict[str, None] = {}
        for span in filter(self._is_new, spans):
            run = self._add_span(span, now)
            self._span_sizes[span] = _SPAN_OVERHEAD_BYTES + request_bytes // len(spans)
            self._total_bytes += self._span_sizes[span]
            if span.kind is SpanKind.PROGRESS:
                yield run
            elif self._is_complete_root(span):
                completed_trace_ids[span.trace_id] = None
        for trace_id in completed_trace_ids:
            yield from self._release_complete_trees(self._runs[trace_id], now)
        while self._total_bytes > self._max_bytes:
            oldest = self._runs.pop(next(iter(self._runs)))
            self._total_bytes -= sum(map(self._span_sizes.pop, oldest.spans.values()))
            print(f"Too many unfinished runs; dropped trace {oldest.trace_id[:32]}.", file=sys.stderr)

    def _add_span(self, span: Span, now: float) -> UnfinishedRun:
        if span.trace_id not in self._runs:
            self._runs[span.trace_id] = UnfinishedRun(span.trace_id)
        run = self._runs[span.trace_id]
        run.add_span(span, now)
        return run

    def _is_new(self, span: Span) -> bool:
        """A sender may repeat a batch, and a run's last progress span may arrive after its end."""
        run = self._runs.get(span.trace_id)
        if (span.trace_id, span.span_id) in self._released_ids or (run is not None and span.span_id in run.spans):
            return False
        return not (span.kind is SpanKind.PROGRESS and self._is_late(span))

    def _is_late(self, span: Span) -> bool:
        return (span.trace_id, span.parent_id) in self._released_ids

    def _is_complete_root(self, span: Span) -> bool:
        """A run, a whole trace such as the HTTP request around a run, or a span that has no run left to wait for."""
        is_lone_score = span.kind is SpanKind.SCORE and not self._runs[span.trace_id].has_calls
        return names.RUN_NAME in span.attributes or not span.parent_id or self._is_late(span) or is_lone_score

    def _release_complete_trees(self, run: UnfinishedRun, now: float) -> Iterator[Span]:
        link_spans(run.spans.values())
        roots = filter(self._is_complete_root, run.spans.values())
        for root in sorted(roots, key=lambda span: (not _is_printable(span), span.start)):
            if root.span_id in run.spans:
                self._release_tree(run, root)
                if _is_printable(root):
                    yield root
        del self._runs[run.trace_id]
        for span in run.spans.values():  # of other runs in the same trace
            self._add_span(span, now)

    def _release_tree(self, run: UnfinishedRun, root: Span) -> None:
        for span in root.iter_subtree():
            if run.spans.pop(span.span_id, None):
                self._total_bytes -= self._span_sizes.pop(span)
                self._released_ids[span.trace_id[:32], span.span_id[:16]] = None
        while len(self._released_ids) > _MAX_RELEASED_IDS:
            self._released_ids.popitem(last=False)


def _is_printable(root: Span) -> bool:
    return names.RUN_NAME in root.attributes or (bool(root.event) and root.kind is not SpanKind.PROGRESS)
