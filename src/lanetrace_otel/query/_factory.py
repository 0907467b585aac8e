"""Chooses a source from parameters and the environment."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from lanetrace_otel._environment import clean_setting, get_env_string
from lanetrace_otel.query._file_source import FileSource
from lanetrace_otel.query._source import Listener, ReadLimits, Source

type Location = str | os.PathLike[str]

DEFAULT_SOURCE = "http://localhost:16686"
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(?:[^/]*@)?([\w.-]+|\[[0-9a-f:]+\]):\d+(/.*)?", re.IGNORECASE)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_HEADER = re.compile(r"\s*([^=:]+?)\s*[=:](.*)", re.DOTALL)


def open_source(
    source: Location | Iterable[Location] | None = None, *, headers: Mapping[str, str] | None = None
) -> Source:
    """Return a reader for the query URL of Jaeger or Tempo, or for one or more files (`-` is standard input).

    The default is `LANETRACE_OTEL_SOURCE`, else `LANETRACE_OTEL_OUTPUT_FILE`, else `http://localhost:16686`.
    `headers` authenticate at a backend. Raises `SourceError` if the backend does not answer.
    """
    return create_source(source, headers or {}, Listener(), ReadLimits())


def create_source(
    source: Location | Iterable[Location] | None, headers: Mapping[str, str], listener: Listener, limits: ReadLimits
) -> Source:
    environment_source = get_env_string("LANETRACE_OTEL_SOURCE")
    if source is None:
        output_file = get_env_string("LANETRACE_OTEL_OUTPUT_FILE")
        source = environment_source or (Path(output_file) if output_file else DEFAULT_SOURCE)
    locations = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not locations or "" in locations:
        raise ValueError("source must be a URL or at least one file name, got an empty value")
    urls = [url for location in locations if isinstance(location, str) and (url := _parse_url(location))]
    if not urls:
        return FileSource([os.fspath(location) for location in locations], listener, limits)
    if len(locations) > 1:
        raise ValueError("source must be one URL, or only files")
    if environment_source and _parse_url(environment_source) == urls[0]:
        headers = _merge_headers(_read_environment_headers(), headers)
    elif get_env_string("LANETRACE_OTEL_SOURCE_HEADERS") and not environment_source:
        listener.warn("LANETRACE_OTEL_SOURCE_HEADERS is ignored, because LANETRACE_OTEL_SOURCE is not set.")
    from lanetrace_otel.query._detection import connect_backend  # reading a file does not need `requests`

    return connect_backend(urls[0], headers, listener, limits)


def parse_header(text: str, parameter: str) -> tuple[str, str]:
    """Accept `KEY=VALUE` and `KEY: VALUE`. The message does not quote `text`, which may be a credential."""
    match = _HEADER.fullmatch(text)
    if match is None:
        raise ValueError(f"{parameter} must have the form KEY=VALUE")
    return match[1], clean_setting(match[2])


def _read_environment_headers() -> dict[str, str]:
    """The format is that of `OTEL_EXPORTER_OTLP_HEADERS`: pairs separated by commas, with percent-encoded values."""
    variable = "LANETRACE_OTEL_SOURCE_HEADERS"
    pairs = (
        parse_header(clean_setting(item), variable) for item in get_env_string(variable).split(",") if item.strip()
    )
    return {name: unquote(value) for name, value in pairs}


def _merge_headers(defaults: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for headers in (defaults, overrides) for name, value in headers.items()}


def _parse_url(location: str) -> str | None:
    """Return `None` for a file name."""
    text = clean_setting(location).rstrip("/")
    if scheme := _SCHEME.match(text):
        if scheme[1].lower() not in ("http", "https"):
            raise ValueError(f"source must be a file name or a URL with the scheme http or https, got {scheme[0]}")
        return scheme[0].lower() + text[scheme.end() :]
    address = _HOST_AND_PORT.fullmatch(text)
    if address is None or os.path.exists(location):
        return None
    if address[1].lower() not in _LOOPBACK_HOSTS:
        raise ValueError(f"the source on {address[1]} needs a scheme: http:// or https://")
    return f"http://{text}"
