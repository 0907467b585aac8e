"""OTLP receivers on loopback that tests can stop, restart and configure to fail."""

import base64
import collections
import contextlib
import gzip
import json
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.protobuf import json_format
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_pb
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_rpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_pb
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as trace_rpc

from lanetrace_otel._export.endpoints import DefaultPorts
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._views.model.linking import link_spans
from lanetrace_otel._views.model.protobuf import decode_request

_GRPC_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "ABORTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def wait_until(condition, timeout_seconds=30, interval_seconds=0.02):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(interval_seconds)
    return result


def reset_runtime():
    """Stop the built-in exporter without delivering the remaining spans."""
    get_runtime().close()


def reserve_port():
    """Return a bound socket that refuses connections. A server can start and stop on its port."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


@contextlib.contextmanager
def block_default_endpoint():
    """Replace ports 4317 and 4318 in the current runtime with one that refuses connections, and yield its URL."""
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        get_runtime().add_service(DefaultPorts(http=port, grpc=port))
        yield f"http://127.0.0.1:{port}"


def parse_otlp_json(text, message_class=trace_pb.ExportTraceServiceRequest):
    """Parse with protobuf's strict parser, which expects base64 where OTLP JSON has hexadecimal ids."""

    def convert_ids(fields):
        for name in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[name] = base64.urlsafe_b64encode(bytes.fromhex(fields[name])).decode()
        return fields

    return json_format.ParseDict(json.loads(text, object_hook=convert_ids), message_class(), max_recursion_depth=200)


def read_output_file(path):
    """Return the spans of an OTLP JSON Lines file, without slow steps. An invalid line raises."""
    spans = [span for line in path.read_bytes().splitlines() for span in decode_request(parse_otlp_json(line))]
    return _omit_slow_steps(spans)


def _omit_slow_steps(spans):
    """A busy machine can add a slow step to any run."""
    return [span for span in spans if "lanetrace.step.slow" not in span.attributes]


class Receiver:
    def __init__(self, tls=None):
        self.tls = tls
        self.requests = []  # accepted trace requests
        self.metrics = []  # accepted metrics requests
        self.headers = []
        self.paths = []
        self.requests_by_authorization = collections.defaultdict(list)
        self.attempt_times = []
        self.response_delay_seconds = 0
        self.response_headers = {}
        self.error_status = None  # the HTTP status of an error response
        self.error_body = b""  # the body of an error response
        self.retry_after_seconds = None
        self.partial_success_message = ""  # the message of a partial success
        self.rejected_span_count = 0
        self._is_responsive = threading.Event()
        self._is_responsive.set()
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self.port}"
        self.options = {"url": self.url, "protocol": self.protocol}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception_info):
        self.resume()
        self.stop()
        self._reservation.close()

    @property
    def attempts(self):
        return len(self.attempt_times)

    @property
    def all_spans(self):
        return [span for request in list(self.requests) for span in decode_request(request)]

    @property
    def spans(self):
        return _omit_slow_steps(self.all_spans)

    @property
    def roots(self):
        return link_spans(self.spans)

    def hang(self):
        """Block each new request until `resume`, and then fail it."""
        self._is_responsive.clear()

    def resume(self):
        self._is_responsive.set()

    def wait_if_hung(self):
        """Return whether the receiver was hung."""
        return not self._is_responsive.is_set() and self._is_responsive.wait()

    def accept_request(self, request, headers):
        headers = {name.lower(): value for name, value in headers}
        self.headers.append(headers)
        if isinstance(request, metrics_pb.ExportMetricsServiceRequest):
            self.metrics.append(request)
            self.requests_by_authorization[headers.get("authorization")].append(request)
            return metrics_pb.ExportMetricsServiceResponse()
        self.requests.append(request)
        self.requests_by_authorization[headers.get("authorization")].append(request)
        time.sleep(self.response_delay_seconds)
        partial_success = {"rejected_spans": self.rejected_span_count, "error_message": self.partial_success_message}
        return trace_pb.ExportTraceServiceResponse(partial_success=partial_success)


class HttpReceiver(Receiver):
    protocol = "http/protobuf"
    max_request_bytes = 4 * 2**20
    _server = None

    def start(self):
        self.connections = set()
        self._server = _HttpServer(("127.0.0.1", self.port), _RequestHandler)
        self._server.receiver = self
        if self.tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.tls["ca"])
            context.load_cert_chain(self.tls["server"], self.tls["server_key"])
            context.verify_mode = ssl.CERT_REQUIRED
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
            for connection in list(self.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _HttpServer(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Ignore the error: tests disconnect clients on purpose."""


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        receiver = self.server.receiver
        receiver.connections.add(self.connection)
        receiver.attempt_times.append(time.monotonic())
        receiver.paths.append(self.path)
        body = self.rfile.read(int(self.headers["content-length"]))
        if receiver.wait_if_hung():
            self.close_connection = True
            return
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        status = receiver.error_status or (413 if len(body) > receiver.max_request_bytes else 200)
        response_body = self._accept_body(body) if status == 200 else receiver.error_body
        self.send_response(status)
        if receiver.retry_after_seconds:
            self.send_header("Retry-After", str(receiver.retry_after_seconds))
        for name, value in receiver.response_headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(response_body)))
        self.end_headers()
        self.wfile.write(response_body)

    def _accept_body(self, body):
        is_metrics = "/v1/metrics" in self.path
        message_class = metrics_pb.ExportMetricsServiceRequest if is_metrics else trace_pb.ExportTraceServiceRequest
        is_json = self.headers["content-type"] == "application/json"
        request = parse_otlp_json(body, message_class) if is_json else message_class.FromString(body)
        response = self.server.receiver.accept_request(request, self.headers.items())
        return json_format.MessageToJson(response).encode() if is_json else response.SerializeToString()

    def log_message(self, *args):
        pass


class GrpcReceiver(Receiver):
    protocol = "grpc"
    unix_socket = None

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(4))
        trace_rpc.add_TraceServiceServicer_to_server(self, self._server)
        metrics_rpc.add_MetricsServiceServicer_to_server(self, self._server)
        if self.tls:
            pem = {name: path.read_bytes() for name, path in self.tls.items()}
            credentials = grpc.ssl_server_credentials([(pem["server_key"], pem["server"])], pem["ca"], True)
            self._server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        else:
            self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        if self.unix_socket:
            self._server.add_insecure_port(f"unix:{self.unix_socket}")
        self._server.start()

    def stop(self):
        self._server.stop(1).wait()

    def Export(self, request, context):
        self.attempt_times.append(time.monotonic())
        if self.wait_if_hung():
            context.abort(grpc.StatusCode.UNAVAILABLE, "was hung")
        if self.error_status:
            if self.retry_after_seconds:
                status = Status()
                status.details.add().Pack(RetryInfo(retry_delay={"seconds": self.retry_after_seconds}))
                context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            authorization = dict(context.invocation_metadata()).get("authorization")
            details = self.error_body.decode() or f"refused {authorization}"
            context.abort(grpc.StatusCode[_GRPC_CODES[self.error_status]], details)
        return self.accept_request(request, context.invocation_metadata())
