"""Validates the export options that the user passes."""

import os
import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from lanetrace_otel._environment import clean_setting
from lanetrace_otel._export.endpoints import parse_endpoint

DEFAULT_TIMEOUT_SECONDS = 10.0
_HEADER_NAME_PATTERN = re.compile(r"[\w.-]+", re.ASCII)
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f]")


class Signal(StrEnum):
    TRACES = "traces"
    METRICS = "metrics"


class Protocol(StrEnum):
    HTTP_PROTOBUF = "http/protobuf"
    HTTP_JSON = "http/json"
    GRPC = "grpc"
    FILE = "file"


PROTOCOLS_BY_NAME = {
    "http/protobuf": Protocol.HTTP_PROTOBUF,
    "http": Protocol.HTTP_PROTOBUF,
    "http/json": Protocol.HTTP_JSON,
    "grpc": Protocol.GRPC,
}


class ExportOptions:
    """Normalized, hashable options. An invalid value raises an error whose message contains no credential."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        protocol: str | None = None,
        timeout: float | None = None,
        project: str | None = None,
        output_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(url, int | float):
            raise TypeError(f"url must be a string such as 'http://localhost:4318', got {url!r}")
        self.url = clean_setting(str(url or ""))
        if self.url:
            parse_endpoint(self.url)
        self.headers = _normalize_headers(headers or {})
        if api_key and (authorization := _build_authorization(api_key)):
            self.headers["authorization"] = authorization
        self.protocol = _parse_protocol(protocol) if protocol else None
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e6):
            raise ValueError(f"timeout must be a positive number of seconds, got {timeout!r}")
        self.timeout = timeout
        self.project = project
        self.output_file = "" if output_file is None else _normalize_output_file(output_file)
        if self.output_file:
            for name, value in {"url": url, "api_key": api_key, "headers": headers, "protocol": protocol}.items():
                if value:
                    raise ValueError(f"output_file cannot be combined with {name}")
        self._key = (self.url, tuple(self.headers.items()), self.protocol, timeout, project, self.output_file)

    @property
    def has_own_destination(self) -> bool:
        """Whether `url`, `api_key`, `headers` or `output_file` was passed."""
        return bool(self.url or self.headers or self.output_file)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExportOptions) and self._key == other._key


def is_valid_header(name: str, value: str) -> bool:
    return bool(_HEADER_NAME_PATTERN.fullmatch(name)) and not _CONTROL_CHARACTER_PATTERN.search(value)


def resolve_path(path: str) -> str:
    """Expand `~` and make `path` absolute. Symbolic links stay, because log rotation may replace them."""
    return str(Path(os.path.expanduser(path)).absolute())


def _normalize_headers(headers: Mapping[str, str]) -> dict[str, str]:
    normalized = {}
    for raw_name, value in headers.items():
        name = clean_setting(str(raw_name)).lower()
        if not (isinstance(value, str) and is_valid_header(name, clean_setting(value))):
            raise ValueError("headers must map header names to strings without control characters")
        normalized[name] = clean_setting(value)
    return normalized


def _build_authorization(api_key: object) -> str:
    if not (isinstance(api_key, str) and (token := clean_setting(api_key)).isascii() and token.isprintable()):
        raise ValueError("api_key must be a str of printable ASCII characters on one line")
    return token and "Bearer " + re.sub(r"(?i)\Abearer\s+", "", token)


def _parse_protocol(name: object) -> Protocol:
    if protocol := PROTOCOLS_BY_NAME.get(clean_setting(str(name)).lower()):
        return protocol
    raise ValueError(f'protocol must be "http/protobuf", "http/json" or "grpc", got {name!r}')


def _normalize_output_file(output_file: object) -> str:
    if isinstance(output_file, os.PathLike):
        path = os.fsdecode(output_file)
    elif isinstance(output_file, str):
        path = clean_setting(output_file)
    else:
        raise TypeError(f"output_file must be str or os.PathLike, got {type(output_file).__name__}")
    if not path:
        return ""
    if "\0" in path or "://" in path:
        raise ValueError("output_file must be a file path; pass an endpoint as url")
    absolute_path = resolve_path(path)
    if path.endswith(os.sep) or os.path.isdir(absolute_path):
        raise ValueError(f"output_file must name a file, got the directory {absolute_path}")
    return absolute_path
