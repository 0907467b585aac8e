"""OTLP over gRPC."""

import contextlib
import functools
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import grpc.experimental
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from lanetrace_otel._export.config import ExporterConfig, TlsFiles
from lanetrace_otel._export.endpoints import Origin
from lanetrace_otel._export.errors import CREDENTIALS_HINT, ExportError, RetryAction
from lanetrace_otel._export.hosts import run_blocking_call
from lanetrace_otel._export.options import Signal
from lanetrace_otel._export.transports.common import MAX_REQUEST_BYTES, TARGET_BATCH_BYTES, USER_AGENT, load_credentials
from lanetrace_otel._logging import log_once
from lanetrace_otel._runtime import get_runtime

_MAX_OPEN_CHANNELS = 32
_MAX_FORK_DELAY_SECONDS = 2.0
_METHODS = {
    Signal.TRACES: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    Signal.METRICS: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_CHANNEL_OPTIONS = (
    ("grpc.primary_user_agent", USER_AGENT),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default is two minutes
)
_RETRY_ACTIONS = {
    **dict.fromkeys(("CANCELLED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"), RetryAction.RETRY),
    "DEADLINE_EXCEEDED": RetryAction.EXTEND_TIMEOUT,
    "RESOURCE_EXHAUSTED": RetryAction.THROTTLE,
}
_HINTS = {
    "UNAUTHENTICATED": CREDENTIALS_HINT,
    "PERMISSION_DENIED": CREDENTIALS_HINT,
    "UNIMPLEMENTED": "check the URL's port",
}
# The status code alone does not identify these failures.
_TOO_LARGE_PATTERN = re.compile("larger than max|too large|exceeds (the )?maximum")
_HTTP_1_PATTERN = re.compile(r"http1\.x|Expected SETTINGS frame")
_CONNECT_FAILURE_PATTERN = re.compile("failed to connect|resol")
_STREAM_RESET_PATTERN = re.compile("Stream removed|RST_STREAM")

# This opens no connection. It makes gRPC run its lazy imports now, and not on a sender thread.
grpc.insecure_channel("localhost:0").close()


class GrpcClient:
    target_batch_bytes = TARGET_BATCH_BYTES
    max_body_bytes = MAX_REQUEST_BYTES

    def __init__(self, config: ExporterConfig) -> None:
        self._config = config
        self._metadata = _build_metadata(config.headers)
        self._channels = get_runtime().get_service(_ChannelPool)

    def send(self, body: bytes, read_timeout: float) -> bytes | ExportError:
        with self._channels.track_call():
            method: Any = self._channels.get_channel(self._config).unary_unary(_METHODS[self._config.signal])
            return run_blocking_call(functools.partial(self._call_method, method, body, read_timeout))

    def _call_method(self, method: Any, body: bytes, read_timeout: float) -> bytes | ExportError:
        compression = _COMPRESSIONS.get(self._config.compression)
        try:
            return bytes(method(body, read_timeout, self._metadata, compression=compression))
        except grpc.RpcError as error:
            return _classify_error(error)


class _ChannelPool:
    """The channels of the process. A fork during a call can crash the child, so the pool also tracks the calls."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._call_start_times: dict[object, float] = {}
        # An evicted channel closes when no call uses it.
        self._get_cached_channel = functools.lru_cache(_MAX_OPEN_CHANNELS)(_create_channel)

    def get_channel(self, config: ExporterConfig) -> grpc.Channel:
        return self._get_cached_channel(config.origin, config.credential_provider, config.tls_files)

    @contextlib.contextmanager
    def track_call(self) -> Iterator[None]:
        call_key = object()
        with self._lock:
            self._call_start_times[call_key] = time.monotonic()
        try:
            yield
        finally:
            del self._call_start_times[call_key]

    def pause_calls(self) -> None:
        """Block new calls, and wait for the current ones unless they appear to hang."""
        self._lock.acquire()
        while start_times := self._call_start_times.copy().values():
            if time.monotonic() >= max(start_times) + _MAX_FORK_DELAY_SECONDS:
                break
            time.sleep(0.002)

    def resume_calls(self) -> None:
        self._lock.release()

    def close(self) -> None:
        self._get_cached_channel.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: get_runtime().get_service(_ChannelPool).pause_calls(),
        after_in_parent=lambda: get_runtime().get_service(_ChannelPool).resume_calls(),
    )


def _create_channel(origin: Origin, credential_provider: str, tls_files: TlsFiles) -> grpc.Channel:
    if origin.scheme == "http":
        return grpc.insecure_channel(origin.authority, _CHANNEL_OPTIONS)
    if credential_provider:
        credentials = load_credentials(credential_provider, grpc.ChannelCredentials)
    else:
        paths = (tls_files.certificate, tls_files.client_key, tls_files.client_certificate)
        credentials = grpc.ssl_channel_credentials(*(Path(path).read_bytes() if path else None for path in paths))
    return grpc.secure_channel(origin.authority, credentials, _CHANNEL_OPTIONS)


def _build_metadata(headers: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str | bytes], ...]:
    metadata: list[tuple[str, str | bytes]] = []
    for name, value in headers:
        if name.endswith("-bin"):
            metadata.append((name, value.encode(errors="surrogateescape")))
        elif value.isascii():
            metadata.append((name, value))
        else:
            message = "Skipped the header %s: gRPC allows non-ASCII values only if the name ends in -bin"
            log_once(("non-ASCII header", name), logging.WARNING, message, name)
    return tuple(metadata)


def _classify_error(error: grpc.RpcError) -> ExportError:
    code = error.code().name
    details = error.details() or ""
    if _HTTP_1_PATTERN.search(details):
        hint = 'this may be an HTTP port: use port 4317, or protocol="http"'
        return ExportError(f"the response is not gRPC ({hint})", RetryAction.DROP)
    message = f"gRPC {code}{f' ({_HINTS[code]})' if code in _HINTS else ''}: {details}"
    retry_delay = _get_retry_delay(error)
    if code == "RESOURCE_EXHAUSTED" and "CLIENT: Received message larger than max" in details:
        return ExportError(message, RetryAction.DROP)  # the response is too large, not the request
    if code in ("RESOURCE_EXHAUSTED", "OUT_OF_RANGE") and not retry_delay and _TOO_LARGE_PATTERN.search(details):
        return ExportError(message, RetryAction.SPLIT)
    if code == "UNAVAILABLE" and _CONNECT_FAILURE_PATTERN.search(details):
        return ExportError(message, RetryAction.RECONNECT)
    if _STREAM_RESET_PATTERN.search(details):
        return ExportError(message, RetryAction.RETRY, retry_delay)
    return ExportError(message, _RETRY_ACTIONS.get(code, RetryAction.DROP), retry_delay)


def _get_retry_delay(error: grpc.RpcError) -> float:
    trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    retry_info = trailers.get("google.rpc.retryinfo-bin", b"")
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        if detail.Is(RetryInfo.DESCRIPTOR):
            retry_info = detail.value
    return float(RetryInfo.FromString(retry_info).retry_delay.ToNanoseconds() / 1e9)
