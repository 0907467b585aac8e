"""A trace or a thread, as every view receives it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from lanetrace_otel._views.model.assembly import assemble_runs
from lanetrace_otel._views.model.entries import Turn
from lanetrace_otel._views.model.findings import Finding, detect_prompt_changes_between_runs
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals
from lanetrace_otel._views.model.turns import build_turns


class Trace:
    """The runs of one trace or one thread. `str()` gives the text view, and a notebook shows the HTML page."""

    def __init__(self, runs: Iterable[Run], thread_id: str | None = None) -> None:
        self.runs = sorted(runs, key=lambda run: run.root.start)
        self.thread_id = thread_id  # set if the runs were selected by thread

    @classmethod
    def from_spans(cls, spans: Iterable[Span]) -> Trace:
        """Build the runs of `spans`, which may belong to several traces. This sets each span's `children`."""
        spans_by_trace = defaultdict(list)
        for span in spans:
            spans_by_trace[span.trace_id].append(span)
        return cls(run for trace_spans in spans_by_trace.values() for run in assemble_runs(trace_spans))

    def __repr__(self) -> str:
        return f"<Trace {self.title!r} with {len(self.runs)} runs>"

    def __str__(self) -> str:
        from lanetrace_otel._views.text import render_text

        return "\n".join(line.plain for line in render_text(self))

    def _repr_html_(self) -> str:
        from lanetrace_otel._views.html import render_notebook_frame

        return render_notebook_frame(self)

    def render_html(self) -> str:
        """Return the page that `show --format html` prints."""
        from lanetrace_otel._views.html import render_page

        return render_page(self)

    @property
    def title(self) -> str:
        if self.thread_id is not None:
            return f"Thread {self.thread_id}"
        return ", ".join(list(dict.fromkeys(run.name for run in self.runs))[:3]) or "No runs"

    @property
    def trace_ids(self) -> list[str]:
        return list(dict.fromkeys(run.trace_id for run in self.runs))

    @property
    def spans(self) -> list[Span]:
        """The spans of every run, without placeholders."""
        return [span for run in self.runs for span in run.spans]

    @property
    def roots(self) -> list[Span]:
        """The root span of each run that is not nested in another. Their subtrees contain every span once."""
        nested_roots = {root for run in self.runs for root in run.nested_roots}
        return [run.root for run in self.runs if run.root not in nested_roots]

    @property
    def duration(self) -> int:
        """The sum of the runs' durations in nanoseconds, without the time between runs."""
        return sum(root.duration for root in self.roots)

    @cached_property
    def totals(self) -> Totals:
        return sum((run.totals for run in self.runs), Totals())

    @cached_property
    def turns(self) -> list[Turn]:
        return build_turns(self.runs)

    @property
    def findings(self) -> list[Finding]:
        return [finding for run in self.runs for finding in self.get_findings(run)]

    def get_findings(self, run: Run) -> list[Finding]:
        """Return the findings of `run`, including those that compare it with earlier runs of its thread."""
        return run.findings + self._thread_findings.get(run, [])

    @cached_property
    def _thread_findings(self) -> dict[Run, list[Finding]]:
        runs_by_span_id = {span.span_id: run for run in self.runs for span in run.calls.model_calls}
        threads = defaultdict(list)
        for run in self.runs:
            if run.thread_id is not None:
                threads[run.thread_id].append(run.calls)
        findings = defaultdict(list)
        for thread in threads.values():
            for finding in detect_prompt_changes_between_runs(thread):
                findings[runs_by_span_id[finding.span_id]].append(finding)
        return findings
