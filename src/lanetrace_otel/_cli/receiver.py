"""A small OTLP/HTTP trace receiver on loopback."""

import contextlib
import gzip
import io
import json
import sys
import threading
import time
import zlib
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, override

from google.protobuf.message import DecodeError
from google.rpc import code_pb2  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lanetrace_otel._views.formatting import format_line
from lanetrace_otel._views.model.protobuf import decode_request
from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._dialects import decode_document

MAX_REQUEST_BYTES = 64 * 2**20
_MAX_CHUNK_HEADER_BYTES = 1024
_MAX_DRAIN_SECONDS = 5
_SHUTDOWN_POLL_SECONDS = 0.05
_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_RPC_CODES = {
    HTTPStatus.NOT_FOUND: code_pb2.NOT_FOUND,
    HTTPStatus.CONTENT_TOO_LARGE: code_pb2.RESOURCE_EXHAUSTED,
    HTTPStatus.NOT_IMPLEMENTED: code_pb2.UNIMPLEMENTED,
}


class Receiver(ThreadingHTTPServer):
    """Serves inside a `with` block, and passes each request's spans and size to `on_spans`, one request at a time."""

    def __init__(self, port: int, on_spans: Callable[[list[Span], int], None]) -> None:
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except (OSError, OverflowError) as error:
            raise OSError(f"cannot listen on port {port} ({error}); choose another with --port") from error
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._on_spans = on_spans
        self._lock = threading.Lock()

    @override
    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        return self

    @override
    def __exit__(self, *exception_info: object) -> None:
        self.shutdown()
        self.server_close()

    def deliver_spans(self, spans: list[Span], request_bytes: int) -> None:
        with self._lock:
            self._on_spans(spans, request_bytes)

    @override
    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a sender may disconnect during a request
            super().handle_error(request, client_address)


class _RequestError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class _RequestHandler(BaseHTTPRequestHandler):
    server: Receiver
    timeout = 30

    def do_POST(self) -> None:
        try:
            body = self._read_body()
            spans = self._decode_body(body)
        except _RequestError as error:
            self.send_error(error.status, str(error))
        else:
            self.server.deliver_spans(spans, len(body))
            self._send_body(HTTPStatus.OK, b"{}" if self._is_json() else b"")

    @override
    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """OTLP requires a `Status` message in the request's encoding."""
        status = HTTPStatus(code)
        reason = format_line(message or status.phrase, 200)
        print(f"Refused a request: {reason}.", file=sys.stderr)
        fields: dict[str, Any] = {"code": _RPC_CODES.get(status, code_pb2.INVALID_ARGUMENT), "message": reason}
        self._send_body(
            status, json.dumps(fields).encode() if self._is_json() else Status(**fields).SerializeToString()
        )
        self._drain_request()

    @override
    def log_message(self, format: str, *args: Any) -> None:
        """The default would print the request line, which the sender controls."""

    def _is_json(self) -> bool:
        return hasattr(self, "headers") and self.headers.get_content_type() == _JSON

    def _read_body(self) -> bytes:
        if self.path.partition("?")[0] != "/v1/traces":
            raise _RequestError(HTTPStatus.NOT_FOUND, "only /v1/traces is served")
        if self.headers.get_content_type() not in (_PROTOBUF, _JSON):
            raise _RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if self.headers.get("transfer-encoding", "").strip().lower() == "chunked":
            return self._decompress(self._read_chunks())
        length = self.headers.get("content-length", "").strip()
        if not (length.isdecimal() and len(length) < 20):
            raise _RequestError(HTTPStatus.LENGTH_REQUIRED, "a request needs a Content-Length or chunked encoding")
        _check_size(int(length))
        return self._decompress(self.rfile.read(int(length)))

    def _read_chunks(self) -> bytes:
        body = bytearray()
        while chunk_size := self._read_chunk_size():
            _check_size(len(body) + chunk_size)
            body += self.rfile.read(chunk_size)
            self.rfile.readline(len(b"\r\n"))
        while self.rfile.readline(_MAX_CHUNK_HEADER_BYTES).strip():  # trailer fields
            pass
        return bytes(body)

    def _read_chunk_size(self) -> int:
        with contextlib.suppress(ValueError):
            if (chunk_size := int(self.rfile.readline(_MAX_CHUNK_HEADER_BYTES).partition(b";")[0], 16)) >= 0:
                return chunk_size
        raise _RequestError(HTTPStatus.BAD_REQUEST, "the chunked body has an invalid chunk size")

    def _decompress(self, body: bytes) -> bytes:
        try:
            match self.headers.get("content-encoding", "identity").strip().lower():
                case "gzip":
                    body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1)
                case "deflate":
                    body = zlib.decompressobj().decompress(body, MAX_REQUEST_BYTES + 1)
                case "identity":
                    pass
                case _:
                    raise _RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
        except OSError, EOFError, zlib.error:
            raise _RequestError(HTTPStatus.BAD_REQUEST, "the body does not match its Content-Encoding") from None
        _check_size(len(body))
        return body

    def _decode_body(self, body: bytes) -> list[Span]:
        try:
            if self._is_json():
                return decode_document(json.loads(body, parse_constant=str))
            return decode_request(ExportTraceServiceRequest.FromString(body))
        except (DecodeError, ValueError, RecursionError) as error:
            raise _RequestError(HTTPStatus.BAD_REQUEST, f"the body is not an OTLP trace request: {error}") from None

    def _send_body(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", _JSON if self._is_json() else _PROTOBUF)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _drain_request(self) -> None:
        """A sender reads the response only after it has sent its body, which fails if the connection is closed."""
        deadline = time.monotonic() + _MAX_DRAIN_SECONDS
        self.connection.settimeout(_MAX_DRAIN_SECONDS)
        while time.monotonic() < deadline and self.connection.recv(2**20):
            pass


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        message = f"a request may have at most {MAX_REQUEST_BYTES // 2**20} MiB, before and after decompression"
        raise _RequestError(HTTPStatus.CONTENT_TOO_LARGE, message)
