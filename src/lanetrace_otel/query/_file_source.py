"""Reads traces from files in two passes, so that memory does not grow with their size.

The spans of a trace can be on any lines. The first pass finds each trace's last line without parsing JSON. The second
pass parses, and releases each trace at that line.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._dialects import TRACE_ID_DIGITS, decode_id
from lanetrace_otel.query._errors import InvalidTraceError
from lanetrace_otel.query._run_query import RunQuery
from lanetrace_otel.query._source import FoundTrace, Listener, ReadLimits, Source, has_genai_calls
from lanetrace_otel.query._trace_file import IncompleteRecordError, Record, TraceFile

_TRACE_ID_FIELD = re.compile(r'"traceI[dD]"\s*:\s*"([^"]{1,64})"')


class _Index(NamedTuple):
    record_lengths: list[list[int]]  # for each file; a writer may append between the passes
    last_positions: dict[str, int]  # by trace id; a position counts records across all files


class FileSource(Source):
    _needs_time_range = False

    def __init__(self, paths: Sequence[str], listener: Listener, limits: ReadLimits) -> None:
        self._files = [TraceFile(path, limits.max_document_bytes) for path in dict.fromkeys(paths)]
        super().__init__(", ".join(file.name for file in self._files), listener, limits)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _fetch_trace(self, trace_id: str) -> list[Span]:
        spans: dict[str, Span] = {}
        for file in self._files:
            for record in file.iter_records():
                self._listener.update_progress(0)
                trace_ids = _scan_trace_ids(record.text)
                is_other_trace = trace_ids and trace_id not in trace_ids and record.text.endswith("}\n")
                if not is_other_trace:
                    decoded = self._decode_record(file, record)
                    spans |= {span.span_id: span for span in decoded if span.trace_id == trace_id}
                    if len(spans) > self._limits.max_spans_per_trace:
                        raise InvalidTraceError(self._describe_oversized_trace(trace_id))
        return list(spans.values())

    def _search_traces(self, query: RunQuery) -> Generator[FoundTrace]:
        """Traces without GenAI calls are skipped, unless the files have no others."""
        index = self._build_index()
        has_results = False
        for spans in self._iter_traces(index):
            if has_genai_calls(spans):
                has_results = True
                yield FoundTrace(spans)
        if index.last_positions and not has_results:
            yield from map(FoundTrace, self._iter_traces(index))

    def _build_index(self) -> _Index:
        index = _Index([], {})
        position = 0
        for file in self._files:
            index.record_lengths.append([])
            for record in file.iter_records():
                self._listener.update_progress(0)
                index.record_lengths[-1].append(len(record.text))
                index.last_positions.update(dict.fromkeys(_scan_trace_ids(record.text), position))
                position += 1
        return index

    def _iter_traces(self, index: _Index) -> Iterator[list[Span]]:
        ending_trace_ids = defaultdict(list)
        for trace_id, position in index.last_positions.items():
            ending_trace_ids[position].append(trace_id)
        record_count = sum(map(len, index.record_lengths))
        open_traces: dict[str, dict[str, Span]] = defaultdict(dict)
        for position, spans in enumerate(self._iter_decoded_records(index)):
            for span in spans:
                if len(trace := open_traces[span.trace_id]) <= self._limits.max_spans_per_trace:
                    trace[span.span_id] = span
            for trace_id in ending_trace_ids.pop(position, ()):
                if trace_id in open_traces:
                    yield list(open_traces.pop(trace_id).values())
            self._listener.update_progress((position + 1) / record_count)
        for trace in open_traces.values():  # the scan does not find an id that has JSON escapes
            yield list(trace.values())

    def _iter_decoded_records(self, index: _Index) -> Iterator[list[Span]]:
        for file, lengths in zip(self._files, index.record_lengths, strict=True):
            for length, record in zip(lengths, file.iter_records(), strict=False):
                yield self._decode_record(file, Record(record.line_number, record.text[:length]))

    def _decode_record(self, file: TraceFile, record: Record) -> list[Span]:
        try:
            return file.decode_record(record)
        except IncompleteRecordError:
            self._listener.warn(f"Skipped line {record.line_number} of {file.name}: the line is incomplete.")
            return []


def _scan_trace_ids(text: str) -> set[str]:
    """The result also has the trace ids of links, which only delay the release of those traces."""
    trace_ids = set()
    for encoded_id in set(_TRACE_ID_FIELD.findall(text)):
        with contextlib.suppress(InvalidTraceError):  # decoding the record reports it, with the line
            trace_ids.add(decode_id(encoded_id, TRACE_ID_DIGITS))
    return trace_ids
