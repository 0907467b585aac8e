"""The state of a run whose local root span has not arrived, inferred from the spans that have."""

from itertools import islice
from typing import NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_age, format_line
from lanetrace_otel._views.labels import format_span_usage
from lanetrace_otel._views.model.assembly import assemble_runs
from lanetrace_otel._views.model.messages import parse_output_messages
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import Span, SpanKind

_DEFAULT_PROGRESS_INTERVAL_SECONDS = 30.0
_MAX_PROGRESS_INTERVAL_FACTOR = 10
_BATCH_DELAY_SECONDS = 5.0


class _OpenCall(NamedTuple):
    name: str
    start: int


class UnfinishedRun:
    """The buffered spans of one trace. `now` is the receiver's monotonic time, since a sender's clock may differ."""

    def __init__(self, trace_id: str) -> None:
        self.trace_id = trace_id
        self.spans: dict[str, Span] = {}
        self.has_calls = False  # False if every span is a score or another tracer's
        self._agent_name = ""
        self._start = 0
        self._end = 0
        self._last_arrival = 0.0
        self._progress: Span | None = None
        self._first_progress_interval = 0.0
        self._reported_call: _OpenCall | None = None
        self._requested_calls: dict[str, dict[str | None, _OpenCall]] = {}  # by agent span id and call id

    @property
    def name(self) -> str:
        return (self._progress and self._progress.get_string(names.PROGRESS_RUN_NAME)) or self._agent_name or "run"

    def add_span(self, span: Span, now: float) -> None:
        self._start = min(self._start, span.start) if self.spans else span.start
        self._end = max(self._end, span.end)
        self._last_arrival = now
        self.spans[span.span_id] = span
        if span.event and span.kind is not SpanKind.SCORE:
            self.has_calls = True
            self._agent_name = self._agent_name or span.get_string(names.AGENT_NAME) or ""
        if span.kind is SpanKind.PROGRESS:
            self._add_progress(span)
        elif self._reported_call and _has_ended(self._reported_call, span):
            self._reported_call = None
        self._update_requested_calls(span)

    def is_silent(self, now: float) -> bool:
        """Whether a progress span is overdue. Their interval grows with the run's age, up to a maximum."""
        interval = _DEFAULT_PROGRESS_INTERVAL_SECONDS
        if self._progress:
            max_interval = self._first_progress_interval * _MAX_PROGRESS_INTERVAL_FACTOR
            interval = min((self._end - self._start) / 1e9 * 2, max_interval)
        return now - self._last_arrival > interval + _BATCH_DELAY_SECONDS

    def describe_state(self, now: float) -> list[str]:
        """Return the run's age, the call that it waits on, and its last reported usage."""
        is_silent = self.is_silent(now)
        sender_time = self._estimate_sender_time(now)
        idle_time = format_age(now - self._last_arrival)
        age = format_age((sender_time - self._start) / 1e9)
        phrases = [f"silent for {idle_time}, after running for {age}" if is_silent else f"running for {age}"]
        if call := self._find_open_call():
            verb = "was waiting" if is_silent else "waiting"
            phrases.append(f"{verb} on {format_line(call.name, 60)} for {format_age((sender_time - call.start) / 1e9)}")
        elif not is_silent:
            phrases.append(f"last span {idle_time} ago")
        return [*phrases, format_span_usage(self._progress) if self._progress else ""]

    def assemble(self, now: float, max_span_count: int | None = None) -> list[Run]:
        """Return the newest `max_span_count` spans as runs, with placeholders that last until `now`."""
        runs = assemble_runs(list(islice(reversed(self.spans.values()), max_span_count)))
        for placeholder in (span for run in runs for span in run.placeholders):
            placeholder.end = self._estimate_sender_time(now)
        return runs

    def _add_progress(self, progress: Span) -> None:
        def compute_start(key: str) -> int:
            return progress.start - int((progress.get_number(key) or 0) * 1e6)

        self._progress = progress
        self._start = min(self._start, compute_start(names.PROGRESS_ELAPSED_MS))
        self._first_progress_interval = self._first_progress_interval or (progress.start - self._start) / 1e9
        call_name = progress.get_string(names.PROGRESS_CALL)
        self._reported_call = _OpenCall(call_name, compute_start(names.PROGRESS_CALL_MS)) if call_name else None

    def _update_requested_calls(self, span: Span) -> None:
        if span.kind is SpanKind.MODEL_CALL:
            self._requested_calls[span.parent_id] = {
                request.call_id: _OpenCall(f"execute_tool {request.name}", span.end)
                for message in parse_output_messages(span)
                for request in message.tool_requests
            }
        elif call_id := span.get_string(names.TOOL_CALL_ID):
            self._requested_calls.get(span.parent_id, {}).pop(call_id, None)
        self._requested_calls.pop(span.span_id, None)
        if not self._requested_calls.get(span.parent_id):
            self._requested_calls.pop(span.parent_id, None)

    def _estimate_sender_time(self, now: float) -> int:
        """The time does not advance for a silent run, whose process may have been killed."""
        return self._end + (0 if self.is_silent(now) else int((now - self._last_arrival) * 1e9))

    def _find_open_call(self) -> _OpenCall | None:
        """Prefer the call in the last progress span to a tool call that was requested and has not ended."""
        requested_calls = next(reversed(self._requested_calls.values()), {})
        return self._reported_call or next(iter(requested_calls.values()), None)


def _has_ended(call: _OpenCall, new_span: Span) -> bool:
    """A progress span can also name an agent or a step between two calls. Any new span shows that those are over."""
    return call.name == new_span.name or call.name.startswith(("step ", "invoke_"))
