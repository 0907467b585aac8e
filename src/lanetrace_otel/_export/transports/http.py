"""OTLP over HTTP.

`requests` resolves the proxy and the TLS files and selects the connection pool. Each request then goes directly to
urllib3, which takes less CPU time than a `requests.Session`.
"""

import contextlib
import functools
import gzip
import http.client
import logging
import ssl
import threading
import weakref
import zlib
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import requests
import urllib3
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar, get_cookie_header
from urllib3.connection import HTTPConnection, HTTPSConnection

from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.endpoints import is_loopback
from lanetrace_otel._export.errors import CREDENTIALS_HINT, ExportError, RetryAction
from lanetrace_otel._export.options import Protocol
from lanetrace_otel._export.transports.common import (
    MAX_REQUEST_BYTES,
    MAX_RESPONSE_BYTES,
    TARGET_BATCH_BYTES,
    USER_AGENT,
    is_exporting,
    load_credentials,
)
from lanetrace_otel._runtime import get_runtime

_MAX_OPEN_POOLS = 32
_MAX_CONNECTIONS_PER_POOL = 8
_NO_RETRIES = urllib3.Retry(False)
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": functools.partial(gzip.compress, compresslevel=6),
    "deflate": zlib.compress,
}
_RETRY_ACTIONS = {  # OTLP forbids a retry after any other status
    408: RetryAction.RETRY,
    429: RetryAction.THROTTLE,
    502: RetryAction.RETRY,
    503: RetryAction.RETRY,
    504: RetryAction.RETRY,
}
_GRPC_PORT_HINT = 'this may be a gRPC port: use port 4318, or protocol="grpc"'
_HINTS = {
    401: CREDENTIALS_HINT,
    403: CREDENTIALS_HINT,
    404: "check the URL's port and path",
    405: "check the URL's port and path",
    415: _GRPC_PORT_HINT,
}

for _logger_name in ("urllib3.connectionpool", "urllib3.connection"):  # they log URLs, which may contain credentials
    logging.getLogger(_logger_name).addFilter(lambda record: not is_exporting())


class HttpClient:
    """The headers and cookies of one configuration. All clients share the connection pools."""

    target_batch_bytes = TARGET_BATCH_BYTES
    max_body_bytes = MAX_REQUEST_BYTES

    def __init__(self, config: ExporterConfig) -> None:
        self._config = config
        self._compress = _COMPRESSORS.get(config.compression)
        self._headers = _build_headers(config)
        self._cookies: RequestsCookieJar | None = None
        self._adapter = get_runtime().get_service(_SharedAdapter)
        self._pool_reference: Callable[[], urllib3.HTTPConnectionPool | None] = lambda: None
        self._request_target = ""

    def send(self, body: bytes, read_timeout: float) -> bytes | ExportError:
        if self._compress:
            body = self._compress(body)
        try:
            if self._config.credential_provider:
                with self._post_with_session(body, read_timeout) as session_response:
                    return _read_response(session_response.raw)
            response = self._post_with_pool(body, read_timeout)
            try:
                return _read_response(response)
            finally:
                response.close()  # closes the connection only if the body was not read to its end
                response.release_conn()
        except requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError:
            return ExportError("the response timed out", RetryAction.EXTEND_TIMEOUT)
        except (requests.ConnectionError, urllib3.exceptions.HTTPError) as error:
            return _classify_connection_error(error)

    def _post_with_pool(self, body: bytes, read_timeout: float) -> urllib3.BaseHTTPResponse:
        pool = self._pool_reference() or self._select_pool()
        headers = self._headers
        if self._cookies and (cookie := get_cookie_header(self._cookies, self._prepared_request)):  # type: ignore[no-untyped-call]
            headers = {"cookie": cookie} | headers
        response = pool.urlopen(
            "POST",
            self._request_target,
            body,
            headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(connect=self._config.timeout, read=read_timeout),
            preload_content=False,
        )
        if "set-cookie" in response.headers:
            self._cookies = self._cookies or RequestsCookieJar()
            extract_cookies_to_jar(self._cookies, self._prepared_request, response)  # type: ignore[no-untyped-call]
        return response

    def _post_with_session(self, body: bytes, read_timeout: float) -> requests.Response:
        """Use the credential provider's session, which may sign each request."""
        return self._adapter.get_provider_session(self._config.credential_provider).post(
            self._config.url,
            body,
            headers=self._headers,
            timeout=(self._config.timeout, read_timeout),
            allow_redirects=False,
            **self._connection_options,
        )

    def _select_pool(self) -> urllib3.HTTPConnectionPool:
        request = self._prepared_request
        options = self._connection_options
        pool = self._adapter.get_pool(request, options)
        self._request_target = self._adapter.request_url(request, options["proxies"])
        self._pool_reference = weakref.ref(pool)  # a pool that the adapter evicts must close its sockets
        return pool

    @functools.cached_property
    def _prepared_request(self) -> requests.PreparedRequest:
        return requests.Request("POST", self._config.url).prepare()

    @functools.cached_property
    def _connection_options(self) -> Any:
        """The `proxies`, `stream`, `verify` and `cert` of `requests`. A proxy lookup can be slow, so this is lazy."""
        files = self._config.tls_files
        certificate: Any = (files.client_certificate, files.client_key or None) if files.client_certificate else None
        with requests.Session() as session:
            options = session.merge_environment_settings(
                self._config.url, {}, True, files.certificate or None, certificate
            )
        if is_loopback(self._config.url):  # a proxy cannot reach this machine's loopback interface
            options["proxies"] = {}
        return options


class _Http1Response(http.client.HTTPResponse):
    def begin(self) -> None:
        # A gRPC server sends a binary frame and disconnects, which would otherwise look like a restart.
        if self.fp.peek(1).startswith(b"\0"):
            raise http.client.BadStatusLine("HTTP/2")
        super().begin()


class _PlaintextConnection(HTTPConnection):
    response_class = _Http1Response


class _TlsConnection(HTTPSConnection):
    def connect(self) -> None:
        # urllib3 binds `SSLContext` at import. That class recurses infinitely after gevent has patched `ssl`.
        self.ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.ssl_context.post_handshake_auth = True
        super().connect()


class _SharedAdapter(requests.adapters.HTTPAdapter):
    """The connection pools and credential provider sessions of the process. This is a `Runtime` service."""

    def __init__(self) -> None:
        super().__init__(pool_connections=_MAX_OPEN_POOLS, pool_maxsize=_MAX_CONNECTIONS_PER_POOL)
        self._session_lock = threading.Lock()
        self._provider_sessions: dict[str, requests.Session] = {}

    def get_pool(self, request: requests.PreparedRequest, options: Any) -> urllib3.HTTPConnectionPool:
        pool: Any = self.get_connection_with_tls_context(
            request, options["verify"], options["proxies"], options["cert"]
        )
        self.cert_verify(pool, request.url, options["verify"], options["cert"])  # type: ignore[no-untyped-call]
        replacements = {HTTPConnection: _PlaintextConnection, HTTPSConnection: _TlsConnection}
        pool.ConnectionCls = replacements.get(pool.ConnectionCls, pool.ConnectionCls)
        return pool  # type: ignore[no-any-return]

    def get_provider_session(self, provider_name: str) -> requests.Session:
        with self._session_lock:
            if provider_name not in self._provider_sessions:
                self._provider_sessions[provider_name] = load_credentials(provider_name, requests.Session)
            return self._provider_sessions[provider_name]


def _build_headers(config: ExporterConfig) -> dict[str, str]:
    headers = {"user-agent": USER_AGENT}
    for name, value in config.headers:
        # `http.client` encodes headers as Latin-1, so this puts the UTF-8 bytes on the wire.
        headers[name] = value.encode(errors="surrogateescape").decode("latin-1")
    is_json = config.protocol is Protocol.HTTP_JSON
    headers["content-type"] = "application/json" if is_json else "application/x-protobuf"
    if config.compression in _COMPRESSORS:
        headers["content-encoding"] = config.compression
    return headers


def _read_response(response: urllib3.BaseHTTPResponse) -> bytes | ExportError:
    try:
        body = response.read(MAX_RESPONSE_BYTES + 1, decode_content=True)
    except urllib3.exceptions.HTTPError:
        body = b""  # the status code is valid even if the body is incomplete
    if len(body) > MAX_RESPONSE_BYTES:
        return ExportError(f"the HTTP {response.status} response is larger than 4 MiB", RetryAction.DROP)
    if response.status >= HTTPStatus.MULTIPLE_CHOICES:
        return _classify_response(response, body)
    if body.lstrip().startswith(b"<") and "html" in response.headers.get("content-type", ""):
        return ExportError("a web page answered, not an OTLP receiver; check the URL's port", RetryAction.DROP)
    return body


def _classify_response(response: urllib3.BaseHTTPResponse, body: bytes) -> ExportError:
    status = response.status
    is_web_page = "html" in response.headers.get("content-type", "") and b"<html" in body.lower()
    explanation = "" if is_web_page else _decode_explanation(body)
    message = f"HTTP {status} {response.reason}"
    if hint := "a redirect; pass the URL that it leads to" if status < HTTPStatus.BAD_REQUEST else _HINTS.get(status):
        message += f" ({hint})"
    if explanation:
        message += f": {explanation}"
    # The Collector rejects an oversized body with status 400.
    if status == HTTPStatus.CONTENT_TOO_LARGE or "body too large" in explanation:
        return ExportError(message, RetryAction.SPLIT)
    retry_after_seconds = 0.0
    with contextlib.suppress(urllib3.exceptions.InvalidHeader):
        retry_after_seconds = _NO_RETRIES.parse_retry_after(response.headers.get("retry-after", "0"))
    return ExportError(message, _RETRY_ACTIONS.get(status, RetryAction.DROP), retry_after_seconds)


def _decode_explanation(body: bytes) -> str:
    """The specification requires a `Status` message, but many receivers send JSON or plain text."""
    with contextlib.suppress(DecodeError):
        if message := Status.FromString(body).message:
            return str(message)
    return body.decode(errors="replace")


def _classify_connection_error(error: BaseException) -> ExportError:
    # The outer exceptions repeat the URL, and the innermost one names the cause.
    cause = error
    while not isinstance(cause, http.client.BadStatusLine) and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    if type(cause) is http.client.BadStatusLine:
        return ExportError(f"the response is not HTTP/1.1 ({_GRPC_PORT_HINT})", RetryAction.DROP)
    if isinstance(cause, TimeoutError):
        return ExportError("the connection timed out", RetryAction.RETRY)
    is_tls_error = isinstance(error, requests.exceptions.SSLError | urllib3.exceptions.SSLError)
    return ExportError(f"TLS failed: {cause}" if is_tls_error else str(cause), RetryAction.RECONNECT)
