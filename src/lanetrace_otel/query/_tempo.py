"""Reads from Grafana Tempo's HTTP API."""

import json
import math
import re
import time
from http import HTTPStatus
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._backend import Backend, SearchHit, SearchResult, TimeWindow
from lanetrace_otel.query._dialects import TRACE_ID_DIGITS, decode_id
from lanetrace_otel.query._errors import SourceError
from lanetrace_otel.query._http import ResponseError
from lanetrace_otel.query._run_query import Condition, RunQuery

SEARCH_PATH = "/api/search"
ANY_RUN_SELECTOR = f"{{ span.{names.EVENT} != nil || span.{names.OPERATION} != nil }}"
_SEARCH_LIMIT = 500
_MAX_RANGE_SECONDS = 168 * 3600  # the default; a tenant can have a lower one
_SEARCH_DELAY_SECONDS = 30  # Tempo moves the end of a search back by this much
_SPAN_KEY_PREFIXES = ("gen_ai.", "lanetrace.", names.USER_ID)
_PLAIN_KEY = re.compile(r"[A-Za-z_]\w*(\.\w+)*", re.ASCII)
_SECOND = 10**9


class Tempo(Backend):
    _time_resolution = _SECOND

    def _fetch_trace(self, trace_id: str) -> list[Span]:
        """An unknown id gives an empty trace. By default, a server may merge similar spans."""
        document = self._client.get_json(f"/api/v2/traces/{trace_id}", {"span_pruning": "false"})
        return self._decode_response({"trace": {}, **document})

    def _prepare_search(self, query: RunQuery) -> bool:
        if query.until is None or query.until.timestamp() > time.time() - _SEARCH_DELAY_SECONDS:
            self._listener.warn(f"Tempo's search does not cover the last {_SEARCH_DELAY_SECONDS} seconds.")
        return bool(_list_server_conditions(query))

    def _search_window(self, window: TimeWindow, query: RunQuery, limit: int | None) -> SearchResult:
        limit = limit or min(_SEARCH_LIMIT, self._limits.max_search_results)
        # Tempo replaces a start that is after its moved end with a time 15 minutes ago.
        start = min(window.start // _SECOND, int(time.time()) - 2 * _SEARCH_DELAY_SECONDS)
        end = math.ceil(window.end / _SECOND)
        if end - start > _MAX_RANGE_SECONDS:
            return SearchResult([], is_complete=False)
        parameters = {"q": build_traceql(query), "start": max(1, start), "end": end, "limit": limit, "spss": 1}
        try:
            document = self._client.get_json(SEARCH_PATH, parameters)
        except ResponseError as error:
            is_range_error = error.status == HTTPStatus.BAD_REQUEST and re.search(r"range\b.*\bexceeds", str(error))
            if is_range_error and end - start > 3600:
                return SearchResult([], is_complete=False)
            raise
        try:
            hits = [_decode_hit(trace) for trace in document.get("traces") or ()]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise SourceError(f"{self.name} answered with status 200, but a result is invalid ({error})") from None
        return SearchResult(hits, is_complete=len(hits) < limit)


def build_traceql(query: RunQuery) -> str:
    """Each condition has its own selector, because different spans may meet them."""
    selectors = [_build_selector(condition) for condition in _list_server_conditions(query)]
    return f"{' && '.join(selectors) or ANY_RUN_SELECTOR} with (most_recent=true)"


def _list_server_conditions(query: RunQuery) -> list[Condition]:
    """The client also derives the name of a run that has no `lanetrace.run.name`."""
    return [condition for condition in query.conditions if condition.key != names.RUN_NAME]


def _build_selector(condition: Condition) -> str:
    """TraceQL compares by type, so a value that spells a number or a boolean is searched in both forms."""
    key = condition.key
    scope = "span" if key.startswith(_SPAN_KEY_PREFIXES) else ""
    attribute = f"{scope}.{key if _PLAIN_KEY.fullmatch(key) else _quote(key)}"
    literals = [_quote(condition.value)]
    typed_value = condition.typed_value
    if typed_value is not None and abs(typed_value) < 2**63 and key != names.CONVERSATION_ID:
        literals.append(f"{typed_value:.15f}" if isinstance(typed_value, float) else json.dumps(typed_value))
    return f"{{ {' || '.join(f'{attribute} = {literal}' for literal in literals)} }}"


def _quote(text: str) -> str:
    """JSON's escapes are valid in a Go string, except for the surrogate pairs that `ensure_ascii` would write."""
    return json.dumps(text, ensure_ascii=False)


def _decode_hit(trace: dict[str, Any]) -> SearchHit:
    start = int(trace.get("startTimeUnixNano", 0))
    duration = (int(trace.get("durationMs", 0)) + 1) * 10**6  # rounded up
    return SearchHit(decode_id(trace["traceID"], TRACE_ID_DIGITS), start, start + duration)
