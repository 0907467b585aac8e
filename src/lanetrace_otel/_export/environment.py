"""Reads the environment variables that configure export."""

import logging
import os
from collections.abc import Collection, Mapping

from lanetrace_otel._environment import clean_setting, get_env_string, get_environment
from lanetrace_otel._export.options import Protocol, Signal, resolve_path
from lanetrace_otel._logging import log_once
from lanetrace_otel._runtime import get_runtime

OUTPUT_FILE_VARIABLE = "LANETRACE_OTEL_OUTPUT_FILE"
_EXPORTER_PROTOCOLS = {
    "otlp": None,
    "otlp_proto_http": Protocol.HTTP_PROTOBUF,
    "otlp_json_http": Protocol.HTTP_JSON,
    "otlp_proto_grpc": Protocol.GRPC,
}

type EnvironmentKey = tuple[tuple[str, str], ...]


class _EnvironmentCache:
    survives_fork = True

    def __init__(self) -> None:
        self._entry: tuple[Mapping[str, str] | None, EnvironmentKey] = (None, ())
        self._absolute_paths: dict[str, str] = {}

    def get_key(self) -> EnvironmentKey:
        cached_environment, key = self._entry
        if (environment := get_environment()) is not cached_environment:
            key = tuple(item for item in environment.items() if item[0].startswith(("OTEL_", OUTPUT_FILE_VARIABLE)))
            self._entry = (environment, key)
        return key

    def get_absolute_path(self, path: str) -> str:
        """Resolve each `path` once, so that a later `os.chdir` does not start a second file."""
        return self._absolute_paths.get(path) or self._absolute_paths.setdefault(path, resolve_path(path))


def get_environment_key() -> EnvironmentKey:
    """Return a cache key that changes when one of the variables does."""
    return get_runtime().get_service(_EnvironmentCache).get_key()


def get_env_output_file() -> str:
    """Return the absolute path in `LANETRACE_OTEL_OUTPUT_FILE`, or "" if the variable is unset."""
    if not (path := get_env_string(OUTPUT_FILE_VARIABLE)):
        return ""
    path = get_runtime().get_service(_EnvironmentCache).get_absolute_path(path)
    if os.path.isdir(path):
        raise ValueError(f"{OUTPUT_FILE_VARIABLE} must name a file, got the directory {path}")
    return path


def get_env_choice(name: str, choices: Collection[str]) -> str:
    """Return the variable in lower case, or "" if it is unset or not in `choices`."""
    if (value := get_env_string(name).lower()) and value not in choices:
        _warn_of_invalid_value(name, f"one of {', '.join(choices)}")
        return ""
    return value


def get_env_number(name: str, default: float, *, minimum: float = 1, maximum: float = 1e12) -> float:
    if not (text := get_env_string(name)):
        return default
    try:
        if minimum <= (value := float(text)) <= maximum:
            return value
    except ValueError:
        pass
    _warn_of_invalid_value(name, f"a number from {minimum:g} to {maximum:g}")
    return default


def is_sdk_disabled() -> bool:
    return get_env_string("OTEL_SDK_DISABLED").lower() == "true"


def get_exporter_names(signal: Signal) -> list[str]:
    """Return the entries of `OTEL_TRACES_EXPORTER` or `OTEL_METRICS_EXPORTER`."""
    entries = get_env_string(f"OTEL_{signal.upper()}_EXPORTER").lower().split(",")
    return [name for name in map(clean_setting, entries) if name]


def has_otlp_exporter(signal: Signal) -> bool:
    return any(name in _EXPORTER_PROTOCOLS for name in get_exporter_names(signal))


def get_exporter_protocol(signal: Signal) -> Protocol | None:
    """Return the protocol that an exporter name such as `otlp_proto_grpc` implies."""
    return next(filter(None, map(_EXPORTER_PROTOCOLS.get, get_exporter_names(signal))), None)


def find_blocking_variable() -> str | None:
    """Return the name of a variable that directs spans away from the environment's OTLP endpoint."""
    if get_exporter_names(Signal.TRACES) and not has_otlp_exporter(Signal.TRACES):
        return "OTEL_TRACES_EXPORTER"
    return "OTEL_CONFIG_FILE" if get_env_string("OTEL_CONFIG_FILE") else None


def describe_blocking_variable(name: str) -> str:
    """Explain why the built-in exporter cannot follow the variable `name`, and what the user can do."""
    if name == "OTEL_TRACES_EXPORTER" and "otlp_json_file" in get_exporter_names(Signal.TRACES):
        return f"{name}=otlp_json_file gives no path; set {OUTPUT_FILE_VARIABLE} or pass output_file"
    return (
        f"the built-in exporter does not support {name}={get_env_string(name)!r}; "
        "run under opentelemetry-instrument, set a tracer provider, or pass url"
    )


def _warn_of_invalid_value(name: str, expected: str) -> None:
    log_once(name, logging.WARNING, "Ignoring %s=%r: it must be %s", name, get_env_string(name), expected)
