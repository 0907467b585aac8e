"""Loopback servers that imitate the query APIs of Jaeger and Tempo, with the behavior that their sources describe."""

import json
import re
import threading
import time
from collections import defaultdict
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from support.trace_data import SECOND, encode_otlp

_TRACEQL_STRING = r'"(?:[^"\\]|\\.)*"'
_TRACEQL_COMPARISON = rf"(?:span)?\.([\w.]+|{_TRACEQL_STRING}) (=|!=) ({_TRACEQL_STRING}|[\w.-]+)"
_TRACEQL_SELECTOR = rf"\{{ {_TRACEQL_COMPARISON}(?: \|\| {_TRACEQL_COMPARISON})* \}}"


class Request(NamedTuple):
    path: str
    parameters: dict
    headers: dict


class Response(NamedTuple):
    status: int
    body: object
    headers: dict | None = None


class QueryServer:
    """Answers with `responses` while there are any, and then with `handle`."""

    def __init__(self, spans=(), base_path=""):
        self.traces = defaultdict(list)
        for span in spans:
            self.traces[span.trace_id].append(span)
        self.requests = []
        self.responses = []
        self._base_path = base_path

    def __enter__(self):
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                parts = urlsplit(self.path)
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(parts.path, dict(parse_qsl(parts.query)), headers)
                response = backend.respond(request)
                body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
                self.send_response(response.status)
                for name, value in {"Content-Length": len(body), **(response.headers or {})}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._base_path}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, request):
        self.requests.append(request)
        if self.responses:
            return self.responses.pop(0)
        is_under_base_path = request.path.startswith(self._base_path)
        return self.handle(
            request.path.removeprefix(self._base_path) if is_under_base_path else "/", request.parameters
        )

    def handle(self, path, parameters):
        return Response(404, "404 page not found")

    def get_requests(self, path_fragment):
        return [request for request in self.requests if path_fragment in request.path]

    def find_traces(self, start, end, is_match):
        """The traces in which a span that starts in the range matches, newest first."""
        traces = [
            spans for spans in self.traces.values() if any(start <= s.start <= end and is_match(s) for s in spans)
        ]
        return sorted(traces, key=lambda spans: -min(span.start for span in spans))


class FakeJaeger(QueryServer):
    """Release 2.12 has no summaries and ignores attributes. Release 2.24 has no search for whole traces."""

    def __init__(self, spans=(), version="2.24", **options):
        super().__init__(spans, **options)
        self._is_old = version == "2.12"

    def handle(self, path, parameters):
        spans = [span for trace in self.traces.values() for span in trace] if "traces/" not in path else []
        if path == "/api/v3/services":
            return Response(
                200, {"services": sorted({span.resource["service.name"] for span in spans})} if spans else {}
            )
        if path == "/api/v3/operations":
            span_names = {span.name for span in spans if span.resource["service.name"] == parameters["service"]}
            return Response(200, {"operations": [{"name": name} for name in span_names]})
        if path.startswith("/api/v3/traces/"):
            return self._encode_traces([self.traces.get(path.rpartition("/")[2], [])])
        if path == "/api/v3/traces":
            if not self._is_old:
                return Response(501, {"error": {"httpCode": 501, "message": "not implemented"}})
            return self._encode_traces(
                self._search(parameters, "service_name start_time_min start_time_max num_traces")
            )
        if path == "/api/v3/trace-summaries" and not self._is_old:
            traces = self._search(parameters, "serviceName startTimeMin startTimeMax searchDepth")
            return Response(200, {"summaries": [self._summarize(spans) for spans in traces]} if traces else {})
        return Response(200, "<!doctype html><title>Jaeger UI</title>")

    def _search(self, parameters, parameter_names):
        service, start, end, depth = (parameters[f"query.{name}"] for name in parameter_names.split())
        attributes = {} if self._is_old else json.loads(parameters.get("query.attributes", "{}"))
        assert int(depth) <= 10_000

        def is_match(span):
            texts = {
                key: value if isinstance(value, str) else json.dumps(value) for key, value in span.attributes.items()
            }
            return span.resource["service.name"] == service and attributes.items() <= texts.items()

        start, end = (round(datetime.fromisoformat(text).timestamp() * 10**6) * 1000 for text in (start, end))
        return self.find_traces(start, end, is_match)[: int(depth)]

    def _encode_traces(self, traces):
        if spans := [span for trace in traces for span in trace]:
            return Response(200, {"result": encode_otlp(spans, "badger")})
        return Response(404, {"error": {"httpCode": 404, "message": "No traces found"}})

    def _summarize(self, spans):
        return {
            "traceId": spans[0].trace_id,
            "minStartTimeUnixNano": str(min(span.start for span in spans)),
            "maxEndTimeUnixNano": str(max(span.end for span in spans)),
        }


class FakeTempo(QueryServer):
    def __init__(self, spans=(), max_range_hours=168, partial_trace_ids=(), **options):
        super().__init__(spans, **options)
        self._max_range_hours = max_range_hours
        self._partial_trace_ids = partial_trace_ids

    def handle(self, path, parameters):
        if path.startswith("/api/v2/traces/"):
            assert parameters == {"span_pruning": "false"}
            trace_id = path.rpartition("/")[2]
            spans = self.traces.get(trace_id)
            partial = {"status": "PARTIAL", "message": "trace exceeds max size"}
            body = {"trace": encode_otlp(spans, "tempo") if spans else {}, "metrics": {}}
            return Response(200, body | (partial if trace_id in self._partial_trace_ids else {}))
        return self._search(parameters) if path == "/api/search" else super().handle(path, parameters)

    def _search(self, parameters):
        query = parameters["q"].removesuffix(" with (most_recent=true)")
        if not re.fullmatch(rf"{_TRACEQL_SELECTOR}(?: && {_TRACEQL_SELECTOR})*", query) or re.search(
            r"(?<!\\)\\ud", query
        ):
            return Response(400, "invalid TraceQL query")
        now = int(time.time())
        start = int(parameters.get("start", now - 900))
        end = min(int(parameters.get("end", now)), now - 30)
        start = now - 900 if start > end else start
        if end - start > self._max_range_hours * 3600:
            return Response(400, f"range specified by start and end exceeds {self._max_range_hours}h0m0s")
        selectors = [re.findall(_TRACEQL_COMPARISON, match[0]) for match in re.finditer(_TRACEQL_SELECTOR, query)]
        traces = [
            spans
            for spans in self.find_traces(start * SECOND, end * SECOND, lambda span: True)
            if all(any(_compare(span, *each) for span in spans for each in selector) for selector in selectors)
        ]
        results = [self._summarize(spans) for spans in traces[: int(parameters.get("limit", 20))]]
        return Response(200, {"metrics": {}} | ({"traces": results} if results else {}))

    def _summarize(self, spans):
        start = min(span.start for span in spans)
        duration_ms = (max(span.end for span in spans) - start) // 10**6
        return {"traceID": spans[0].trace_id.lstrip("0"), "startTimeUnixNano": str(start), "durationMs": duration_ms}


def _compare(span, key, operator, literal):
    value = (span.resource | span.attributes).get(json.loads(key) if key.startswith('"') else key)
    if operator == "!=":
        return value is not None
    return json.loads(literal) in (value if isinstance(value, list) else [value])
