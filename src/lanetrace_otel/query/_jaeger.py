"""Reads from Jaeger's API v3, which every release from 2.12 on has."""

import json
import re
import time
from collections import defaultdict
from http import HTTPStatus
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.run import convert_to_datetime
from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._backend import Backend, SearchHit, SearchResult, TimeWindow
from lanetrace_otel.query._dialects import ARRAY_ATTRIBUTES, TRACE_ID_DIGITS, decode_id
from lanetrace_otel.query._errors import SourceError
from lanetrace_otel.query._http import JsonClient, ResponseError
from lanetrace_otel.query._run_query import Condition, RunQuery
from lanetrace_otel.query._source import Listener, ReadLimits

SERVICES_PATH = "/api/v3/services"
_SUMMARY_LIMIT = 500
_WHOLE_TRACE_LIMIT = 100
_GENAI_SPAN_NAME = re.compile(r"(?i)agent|workflow|chat|completion|generate|llm|tool|retrieval|progress |step ")


class Jaeger(Backend):
    _time_resolution = 10**6

    def __init__(self, client: JsonClient, listener: Listener, limits: ReadLimits) -> None:
        super().__init__(client, listener, limits)
        self._services: list[str] = []
        self._has_summaries = False

    def _fetch_trace(self, trace_id: str) -> list[Span]:
        return self._get_spans(f"/api/v3/traces/{trace_id}")

    def _prepare_search(self, query: RunQuery) -> bool:
        """Jaeger needs a service in each search, and cannot search for the presence of an attribute."""
        services = [str(service) for service in self._client.get_json(SERVICES_PATH).get("services") or ()]
        for condition in query.conditions:
            if condition.key == "service.name":
                services = [service for service in services if service == condition.value]
        self._services = list(filter(self._may_have_agents, services))
        self._has_summaries = bool(self._services) and self._detect_summaries(self._services[0])
        return self._has_summaries and _choose_server_condition(query) is not None

    def _search_window(self, window: TimeWindow, query: RunQuery, limit: int | None) -> SearchResult:
        limit = limit or min(
            _SUMMARY_LIMIT if self._has_summaries else _WHOLE_TRACE_LIMIT, self._limits.max_search_results
        )
        hits = []
        for service in self._services:
            parameters = _build_search_parameters(service, window, limit)
            if self._has_summaries:
                if condition := _choose_server_condition(query):
                    parameters["query.attributes"] = json.dumps({condition.key: condition.value})
                service_hits = self._search_summaries(parameters)
            else:
                service_hits = self._search_whole_traces(parameters)
            if len(service_hits) >= limit:
                return SearchResult(service_hits, is_complete=False)
            hits += service_hits
        return SearchResult(hits, is_complete=True)

    def _may_have_agents(self, service: str) -> bool:
        """Avoids downloading every trace of services that have no agent, such as Jaeger's own."""
        try:
            operations = self._client.get_json("/api/v3/operations", {"service": service}).get("operations")
        except ResponseError:
            return True
        return not operations or any(_GENAI_SPAN_NAME.search(str(operation)) for operation in operations)

    def _detect_summaries(self, service: str) -> bool:
        now = time.time_ns()
        try:
            self._search_summaries(_build_search_parameters(service, TimeWindow(now - 10**9, now), limit=1))
        except ResponseError as error:
            if error.is_missing_route or error.status == HTTPStatus.NOT_IMPLEMENTED:
                return False
            raise
        return True

    def _search_summaries(self, parameters: dict[str, Any]) -> list[SearchHit]:
        document = self._client.get_json("/api/v3/trace-summaries", parameters)
        try:
            return [
                SearchHit(
                    trace_id=decode_id(summary["traceId"], TRACE_ID_DIGITS),
                    start=int(summary.get("minStartTimeUnixNano", 0)),
                    end=int(summary.get("maxEndTimeUnixNano", time.time_ns())),
                )
                for summary in document.get("summaries") or ()
            ]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise SourceError(f"{self.name} answered with status 200, but a summary is invalid ({error})") from None

    def _search_whole_traces(self, parameters: dict[str, Any]) -> list[SearchHit]:
        traces = defaultdict(list)
        for span in self._get_spans("/api/v3/traces", parameters):
            traces[span.trace_id].append(span)
        return [
            SearchHit(trace_id, min(span.start for span in spans), max(span.end for span in spans), spans)
            for trace_id, spans in traces.items()
        ]

    def _get_spans(self, path: str, parameters: dict[str, Any] | None = None) -> list[Span]:
        try:
            return self._decode_response(self._client.get_json(path, parameters))
        except ResponseError as error:
            if error.status == HTTPStatus.NOT_FOUND and error.is_json:  # also the answer to a search without results
                return []
            raise


def _build_search_parameters(service: str, window: TimeWindow, limit: int) -> dict[str, Any]:
    """Jaeger 2.12 reads only the snake-case names, and later releases prefer the camel-case names."""
    start_time, end_time = (f"{convert_to_datetime(time):%Y-%m-%dT%H:%M:%S.%fZ}" for time in window)
    return {
        **dict.fromkeys(("query.serviceName", "query.service_name"), service),
        **dict.fromkeys(("query.startTimeMin", "query.start_time_min"), start_time),
        **dict.fromkeys(("query.startTimeMax", "query.start_time_max"), end_time),
        **dict.fromkeys(("query.searchDepth", "query.num_traces"), limit),
    }


def _choose_server_condition(query: RunQuery) -> Condition | None:
    """Return one condition that Jaeger evaluates as the client does. It may require several to be on one span."""
    for condition in query.conditions:
        typed_value = condition.typed_value
        is_canonical = typed_value is None or (
            isinstance(typed_value, int) and condition.value == json.dumps(typed_value)
        )
        if is_canonical and condition.key not in (*ARRAY_ATTRIBUTES, names.RUN_NAME, "service.name"):
            return condition
    return None
