"""Combines the export options with the environment variables into the configuration of one signal."""

import base64
import contextlib
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote

from lanetrace_otel._environment import clean_setting, get_env_string
from lanetrace_otel._export.endpoints import GRPC_TARGET_PATTERN, DefaultPorts, Origin, get_origin, parse_endpoint
from lanetrace_otel._export.environment import (
    OUTPUT_FILE_VARIABLE,
    get_env_choice,
    get_env_number,
    get_env_output_file,
    get_exporter_protocol,
)
from lanetrace_otel._export.options import (
    DEFAULT_TIMEOUT_SECONDS,
    PROTOCOLS_BY_NAME,
    ExportOptions,
    Protocol,
    Signal,
    is_valid_header,
)
from lanetrace_otel._logging import log_once
from lanetrace_otel._masking import MASK, mask_text, sanitize_name
from lanetrace_otel._runtime import get_runtime

_VARIABLE_PREFIX = "OTEL_EXPORTER_OTLP_"
_SETTING_NAMES = (
    *("endpoint", "protocol", "timeout", "compression", "insecure", "headers"),
    *("certificate", "client_certificate", "client_key"),
)
# The environment's values of these settings apply only to the environment's endpoint.
_ENDPOINT_BOUND_SETTINGS = ("headers", "client_certificate", "client_key", "credential_provider", "insecure")
_HEADER_ENTRY_PATTERN = re.compile(r"(?P<name>[^=:]*?)\s*[=:](?P<value>.*)", re.DOTALL)
_CREDENTIAL_SEGMENT_PATTERN = re.compile(r"(?=[^/]*\d)[^/]{16,}")
_MAX_MESSAGE_LENGTH = 400
_NO_ORIGIN = Origin("", "")


@dataclass(frozen=True)
class TlsFiles:
    certificate: str = ""
    client_certificate: str = ""
    client_key: str = ""


@dataclass(frozen=True, kw_only=True)
class ExporterConfig:
    """Where and how to export one signal. Equal configurations share an `ExportQueue`."""

    signal: Signal
    protocol: Protocol
    timeout: float
    service_name: str
    sources: Mapping[str, str] = field(compare=False)  # for each setting, "option" or the name of a variable
    output_file: str = ""
    origin: Origin = _NO_ORIGIN
    path: str = field(default="", repr=False)  # includes the query string
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    compression: str = "none"
    tls_files: TlsFiles = TlsFiles()
    credential_provider: str = ""

    @property
    def receiver_key(self) -> str:
        """Identifies the server or file, whichever credentials are used."""
        return self.output_file or self.origin.authority

    @property
    def url(self) -> str:
        scheme, authority = self.origin
        if GRPC_TARGET_PATTERN.fullmatch(authority):
            return authority
        return f"{scheme}://{authority.removesuffix(':443' if scheme == 'https' else ':80')}{self.path}"

    @property
    def endpoint(self) -> str:
        """The file's path, or the URL without any part that could be a credential. It is safe to log."""
        if self.output_file:
            return self.output_file
        masked_path = _CREDENTIAL_SEGMENT_PATTERN.sub(MASK, self.path.partition("?")[0])
        return mask_text(self.url.removesuffix(self.path) + masked_path)

    def sanitize_message(self, message: str) -> str:
        """Turn `message`, which a server may have written, into one short log line without credentials."""
        path, _, query = self.path.partition("?")
        credentials = [token for _, value in self.headers for token in re.findall(r"\S{4,}$", value)]
        credentials += _CREDENTIAL_SEGMENT_PATTERN.findall(path) + re.findall(r"=([^&]{4,})", query) + [query]
        fragments = re.findall(r"\w{8,}", " ".join(credentials))  # a server may escape or shorten a credential
        for credential in filter(None, credentials + fragments):
            message = message.replace(credential, MASK)
        # A response can have 4 MiB. The margin lets the detectors see a secret that straddles the final limit.
        message = mask_text(message[: 40 * _MAX_MESSAGE_LENGTH])
        return ascii(" ".join(message.split())[:_MAX_MESSAGE_LENGTH])[1:-1]


def get_output_file(options: ExportOptions) -> str:
    """Return the file that receives the spans, or "". Any explicit destination overrides the variable."""
    return options.output_file if options.has_own_destination else get_env_output_file()


def resolve_config(options: ExportOptions, signal: Signal = Signal.TRACES) -> ExporterConfig:
    """Raise `ValueError` if the environment's endpoint or output file is invalid."""
    variables = _find_variables(signal)
    timeout = options.timeout or _read_timeout(variables.get("timeout", ""))
    service_name = sanitize_name(options.project) if options.project else ""
    option_values = {
        "endpoint": options.url,
        "headers": options.headers,
        "protocol": options.protocol,
        "timeout": options.timeout,
    }
    option_sources = {name: "option" for name, value in option_values.items() if value}
    if signal is Signal.TRACES and (output_file := get_output_file(options)):
        option_sources["output_file"] = "option" if options.output_file else OUTPUT_FILE_VARIABLE
        return ExporterConfig(
            signal=signal,
            protocol=Protocol.FILE,
            timeout=timeout,
            service_name=service_name,
            sources=variables | option_sources,
            output_file=output_file,
        )

    endpoint = options.url or get_env_string(variables.get("endpoint", "")) or "localhost"
    url_parts = parse_endpoint(endpoint, variables.get("endpoint", "url"))
    if exporter_protocol := get_exporter_protocol(signal):
        variables["protocol"] = f"OTEL_{signal.upper()}_EXPORTER"
    protocol = _select_protocol(options.protocol or exporter_protocol, endpoint, variables)
    if provider_variable := _find_credential_provider_variable(signal, protocol):
        variables["credential_provider"] = provider_variable
    if options.url and not _is_environment_endpoint(options.url, protocol, variables):
        variables = {name: value for name, value in variables.items() if name not in _ENDPOINT_BOUND_SETTINGS}

    def read_setting(name: str) -> str:
        return get_env_string(variables.get(name, ""))

    headers = _parse_headers(read_setting("headers")) | _build_basic_auth_header(url_parts) | options.headers
    sources = variables | option_sources
    return ExporterConfig(
        signal=signal,
        protocol=protocol,
        timeout=timeout,
        service_name=service_name,
        sources=sources,
        origin=_resolve_origin(endpoint, protocol, variables),
        path="" if protocol is Protocol.GRPC else _build_path(url_parts, signal, sources.get("endpoint", "")),
        headers=tuple(sorted(headers.items())),
        compression=get_env_choice(variables.get("compression", ""), ("none", "gzip", "deflate")) or "none",
        tls_files=TlsFiles(read_setting("certificate"), read_setting("client_certificate"), read_setting("client_key")),
        credential_provider=read_setting("credential_provider"),
    )


def _find_variables(signal: Signal) -> dict[str, str]:
    """Map each setting to the variable that sets it. A signal-specific variable overrides the general one."""
    return {
        setting: variable
        for infix in ("", f"{signal}_")
        for setting in _SETTING_NAMES
        if get_env_string(variable := f"{_VARIABLE_PREFIX}{infix}{setting}".upper())
    }


def _find_credential_provider_variable(signal: Signal, protocol: Protocol) -> str | None:
    prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{'GRPC' if protocol is Protocol.GRPC else 'HTTP'}"
    # For this setting, the official exporters give the general variable precedence.
    candidates = (f"{prefix}_CREDENTIAL_PROVIDER", f"{prefix}_{signal.upper()}_CREDENTIAL_PROVIDER")
    return next(filter(get_env_string, candidates), None)


def _select_protocol(explicit_protocol: Protocol | None, endpoint: str, variables: dict[str, str]) -> Protocol:
    protocol = explicit_protocol or PROTOCOLS_BY_NAME.get(
        get_env_choice(variables.get("protocol", ""), PROTOCOLS_BY_NAME)
    )
    if not GRPC_TARGET_PATTERN.fullmatch(endpoint):
        return protocol or Protocol.HTTP_PROTOBUF
    if protocol not in (None, Protocol.GRPC):
        raise ValueError('a dns:// or unix: endpoint needs the protocol "grpc"')
    return Protocol.GRPC


def _resolve_origin(endpoint: str, protocol: Protocol, variables: dict[str, str]) -> Origin:
    if insecure := get_env_choice(variables.get("insecure", ""), ("true", "false")):
        use_tls: bool | None = insecure == "false"
    else:
        use_tls = True if "certificate" in variables else None
    ports = get_runtime().get_service(DefaultPorts)
    return get_origin(endpoint, plaintext_port=ports.grpc if protocol is Protocol.GRPC else ports.http, use_tls=use_tls)


def _is_environment_endpoint(url: str, protocol: Protocol, variables: dict[str, str]) -> bool:
    """Whether the environment names no endpoint, or one with the same origin as `url`."""
    if "endpoint" in variables:
        endpoint_variables = [variables["endpoint"]]
    else:
        endpoint_variables = [f"{_VARIABLE_PREFIX}{signal}_ENDPOINT" for signal in ("TRACES", "METRICS", "LOGS")]
    if not (endpoints := list(filter(None, map(get_env_string, endpoint_variables)))):
        return True
    origin = _resolve_origin(url, protocol, variables)
    with contextlib.suppress(ValueError):
        return any(origin == _resolve_origin(endpoint, protocol, variables) for endpoint in endpoints)
    return False


def _build_path(url_parts: SplitResult, signal: Signal, endpoint_source: str) -> str:
    path = url_parts.path
    if signal.upper() not in endpoint_source:  # a signal-specific variable holds the complete URL
        path = f"{path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
    return f"{path}?{url_parts.query}" if url_parts.query else path


def _read_timeout(variable: str) -> float:
    # The specification's unit is milliseconds and the Python SDK's is seconds. Both are in use.
    value = get_env_number(variable, DEFAULT_TIMEOUT_SECONDS, minimum=0.001, maximum=1e9)
    if 100 <= value < 1000:
        log_once(variable, logging.WARNING, "%s=%g is ambiguous: read as seconds, not milliseconds", variable, value)
    return value / 1000 if value >= 1000 else value


def _parse_headers(text: str) -> dict[str, str]:
    headers = {}
    for entry in filter(None, map(clean_setting, re.split(r"[,\n]", text))):
        # With surrogateescape, the transport can restore percent-encoded bytes that are not UTF-8.
        match = _HEADER_ENTRY_PATTERN.fullmatch(unquote(entry, errors="surrogateescape"))
        if match and is_valid_header(match["name"], value := clean_setting(match["value"])):
            headers[match["name"].lower()] = value
        else:
            log_once("headers", logging.WARNING, "Skipped an OTEL_EXPORTER_OTLP_HEADERS entry that is not name=value")
    return headers


def _build_basic_auth_header(url_parts: SplitResult) -> dict[str, str]:
    if not url_parts.username:
        return {}
    credentials = f"{unquote(url_parts.username)}:{unquote(url_parts.password or '')}".encode(errors="replace")
    return {"authorization": f"Basic {base64.b64encode(credentials).decode()}"}
