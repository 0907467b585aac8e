"""One invocation of an agent, workflow or model, and its summary."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.calls import Calls
from lanetrace_otel._views.model.findings import Finding, detect_findings
from lanetrace_otel._views.model.outcomes import get_end_reason
from lanetrace_otel._views.model.span import Span, SpanKind
from lanetrace_otel._views.model.totals import Totals

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class RunSummary:
    """One row of `lanetrace-otel list`. An unknown value is `None`."""

    trace_id: str
    run_name: str
    agent_name: str | None
    thread_id: str | None
    start_time: datetime
    duration_ms: float | None
    end_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    model_call_count: int
    tool_call_count: int
    error_count: int


class Run:
    """A local root span and the spans under it."""

    def __init__(self, root: Span, backend_warning: str = "") -> None:
        self.root = root  # a placeholder if the run is unfinished
        self.spans: list[Span] = []  # in tree order, without placeholders and without the spans of nested runs
        self.placeholders: list[Span] = []
        self.nested_roots: list[Span] = []  # of runs that another process, such as a remote sub-agent, traced
        self._backend_warning = backend_warning
        self._collect_spans()

    def __repr__(self) -> str:
        return f"<Run {self.name!r} of trace {self.trace_id}>"

    @property
    def trace_id(self) -> str:
        return self.root.trace_id

    @property
    def name(self) -> str:
        return self.root.get_string(names.RUN_NAME, names.PROGRESS_RUN_NAME) or self.agent_name or self.root.name

    @property
    def agent_name(self) -> str | None:
        return self.find_string(names.AGENT_NAME)

    @property
    def thread_id(self) -> str | None:
        return self.find_string(names.CONVERSATION_ID)

    @property
    def end_reason(self) -> str | None:
        return get_end_reason(self.root)

    @property
    def is_finished(self) -> bool:
        return not self.root.is_placeholder

    @property
    def scores(self) -> list[Span]:
        return [span for span in self.spans if span.kind is SpanKind.SCORE]

    @cached_property
    def calls(self) -> Calls:
        return Calls.from_spans(self.spans)

    @cached_property
    def totals(self) -> Totals:
        return self.calls.compute_totals()

    @cached_property
    def findings(self) -> list[Finding]:
        return detect_findings(self.root, self.spans, self.placeholders, self.calls, self._backend_warning)

    @property
    def summary(self) -> RunSummary:
        totals = self.totals
        return RunSummary(
            trace_id=self.trace_id,
            run_name=self.name,
            agent_name=self.agent_name,
            thread_id=self.thread_id,
            start_time=convert_to_datetime(self.root.start),
            duration_ms=round(self.root.duration / 1e6, 3) if self.is_finished else None,
            end_reason=self.end_reason,
            input_tokens=totals.input_tokens,
            output_tokens=totals.output_tokens,
            cost_usd=totals.cost_usd,
            model_call_count=totals.model_call_count,
            tool_call_count=totals.tool_call_count,
            error_count=totals.error_count,
        )

    def find_string(self, key: str) -> str | None:
        """Return the attribute `key` of the outermost span that has it."""
        if key in self.root.attributes:
            return self.root.get_string(key)
        return next((span.get_string(key) for span in self.spans if key in span.attributes), None)

    def _collect_spans(self) -> None:
        stack = [self.root]
        while stack:
            span = stack.pop()
            if span is not self.root and names.RUN_NAME in span.attributes:
                self.nested_roots.append(span)
            else:
                (self.placeholders if span.is_placeholder else self.spans).append(span)
                stack += reversed(span.children)


def convert_to_datetime(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)
