"""An application's provider is any object with the public interface."""

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel.testing import Captured
from support.agents import build_agent
from support.delivery import HELLO, resolve_destination


class Proxy:
    """Delegates everything, and inherits from no OpenTelemetry class."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        return getattr(self._target, name)


class UnhashableProxy(Proxy):
    __hash__ = None


class AlwaysEqualProxy(Proxy):
    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class UncomparableProxy(Proxy):
    def __eq__(self, other):
        raise NotImplementedError

    def __bool__(self):
        raise NotImplementedError


class FalsyProxy(Proxy):
    def __len__(self):
        return 0


@pytest.fixture(params=[Proxy, UnhashableProxy, AlwaysEqualProxy, UncomparableProxy, FalsyProxy])
def proxy_class(request):
    return request.param


@pytest.mark.parametrize("source", ["option", "global"])
def test_each_provider_receives_its_own_spans_and_metrics(proxy_class, monkeypatch, source):
    agent = build_agent(options={"flush_on_end": True})
    for _ in range(2):
        captured = Captured()
        reader = InMemoryMetricReader()
        tracer_provider = proxy_class(captured.tracer_provider)
        meter_provider = proxy_class(MeterProvider([reader], shutdown_on_exit=False))
        if source == "option":
            agent = build_agent(options={"tracer_provider": tracer_provider, "meter_provider": meter_provider})
        else:  # the real global providers can be set only once in a process
            monkeypatch.setattr(trace, "get_tracer_provider", lambda provider=tracer_provider: provider)
            monkeypatch.setattr(metrics, "get_meter_provider", lambda provider=meter_provider: provider)
        agent.invoke(HELLO)
        agent.invoke(HELLO)
        assert len(captured.spans) == 8
        recorded_metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        durations = next(metric for metric in recorded_metrics if metric.name == "gen_ai.execute_tool.duration")
        assert [point.count for point in durations.data.data_points] == [2]


def test_url_works_beside_any_global_provider(proxy_class, http_receiver, monkeypatch):
    captured = Captured()
    tracer_provider = proxy_class(captured.tracer_provider)
    meter_provider = proxy_class(MeterProvider(shutdown_on_exit=False))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracer_provider)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meter_provider)
    build_agent(options=http_receiver.options).invoke(HELLO)
    assert flush()
    assert (len(http_receiver.spans), captured.spans) == (4, [])


def test_destinations_compare_providers_by_identity(proxy_class):
    first, second = (proxy_class(TracerProvider(shutdown_on_exit=False)) for _ in range(2))
    assert len({resolve_destination(first), resolve_destination(first, timeout=3)}) == 1
    assert resolve_destination(first) != resolve_destination(second)


def test_destinations_compare_endpoints_and_headers(http_receiver):
    destination = resolve_destination(url=http_receiver.url)
    assert destination == resolve_destination(url=f"{http_receiver.url}/v1/traces")
    assert destination != resolve_destination(url=http_receiver.url, headers={"x-tenant": "b"})


@pytest.mark.parametrize("parameter", ["tracer_provider", "meter_provider"])
@pytest.mark.parametrize("value", ["x", "", 0, object(), TracerProvider, MeterProvider])
def test_invalid_provider_raises_type_error_that_names_the_parameter(parameter, value):
    with pytest.raises(TypeError, match=parameter):
        LaneTraceMiddleware(**{parameter: value})
