"""Parses and normalizes OTLP endpoints."""

import ipaddress
import re
from dataclasses import dataclass
from typing import ClassVar, NamedTuple
from urllib.parse import SplitResult, urlsplit

GRPC_TARGET_PATTERN = re.compile(r"dns://[^/\s]*/(?P<host>\S+)|unix(?:-abstract)?:(?!\d+$)[ -~]+")


@dataclass(frozen=True)
class DefaultPorts:
    """The ports of a plaintext endpoint that has neither a scheme nor a port. This is a `Runtime` service."""

    survives_fork: ClassVar[bool] = True
    http: int = 4318
    grpc: int = 4317


class Origin(NamedTuple):
    scheme: str
    authority: str  # host and port, or a gRPC target such as unix:///run/otlp


def parse_endpoint(endpoint: str, source_name: str = "url") -> SplitResult:
    """Split `endpoint`. The gRPC target `dns:///host` is parsed as `host`, and a Unix socket as `localhost`."""
    if grpc_target := GRPC_TARGET_PATTERN.fullmatch(endpoint):
        endpoint = grpc_target["host"] or "localhost"
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        has_host = re.fullmatch(r"[\w.:%-]+", parts.hostname or "") and parts.port != 0
        # Without "//", a scheme such as that of "file:/path" would be parsed as a host.
        has_valid_scheme = parts.scheme in ("http", "https") or not re.match(r"(?i)https?:|[\w+.-]*:/", endpoint)
        if has_host and has_valid_scheme and endpoint.isprintable() and " " not in endpoint:
            return parts
    except ValueError:
        pass
    # The message omits the value, which may contain a credential.
    raise ValueError(f"{source_name} must be an http or https URL, such as http://localhost:4318 (or :4317 for gRPC)")


def get_origin(endpoint: str, *, plaintext_port: int, use_tls: bool | None) -> Origin:
    """If `endpoint` has no scheme and `use_tls` is None, only a loopback endpoint is plaintext."""
    parts = parse_endpoint(endpoint)
    if use_tls is None:
        use_tls = not is_loopback(endpoint)
    scheme = parts.scheme or ("https" if use_tls else "http")
    if GRPC_TARGET_PATTERN.fullmatch(endpoint):
        return Origin(scheme, endpoint)
    scheme_port = 443 if scheme == "https" else 80
    port = parts.port or (scheme_port if parts.scheme or scheme == "https" else plaintext_port)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    return Origin(scheme, f"{host}:{port}")


def is_loopback(endpoint: str) -> bool:
    host = parse_endpoint(endpoint).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
