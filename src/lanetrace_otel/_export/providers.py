"""The application's tracer and meter providers, which can be any objects with the public interface."""

import contextlib
import functools
from collections.abc import Iterator
from importlib.metadata import version

from opentelemetry import metrics, trace

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._metrics import Metrics

_MAX_CACHED_PROVIDERS = 32


class ProviderKey[T]:
    """Compares and hashes a provider by identity, because its own `__eq__` and `__hash__` may be unusable."""

    def __init__(self, provider: T) -> None:
        self.provider = provider

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProviderKey) and other.provider is self.provider

    def __hash__(self) -> int:
        return id(self.provider)


class ProviderCache:
    """The tracer or the instruments of each provider. This is a `Runtime` service."""

    survives_fork = True  # the providers do, and they ignore a second registration of a gauge's callback

    def __init__(self) -> None:
        self.get_tracer = functools.lru_cache(_MAX_CACHED_PROVIDERS)(_create_tracer)
        self.get_metrics = functools.lru_cache(_MAX_CACHED_PROVIDERS)(_create_metrics)


class ProviderOverride:
    """The tracer provider that receives the spans of all runs while `testing.capture()` is active."""

    survives_fork = True

    def __init__(self) -> None:
        self.tracer_provider: trace.TracerProvider | None = None

    @contextlib.contextmanager
    def activate(self, tracer_provider: trace.TracerProvider) -> Iterator[None]:
        previous_provider = self.tracer_provider
        self.tracer_provider = tracer_provider
        try:
            yield
        finally:
            self.tracer_provider = previous_provider


def validate_provider(provider: object, parameter_name: str, method_name: str) -> None:
    if isinstance(provider, type):
        raise TypeError(f"{parameter_name} must be an instance, got the class {provider.__name__}")
    if provider is not None and not callable(getattr(provider, method_name, None)):
        raise TypeError(f"{parameter_name} must have a {method_name}() method, got {type(provider).__name__}")


def is_default_tracer_provider(provider: trace.TracerProvider) -> bool:
    return type(provider) is trace.ProxyTracerProvider


def is_default_meter_provider(provider: metrics.MeterProvider) -> bool:
    """Whether `provider` is one of the API's, which record nothing. The class of its proxy is private."""
    return type(provider).__module__.startswith("opentelemetry.metrics")


def _create_tracer(key: ProviderKey[trace.TracerProvider]) -> trace.Tracer:
    return key.provider.get_tracer(names.SCOPE, version("lanetrace-otel"), names.SCHEMA_URL)


def _create_metrics(key: ProviderKey[metrics.MeterProvider]) -> Metrics:
    return Metrics(key.provider)
