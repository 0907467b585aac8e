"""The sampler, resource and span limits of the built-in exporter.

The SDK does not strip quotes or spaces from its variables, so these objects are built from the cleaned values.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import SpanLimits, sampling

from lanetrace_otel._environment import clean_setting, get_env_string
from lanetrace_otel._export.environment import EnvironmentKey, get_env_choice, get_env_number, get_environment_key
from lanetrace_otel._runtime import get_runtime

_MAX_CACHED_CONFIGS = 2048
_SAMPLER_FACTORIES: dict[str, Callable[[], sampling.Sampler]] = {
    "always_on": lambda: sampling.ALWAYS_ON,
    "always_off": lambda: sampling.ALWAYS_OFF,
    "traceidratio": lambda: sampling.TraceIdRatioBased(
        get_env_number("OTEL_TRACES_SAMPLER_ARG", 1, minimum=0, maximum=1)
    ),
}
_LIMIT_VARIABLES = {
    "max_attributes": "OTEL_ATTRIBUTE_COUNT_LIMIT",
    "max_events": "OTEL_SPAN_EVENT_COUNT_LIMIT",
    "max_links": "OTEL_SPAN_LINK_COUNT_LIMIT",
    "max_span_attributes": "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "max_event_attributes": "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
    "max_link_attributes": "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT",
    "max_attribute_length": "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "max_span_attribute_length": "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
}


class SdkConfig(NamedTuple):
    sampler: sampling.Sampler
    resource: Resource
    limits: SpanLimits


class _SdkConfigCache:
    """A forked child gets a new cache, and with it a new `service.instance.id`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._get_cached_config = functools.lru_cache(_MAX_CACHED_CONFIGS)(_build_sdk_config)

    def get_config(self, service_name: str) -> SdkConfig:
        with self._lock:
            return self._get_cached_config(service_name, get_environment_key())


def get_sdk_config(default_service_name: str) -> SdkConfig:
    return get_runtime().get_service(_SdkConfigCache).get_config(default_service_name)


def _build_sdk_config(default_service_name: str, _environment_key: EnvironmentKey) -> SdkConfig:
    return SdkConfig(_build_sampler(), _build_resource(default_service_name), _build_limits())


def _build_sampler() -> sampling.Sampler:
    choices = [f"{prefix}{name}" for prefix in ("", "parentbased_") for name in _SAMPLER_FACTORIES]
    name = get_env_choice("OTEL_TRACES_SAMPLER", choices)
    root_sampler = _SAMPLER_FACTORIES[name.removeprefix("parentbased_") or "always_on"]()
    return root_sampler if name in _SAMPLER_FACTORIES else sampling.ParentBased(root_sampler)


def _build_resource(default_service_name: str) -> Resource:
    attributes = {}
    for entry in get_env_string("OTEL_RESOURCE_ATTRIBUTES").split(","):
        key, separator, value = clean_setting(entry).partition("=")
        if separator:
            attributes[clean_setting(key)] = unquote(clean_setting(value))
    service_name = get_env_string("OTEL_SERVICE_NAME") or attributes.get(SERVICE_NAME) or default_service_name
    if service_name or os.environ.get("OTEL_SERVICE_NAME"):  # the variable may hold only quotes or spaces
        attributes[SERVICE_NAME] = service_name
    resource = Resource.create(attributes)
    # The SDK also reads the raw variable, and takes an opening quote for a part of the first key.
    valid_attributes = {key: value for key, value in resource.attributes.items() if not key.startswith(('"', "'"))}
    return Resource(valid_attributes, resource.schema_url)


def _build_limits() -> SpanLimits:
    arguments: dict[str, Any] = {}
    for parameter, variable in _LIMIT_VARIABLES.items():
        text = get_env_string(variable)
        if text.isdecimal():
            arguments[parameter] = int(text)
        elif os.environ.get(variable) and not text:
            arguments[parameter] = SpanLimits.UNSET
    return SpanLimits(**arguments)
