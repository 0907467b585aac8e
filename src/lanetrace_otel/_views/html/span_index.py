"""Numbers the spans of a page, so that its elements and its script can refer to them."""

from typing import TYPE_CHECKING

from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace


_NO_TOTALS = Totals()


class SpanIndex:
    """Every span of a trace in tree order, placeholders included, with its parent and the totals of its subtree."""

    def __init__(self, trace: Trace) -> None:
        self.spans = [span for root in trace.roots for span in root.iter_subtree()]
        self._indexes = {span: index for index, span in enumerate(self.spans)}
        self._parents = {child: span for span in self.spans for child in span.children}
        self._totals = {span: Totals.from_calls([span]) for run in trace.runs for span in run.calls.model_calls}
        for span in reversed(self.spans):  # descendants first
            if span in self._totals and (parent := self._parents.get(span)):
                self._totals[parent] = self._totals.get(parent, _NO_TOTALS) + self._totals[span]

    def get_index(self, span: Span) -> int:
        return self._indexes[span]

    def get_parent_index(self, span: Span) -> int | None:
        return self._indexes[self._parents[span]] if span in self._parents else None

    def get_totals(self, span: Span) -> Totals:
        """Return the tokens and cost of the model calls in the subtree of `span`."""
        return self._totals.get(span, _NO_TOTALS)
