"""OTLP receivers on loopback that keep the bodies of trace requests until they are taken."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc


class Sink(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self._bodies = []
        self.http_url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()
        methods = {"Export": grpc.unary_unary_rpc_method_handler(lambda body, context: self.record_body(body))}
        service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
        options = [("grpc.max_receive_message_length", -1)]
        self._grpc_server = grpc.server(ThreadPoolExecutor(1), [service], options=options)
        self.grpc_url = f"http://127.0.0.1:{self._grpc_server.add_insecure_port('127.0.0.1:0')}"
        self._grpc_server.start()

    def record_body(self, body):
        self._bodies.append(body)
        return b""

    def take_bodies(self):
        """Returns the requests since the last call, concatenated, which protobuf parses as one request."""
        bodies = self._bodies
        self._bodies = []
        return b"".join(bodies)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            self.server.record_body(body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass
