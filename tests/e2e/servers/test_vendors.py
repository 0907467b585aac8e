"""The real tracer providers of Logfire, Langfuse, Sentry and Datadog, each exporting to a server on loopback."""

import contextlib
import gzip
import os
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import ormsgpack
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.agents import ROOT, get_single
from support.servers import SERVERS_DIRECTORY

PYTHON = ROOT / ".venv/vendors/bin/python"  # `make test-servers` installs it.
DATADOG_VARIABLES = {
    "DD_CRASHTRACKING_ENABLED": "false",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "DD_TRACE_API_VERSION": "v0.4",
    "DD_TRACE_STARTUP_LOGS": "false",
    "DD_TRACE_STATS_COMPUTATION_ENABLED": "false",
}
AGENT_TREE = (
    "invoke_agent forecaster",
    [("chat scripted", []), ("chat scripted", []), ("execute_tool weather", [("query forecast", [])])],
)


class ExportedSpan(NamedTuple):
    name: str
    span_id: int
    parent_span_id: int
    attributes: dict


class RecordingHandler(BaseHTTPRequestHandler):
    """Decodes OTLP and the Datadog agent's protocol into `server.spans`, and accepts any other request."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path == "/v0.4/traces":
            self.server.spans += decode_datadog_spans(body)
        elif self.path.rstrip("/").endswith("/v1/traces"):
            self.server.spans += decode_otlp_spans(body)
        response_body = b"{}" if self.path == "/v0.4/traces" else b""
        self.send_response(200)
        self.send_header("Content-Length", str(len(response_body)))
        self.end_headers()
        self.wfile.write(response_body)

    do_GET = do_POST
    do_PUT = do_POST

    def log_message(self, *args):
        pass


def decode_datadog_spans(body):
    return [
        ExportedSpan(
            span["resource"], span["span_id"], span.get("parent_id", 0), span["meta"] | span.get("metrics", {})
        )
        for trace in ormsgpack.unpackb(body)
        for span in trace
    ]


def decode_otlp_spans(body):
    return [
        ExportedSpan(
            span.name,
            int.from_bytes(span.span_id),
            int.from_bytes(span.parent_span_id),
            {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes},
        )
        for resource_spans in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope_spans in resource_spans.scope_spans
        for span in scope_spans.spans
    ]


@contextlib.contextmanager
def start_recording_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.spans = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_application(vendor, vendor_url, receiver_url, working_directory, variables):
    with socket.socket(type=socket.SOCK_DGRAM) as statsd_socket:
        statsd_socket.bind(("127.0.0.1", 0))
        env = {  # Nothing is inherited, so that no credential or endpoint of the developer reaches an SDK.
            "PATH": os.environ["PATH"],
            "HOME": str(working_directory),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]),
            "OTEL_EXPORTER_OTLP_ENDPOINT": vendor_url,
            "DD_TRACE_AGENT_URL": vendor_url,
            "DD_DOGSTATSD_URL": f"udp://127.0.0.1:{statsd_socket.getsockname()[1]}",
            **DATADOG_VARIABLES,
            **variables,
        }
        command = [PYTHON, SERVERS_DIRECTORY / "vendors/application.py", vendor, vendor_url, receiver_url]
        process = subprocess.run(command, cwd=working_directory, env=env, capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stdout) == (0, ""), process.stderr


def select_call_spans(spans):
    """Without the slow steps that a busy machine can add, and without Logfire's placeholders for open spans."""
    return [
        span
        for span in spans
        if "lanetrace.step.slow" not in span.attributes and span.attributes.get("logfire.span_type") != "pending_span"
    ]


def build_tree(spans, root):
    return root.name, sorted(build_tree(spans, span) for span in spans if span.parent_span_id == root.span_id)


@pytest.mark.parametrize(
    ("vendor", "variables"),
    [
        pytest.param("logfire", {}, id="logfire"),
        pytest.param("langfuse", {}, id="langfuse"),
        pytest.param("sentry", {}, id="sentry"),
        pytest.param("datadog", {}, id="datadog"),
        # With DD_TRACE_OTEL_ENABLED, ddtrace-run also replaces OpenTelemetry's context storage.
        pytest.param("datadog", {"OTEL_PYTHON_CONTEXT": "ddcontextvars_context"}, id="datadog-context"),
    ],
)
def test_runs_are_traced_through_vendor_provider_and_through_url(vendor, variables, tmp_path):
    with start_recording_server() as vendor_server, start_recording_server() as receiver:
        run_application(vendor, vendor_server.url, receiver.url, tmp_path, variables)
    vendor_spans = select_call_spans(vendor_server.spans)
    receiver_spans = select_call_spans(receiver.spans)

    all_spans = vendor_spans + receiver_spans
    for name in ("request provider sync", "request provider async", "request url sync", "request url async"):
        request_span = get_single([span for span in vendor_spans if span.name == name])
        assert build_tree(all_spans, request_span) == (name, [AGENT_TREE])

    for spans in (vendor_spans, receiver_spans):
        tool_spans = [span for span in spans if span.name == "execute_tool weather"]
        assert [span.attributes["gen_ai.tool.call.result"] for span in tool_spans] == ["Sunny in Oslo"] * 2
        run_spans = [span for span in spans if span.name == "invoke_agent forecaster"]
        assert [span.attributes["lanetrace.run.end_reason"] for span in run_spans] == ["answered"] * 2
        model_spans = [span for span in spans if span.name == "chat scripted"]
        assert [span.attributes["gen_ai.operation.name"] for span in model_spans] == ["chat"] * 4
        total_tokens = sum(span.attributes["lanetrace.total.input_tokens"] for span in run_spans)
        assert total_tokens == sum(span.attributes["gen_ai.usage.input_tokens"] for span in model_spans) > 0
