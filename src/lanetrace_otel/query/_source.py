"""The operations that every source of traces has."""

import heapq
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import ClassVar, NamedTuple, Self

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._environment import clean_setting
from lanetrace_otel._views.model.assembly import assemble_runs
from lanetrace_otel._views.model.run import Run, RunSummary
from lanetrace_otel._views.model.span import Span, SpanKind
from lanetrace_otel._views.trace import Trace
from lanetrace_otel.query._dialects import TRACE_ID_DIGITS
from lanetrace_otel.query._errors import InvalidTraceError, NotFoundError
from lanetrace_otel.query._run_query import RunQuery, Where
from lanetrace_otel.query._times import TimeValue

MAX_SPANS_PER_TRACE = 100_000
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_SEARCH_RESULTS = 10_000  # the most that Jaeger allows in one response
DEFAULT_LIST_PERIOD = timedelta(hours=1)
DEFAULT_SHOW_PERIOD = timedelta(days=7)

_TRACE_ID = re.compile(r"(?:0x|.*/trace/|00-)?([0-9a-f]{1,32})(?:-[0-9a-f]{16}-[0-9a-f]{2}|[/?#].*)?")


class ReadLimits(NamedTuple):
    max_spans_per_trace: int = MAX_SPANS_PER_TRACE
    max_document_bytes: int = MAX_DOCUMENT_BYTES
    max_search_results: int = MAX_SEARCH_RESULTS


class Listener:
    """Receives what a source reports while it reads. The command line overrides both methods."""

    def warn(self, message: str) -> None:
        """Report that the result may be incomplete."""
        import logging  # the commands print warnings instead, and start faster without it

        logging.getLogger("lanetrace_otel").warning("%s", message)

    def update_progress(self, fraction: float) -> None:
        """Report the completed part of a search, from 0 to 1."""


class FoundTrace(NamedTuple):
    spans: list[Span]
    remaining_before: int | None = None  # every matching run in the traces that follow started before this time


class _Match(NamedTuple):
    run: Run
    trace_runs: list[Run]
    remaining_before: int | None


class Source(ABC):
    """A backend or a list of files. `open_source()` creates one."""

    _needs_time_range: ClassVar[bool]

    def __init__(self, name: str, listener: Listener, limits: ReadLimits) -> None:
        self.name = name  # for messages; it has no credentials
        self._listener = listener
        self._limits = limits

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def get_trace(self, trace_id: str) -> Trace:
        """Return every run of a trace. `trace_id` may also be a `traceparent`. Raises `NotFoundError`."""
        trace_id = parse_trace_id(trace_id)
        spans = self._fetch_trace(trace_id)
        if not spans:
            raise NotFoundError(f"no trace {trace_id} in {self.name}")
        if len(spans) > self._limits.max_spans_per_trace:
            raise InvalidTraceError(self._describe_oversized_trace(trace_id))
        return Trace(assemble_runs(spans))

    def get_thread(self, thread_id: object, *, since: TimeValue | None = None) -> Trace:
        """Return the runs of a thread. For a backend, `since` defaults to seven days. Raises `NotFoundError`."""
        query = self.apply_default_period(
            RunQuery.parse(since, None, {names.CONVERSATION_ID: thread_id}), DEFAULT_SHOW_PERIOD
        )
        runs = {run: None for match in self._iter_matches(query) for run in _include_nested_runs(match)}
        if not runs:
            raise NotFoundError(f"no run{query.describe()} in {self.name}")
        return Trace(runs, thread_id=query.conditions[0].value)

    def get_newest_run(self, *, since: TimeValue | None = None) -> Trace:
        """Return the run that started last. For a backend, `since` defaults to seven days. Raises `NotFoundError`."""
        query = self.apply_default_period(RunQuery.parse(since, None, None), DEFAULT_SHOW_PERIOD)
        newest: _Match | None = None
        with closing(self._iter_matches(query)) as matches:
            for match in matches:
                is_nested = any(match.run.root in other.nested_roots for other in match.trace_runs)
                if not is_nested and (newest is None or match.run.root.start > newest.run.root.start):
                    newest = match
                if newest and _is_final(match, newest.run.root.start):
                    break
        if newest is None:
            raise NotFoundError(f"no run{query.describe()} in {self.name}")
        # The root spans of another tracer's trace are parts of one request, and the newest is rarely the agent's.
        return Trace(_include_nested_runs(newest) if newest.run.root.event else newest.trace_runs)

    def find_runs(
        self,
        *,
        since: TimeValue | None = None,
        until: TimeValue | None = None,
        where: Where | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """Return the newest `limit` matching runs, newest first. For a backend, `since` defaults to one hour."""
        if limit is not None and (type(limit) is not int or limit < 1):
            raise ValueError(f"limit must be a positive int or None, got {limit!r}")
        query = self.apply_default_period(RunQuery.parse(since, until, where), DEFAULT_LIST_PERIOD)
        return self.list_summaries(query, limit)

    def apply_default_period(self, query: RunQuery, default_period: timedelta) -> RunQuery:
        """A backend searches `default_period` before `until` if `query` has no `since`."""
        if query.since is None and self._needs_time_range:
            return replace(query, since=(query.until or datetime.now(UTC)) - default_period)
        return query

    def list_summaries(self, query: RunQuery, limit: int | None) -> list[RunSummary]:
        heap: list[tuple[int, int, RunSummary]] = []
        sequence = itertools.count()
        with closing(self._iter_matches(query)) as matches:
            for match in matches:
                push = heapq.heappushpop if len(heap) == limit else heapq.heappush
                push(heap, (match.run.root.start, next(sequence), match.run.summary))
                if len(heap) == limit and _is_final(match, heap[0][0]):
                    break
        return [summary for _, _, summary in sorted(heap, reverse=True)]

    def iter_runs(self, query: RunQuery) -> Iterator[Run]:
        """Yield each matching run once, in any order, without keeping earlier runs in memory."""
        return (match.run for match in self._iter_matches(query))

    @abstractmethod
    def close(self) -> None:
        """Release connections and temporary files."""

    @abstractmethod
    def _fetch_trace(self, trace_id: str) -> list[Span]:
        """Return the spans of a trace, or an empty list."""

    @abstractmethod
    def _search_traces(self, query: RunQuery) -> Generator[FoundTrace]:
        """Yield once each trace that may have a matching run."""

    def _iter_matches(self, query: RunQuery) -> Generator[_Match]:
        with closing(self._search_traces(query)) as traces:
            for spans, remaining_before in traces:
                if len(spans) > self._limits.max_spans_per_trace:
                    self._listener.warn(f"Skipped a trace: {self._describe_oversized_trace(spans[0].trace_id)}.")
                    continue
                trace_runs = assemble_runs(spans)
                runs = [run for run in trace_runs if query.matches(run)]
                for run in runs:
                    yield _Match(run, trace_runs, remaining_before if run is runs[-1] else None)

    def _describe_oversized_trace(self, trace_id: str) -> str:
        return f"trace {trace_id} in {self.name} exceeds the limit of {self._limits.max_spans_per_trace:,} spans"


def has_genai_calls(spans: list[Span]) -> bool:
    """Whether a trace is an agent's, and not only a request, a query or a score."""
    return any(span.kind not in (SpanKind.OTHER, SpanKind.SCORE) for span in spans)


def parse_trace_id(text: str) -> str:
    """Accept any case, missing leading zeros, a `traceparent`, and the URL of a trace in Jaeger's UI."""
    match = _TRACE_ID.fullmatch(clean_setting(text).lower()) if isinstance(text, str) else None
    if match is None:
        raise ValueError(f"trace_id must be up to {TRACE_ID_DIGITS} hexadecimal digits, got {text!r:.80}")
    return match[1].zfill(TRACE_ID_DIGITS)


def _is_final(match: _Match, start: int) -> bool:
    """Whether no run after `match` can have started after `start`."""
    return match.remaining_before is not None and match.remaining_before <= start


def _include_nested_runs(match: _Match) -> list[Run]:
    subtree = set(match.run.root.iter_subtree())
    return [run for run in match.trace_runs if run.root in subtree]
