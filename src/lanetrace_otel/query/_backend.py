"""Searches a backend completely. Neither Jaeger nor Tempo can page, so a time range that is too full is split."""

import time
from abc import abstractmethod
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple

from lanetrace_otel._views.formatting import format_time
from lanetrace_otel._views.model.run import convert_to_datetime
from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._dialects import decode_document
from lanetrace_otel.query._errors import InvalidTraceError, SourceError
from lanetrace_otel.query._http import JsonClient
from lanetrace_otel.query._run_query import RunQuery
from lanetrace_otel.query._source import FoundTrace, Listener, ReadLimits, Source, has_genai_calls

_CONCURRENT_FETCHES = 4
_CLOCK_SKEW_NANOSECONDS = 60 * 10**9


class TimeWindow(NamedTuple):
    """Both ends are included, in nanoseconds since the epoch."""

    start: int
    end: int


class SearchHit(NamedTuple):
    trace_id: str
    start: int
    end: int
    spans: list[Span] | None = None  # None if the trace must be fetched


class SearchResult(NamedTuple):
    hits: list[SearchHit]
    is_complete: bool


class Backend(Source):
    _needs_time_range = True
    _time_resolution: ClassVar[int]  # in nanoseconds

    def __init__(self, client: JsonClient, listener: Listener, limits: ReadLimits) -> None:
        super().__init__(client.url, listener, limits)
        self._client = client

    def close(self) -> None:
        self._client.close()

    @abstractmethod
    def _prepare_search(self, query: RunQuery) -> bool:
        """Called before the windows of a search. Return whether the backend will apply a condition of `query`."""

    @abstractmethod
    def _search_window(self, window: TimeWindow, query: RunQuery, limit: int | None) -> SearchResult:
        """Find the traces with a matching span that started in `window`. A `limit` of `None` is the default."""

    def _decode_response(self, document: dict[str, Any]) -> list[Span]:
        try:
            return decode_document(document)
        except InvalidTraceError as error:
            raise SourceError(f"{self.name} answered with status 200, but {error}") from None

    def _search_traces(self, query: RunQuery) -> Generator[FoundTrace]:
        start = max(0, int(query.since.timestamp() * 1e9)) if query.since else 0
        now = time.time_ns() + _CLOCK_SKEW_NANOSECONDS
        until = int(query.until.timestamp() * 1e9) if query.until else now
        # The span that meets a condition, such as a score, can start long after its run.
        end = max(now, until) if self._prepare_search(query) else until
        seen_trace_ids: set[str] = set()
        with ThreadPoolExecutor(_CONCURRENT_FETCHES) as executor:
            for window, window_hits in self._iter_windows(TimeWindow(start, end), query):
                new_hits = {hit.trace_id: hit for hit in window_hits if hit.trace_id not in seen_trace_ids}
                seen_trace_ids.update(new_hits)
                hits = sorted((hit for hit in new_hits.values() if hit.start <= until), key=lambda hit: -hit.end)
                traces = executor.map(self._load_hit, hits, buffersize=_CONCURRENT_FETCHES)
                for hit_count, spans in enumerate(traces, start=1):
                    covered = end - window.end + (window.end - window.start) * hit_count / len(hits)
                    self._listener.update_progress(covered / (end - start))
                    if has_genai_calls(spans):
                        next_end = hits[hit_count].end if hit_count < len(hits) else 0
                        yield FoundTrace(spans, remaining_before=max(window.start, next_end))

    def _load_hit(self, hit: SearchHit) -> list[Span]:
        try:
            spans = hit.spans or self._fetch_trace(hit.trace_id)
        except InvalidTraceError as error:
            self._listener.warn(f"Skipped a trace: {error}.")
            return []
        if not spans:
            self._listener.warn(f"Skipped trace {hit.trace_id}: {self.name} listed it but did not return it.")
        return spans

    def _iter_windows(self, time_range: TimeWindow, query: RunQuery) -> Iterator[tuple[TimeWindow, list[SearchHit]]]:
        """Yield windows that cover `time_range`, newest first, each with all of its hits."""
        pending_windows = [time_range] if time_range.start < time_range.end else []
        limit = None
        is_saturated = False  # further splitting might never end
        while pending_windows:
            window = pending_windows.pop()
            hits, is_complete = self._search_window(window, query, limit)
            if is_complete:
                yield window, hits
            elif not (is_saturated and hits) and (split_time := self._choose_split_time(window, hits)):
                pending_windows += [TimeWindow(window.start, split_time), TimeWindow(split_time, window.end)]
            elif limit is None:
                limit = self._limits.max_search_results
                pending_windows.append(window)
            else:
                is_saturated = True
                period = " to ".join(format_time(convert_to_datetime(time)) for time in window)
                self._listener.warn(f"The result is incomplete: {self.name} has over {limit:,} traces from {period}.")
                yield window, hits

    def _choose_split_time(self, window: TimeWindow, hits: list[SearchHit]) -> int | None:
        """Backends return the newest traces, so a split at their lower quartile leaves a newer part that fits."""
        quartile = sorted(hit.start for hit in hits)[len(hits) // 4] if hits else 0
        for candidate in (quartile, (window.start + window.end) // 2):
            split_time = candidate - candidate % self._time_resolution
            if window.start < split_time < window.end:
                return split_time
        return None
