"""Makes one attempt to export one batch, over HTTP or gRPC or to a file.

The official exporters do not report why a request failed, retry without regard to the cause, and add the
environment's headers to any URL. They are therefore not used.
"""

import json
import typing
from collections.abc import Sequence

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry import context

from lanetrace_otel._export.config import ExporterConfig
from lanetrace_otel._export.encoding import EncodedItem, Encoder
from lanetrace_otel._export.errors import ExportError, RetryAction
from lanetrace_otel._export.json_encoding import serialize_as_json
from lanetrace_otel._export.options import Protocol
from lanetrace_otel._export.transports.common import EXPORT_CONTEXT


class Client(typing.Protocol):
    target_batch_bytes: int  # the protobuf size of a batch that receivers with default settings accept
    max_body_bytes: int  # only a batch of one item may exceed it

    def send(self, body: bytes, read_timeout: float, /) -> bytes | ExportError:
        """Return the response body if the receiver accepted the request."""


class Transport:
    def __init__(self, config: ExporterConfig, encoder: Encoder) -> None:
        self._protocol = config.protocol
        self._encoder = encoder
        self._client = _create_client(config)

    @property
    def target_batch_bytes(self) -> int:
        return self._client.target_batch_bytes

    def send_batch(self, batch: Sequence[EncodedItem], read_timeout: float) -> ExportError | None:
        token = context.attach(EXPORT_CONTEXT)
        try:
            request = self._encoder.build_request(batch)
            is_json = self._protocol in (Protocol.HTTP_JSON, Protocol.FILE)
            body = serialize_as_json(request) if is_json else request.SerializeToString()
            if len(body) > self._client.max_body_bytes and len(batch) > 1:
                return ExportError(f"the request has {len(body)} bytes", RetryAction.SPLIT)
            result = self._client.send(body, read_timeout)
            if isinstance(result, ExportError):
                return result
            return self._parse_response(result) if result else None
        except Exception as error:  # such as a missing certificate file
            return ExportError(f"{type(error).__name__}: {error}", RetryAction.DROP)
        finally:
            context.detach(token)

    def _parse_response(self, body: bytes) -> ExportError | None:
        """Return an error if the receiver rejected a part of the batch or sent a warning."""
        response = self._encoder.create_response()
        try:
            if self._protocol is Protocol.HTTP_JSON:
                json_format.ParseDict(json.loads(body), response, ignore_unknown_fields=True)
            else:
                response.ParseFromString(body)
        except DecodeError, json_format.ParseError, TypeError, ValueError:
            return None  # some receivers answer with a plain "OK"
        rejected_count, message = self._encoder.get_partial_success(response)
        if rejected_count > 0:
            return ExportError(f"the receiver rejected some: {message}", RetryAction.DROP, 0, rejected_count)
        return ExportError(message, RetryAction.DROP, rejected_count=0) if message else None


def _create_client(config: ExporterConfig) -> Client:
    # These imports run on the agent's thread. A fork during an import on another thread would deadlock the child.
    match config.protocol:
        case Protocol.FILE:
            from lanetrace_otel._export.transports.file import FileClient

            return FileClient(config.output_file)
        case Protocol.GRPC:
            from lanetrace_otel._export.transports.grpc import GrpcClient

            return GrpcClient(config)
        case _:
            from lanetrace_otel._export.transports.http import HttpClient

            return HttpClient(config)
