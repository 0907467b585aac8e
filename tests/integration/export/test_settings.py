"""Export options and OTEL_* variables, and the choice of destination."""

import base64
import tempfile
import threading

import pytest

from lanetrace_otel import LaneTraceMiddleware, Limits, flush
from lanetrace_otel._export.config import resolve_config
from lanetrace_otel._export.endpoints import DefaultPorts
from lanetrace_otel._export.options import ExportOptions
from lanetrace_otel._export.pipeline import Pipeline
from lanetrace_otel._runtime import get_runtime
from support.agents import build_agent, get_single, run_python
from support.receivers import GrpcReceiver, block_default_endpoint, wait_until


@pytest.mark.parametrize(
    ("url_template", "path"),
    [
        ("localhost:{}", "/v1/traces"),
        ("http://127.0.0.1:{}/", "/v1/traces"),
        ("  HTTP://LocalHost:{}\r\n", "/v1/traces"),
        ("http://127.0.0.1:{}/otlp/", "/otlp/v1/traces"),
        ("127.0.0.1:{}/v1/traces/", "/v1/traces"),
    ],
)
def test_url_is_normalized(receiver, url_template, path):
    build_agent(options={**receiver.options, "url": url_template.format(receiver.port)}).invoke({"messages": "Hi"})
    assert flush()
    assert len(receiver.spans) == 4
    assert set(receiver.paths) <= {path}


@pytest.mark.parametrize(
    ("options", "environment", "url"),
    [
        ({}, {}, "http://localhost:4318/v1/traces"),
        ({}, {"PROTOCOL": " GRPC "}, "http://localhost:4317"),
        ({}, {"ENDPOINT": '"http://a:1/"', "TRACES_ENDPOINT": ""}, "http://a:1/v1/traces"),
        ({}, {"ENDPOINT": "http://a:1", "TRACES_ENDPOINT": "http://b:2/custom"}, "http://b:2/custom"),
        ({}, {"ENDPOINT": "a:4317", "PROTOCOL": "grpc"}, "https://a:4317"),
        ({}, {"ENDPOINT": "a:4317", "PROTOCOL": "grpc", "INSECURE": "True"}, "http://a:4317"),
        ({"url": "jaeger"}, {"TRACES_ENDPOINT": "http://b:2"}, "https://jaeger/v1/traces"),
        ({"url": "jaeger"}, {"INSECURE": "true"}, "http://jaeger:4318/v1/traces"),
        ({"url": "jaeger:4318"}, {"INSECURE": "true", "ENDPOINT": "other:4318"}, "https://jaeger:4318/v1/traces"),
        ({"url": "localhost:4318"}, {"CERTIFICATE": "ca.pem"}, "https://localhost:4318/v1/traces"),
        ({"url": "http://Jaeger?a=b"}, {}, "http://jaeger/v1/traces?a=b"),
        ({"url": "jaeger:4318", "api_key": "k"}, {}, "https://jaeger:4318/v1/traces"),
        ({"url": "otlp.example.com/otlp"}, {}, "https://otlp.example.com/otlp/v1/traces"),
        ({"url": "[::1]:4318", "api_key": "k"}, {}, "http://[::1]:4318/v1/traces"),
    ],
)
def test_effective_endpoint(monkeypatch, options, environment, url):
    get_runtime().add_service(DefaultPorts())  # this test sends nothing
    for name, value in environment.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    assert resolve_config(ExportOptions(**options)).url == url


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("", 10), ("3", 3), ("120", 120), ("999", 999), ("1000", 1), ("'2500'\r", 2.5), ("soon", 10), ("-1", 10)],
)
def test_timeout_variable_is_read_as_seconds_or_milliseconds(monkeypatch, caplog, value, seconds):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", value)
    assert resolve_config(ExportOptions()).timeout == resolve_config(ExportOptions()).timeout == seconds
    assert len(caplog.messages) == (value in ("120", "999", "soon", "-1"))


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"url": url}
            for url in ("not a url", "ftp://host", "http://", "host:port", "http:/host", "http://u:SECRET@h:0")
        ),
        {"protocol": "udp"},
        {"timeout": 0},
        {"api_key": "SECRET\nx"},
        {"api_key": b"SECRET"},
        {"headers": "x-key=SECRET"},
        {"headers": {"x-key": "SECRET\r\nx-other: 1"}},
        {"headers": {"x-key=SECRET": ""}},
        {"headers": {"x-key": None}},
        {"prices": {"model": {"input": 1}}},
        {"capture_content": "false"},
        {"redact": "yes"},
        {"runname": "typo"},
    ],
)
def test_invalid_option_raises_and_is_named(options):
    with pytest.raises((ValueError, TypeError), match=get_single(options)) as raised:
        LaneTraceMiddleware(**options)
    assert "SECRET" not in str(raised.value)


def test_invalid_limit_raises():
    with pytest.raises(ValueError, match=r"Limits\.result"):
        Limits(result=-1)


def test_standard_variables_are_applied(receiver, monkeypatch, caplog):
    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": receiver.protocol,
        "OTEL_EXPORTER_OTLP_HEADERS": "X-Scope-OrgID=team%201, Authorization=Basic abc=,SECRET\r\n",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "GZIP",
        "OTEL_SERVICE_NAME": "from-environment",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        "OTEL_BSP_MAX_QUEUE_SIZE": "100",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    build_agent(options={"project": "ignored"}).invoke({"messages": "Hi"})
    assert flush()
    assert receiver.headers[0].items() >= {("x-scope-orgid", "team 1"), ("authorization", "Basic abc=")}
    assert receiver.protocol == "grpc" or receiver.headers[0]["content-encoding"] == "gzip"
    resource = receiver.spans[0].resource
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("from-environment", "test")
    assert "SECRET" not in get_single(caplog.messages)


def test_api_key_and_url_credentials_become_authorization_header(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "none")
    for credentials in ({"api_key": " abc\n"}, {"url": receiver.url.replace("//", "//me:p%40ss@")}):
        build_agent(options={**receiver.options, **credentials, "project": "shop"}).invoke({"messages": "Hi"})
        assert flush()
    authorizations = list(dict.fromkeys(headers["authorization"] for headers in receiver.headers))
    assert authorizations == ["Bearer abc", f"Basic {base64.b64encode(b'me:p@ss').decode()}"]
    assert receiver.spans[0].resource["service.name"] == "shop"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_SDK_DISABLED", "True"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_ATTRIBUTE_COUNT_LIMIT", "many"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "no url"),
    ],
)
def test_agent_works_when_environment_disables_export(http_receiver, monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    monkeypatch.setenv(name, value)
    result = build_agent().invoke({"messages": "Hi"})
    assert (result["messages"][-1].text, flush(), http_receiver.spans) == ("Sunny.", True, [])


@pytest.mark.parametrize("template", ['"{}"', "'{}'\r", " {}\r\n"])
def test_variables_are_stripped_of_quotes_and_whitespace(receiver, monkeypatch, caplog, template):
    environment = {
        "EXPORTER_OTLP_ENDPOINT": receiver.url,
        "EXPORTER_OTLP_PROTOCOL": receiver.protocol,
        "EXPORTER_OTLP_HEADERS": 'x-a=1,x-b="2"',
        "EXPORTER_OTLP_TIMEOUT": "20",
        "EXPORTER_OTLP_COMPRESSION": "gzip",
        "TRACES_EXPORTER": "otlp",
        "METRICS_EXPORTER": "otlp",
        "METRIC_EXPORT_INTERVAL": "50",
        "SERVICE_NAME": "shop",
        "RESOURCE_ATTRIBUTES": 'team=a%20b,region="north"',
        "TRACES_SAMPLER": "parentbased_traceidratio",
        "TRACES_SAMPLER_ARG": "1.0",
        "ATTRIBUTE_VALUE_LENGTH_LIMIT": "3000",
        "ATTRIBUTE_COUNT_LIMIT": "",
        "SPAN_EVENT_COUNT_LIMIT": "5",
        "BSP_MAX_EXPORT_BATCH_SIZE": "1",
        "SDK_DISABLED": "false",
    }
    for name, value in environment.items():
        monkeypatch.setenv(f"OTEL_{name}", template.format(value))
    options = {"api_key": template.format("abc"), "metadata_keys": template.format("user, tenant")}
    build_agent(options=options).invoke({"messages": "Hi"}, {"metadata": {"user": "u", "tenant": "t"}})
    wait_until(lambda: receiver.metrics)  # by the interval alone
    assert flush()
    span = receiver.spans[0]
    assert (len(receiver.spans), len(receiver.requests), caplog.messages) == (4, 4, [])
    assert receiver.headers[0].items() >= {("x-a", "1"), ("x-b", "2"), ("authorization", "Bearer abc")}
    resource = {
        key: value for key, value in span.resource.items() if not key.startswith(("telemetry.", "service.inst"))
    }
    assert resource == {"service.name": "shop", "team": "a b", "region": "north"}
    assert (span.attributes["lanetrace.metadata.user"], span.attributes["lanetrace.metadata.tenant"]) == ("u", "t")
    assert Pipeline(resolve_config(ExportOptions())).limits.max_span_attribute_length == 3000


@pytest.mark.parametrize(("sampler", "argument"), [('"always_off"', ""), ("TraceIdRatio\r", "'0'")])
def test_quoted_sampler_is_applied(http_receiver, monkeypatch, sampler, argument):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", argument)
    build_agent(options=http_receiver.options).invoke({"messages": "Hi"})
    assert (flush(), http_receiver.spans) == (True, [])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_TRACES_EXPORTER", "console"),
        ("OTEL_TRACES_EXPORTER", "otlp_json_file"),
        ("OTEL_CONFIG_FILE", "otel.yaml"),
    ],
)
def test_unsupported_exporter_sends_nothing_and_warns_once(http_receiver, monkeypatch, caplog, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    monkeypatch.setenv(name, value)
    for options in ({}, {"api_key": "abc"}):
        build_agent(options=options).invoke({"messages": "Hi"})
    assert (flush(), http_receiver.attempts) == (True, 0)
    assert name in get_single(caplog.messages)
    assert value in caplog.text
    assert ("set LANETRACE_OTEL_OUTPUT_FILE" in caplog.text) == (value == "otlp_json_file")
    build_agent(options=http_receiver.options).invoke({"messages": "Hi"})
    assert (flush(), len(http_receiver.spans)) == (True, 4)


def test_exporter_name_selects_protocol(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", f"console, otlp_proto_{receiver.protocol.partition('/')[0]}")
    build_agent().invoke({"messages": "Hi"})
    assert (flush(), len(receiver.spans)) == (True, 4)


@pytest.mark.parametrize("target", ["dns:///127.0.0.1:{port}", "unix://{path}", "unix:{path}"])
def test_grpc_target_is_supported(monkeypatch, target):
    receiver = GrpcReceiver()
    with tempfile.TemporaryDirectory() as directory:  # a Unix socket's path must be short
        receiver.unix_socket = f"{directory}/otlp"
        url = target.format(port=receiver.port, path=receiver.unix_socket)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        with receiver:
            build_agent().invoke({"messages": "Hi"})
            build_agent(options={"url": url, "protocol": "grpc"}).invoke({"messages": "Hi"})
            assert (flush(), len(receiver.spans)) == (True, 8)


@pytest.mark.extended
def test_many_middleware_instances_start_three_threads(http_receiver):
    existing_threads = set(threading.enumerate())
    for _ in range(1000):
        get_single(LaneTraceMiddleware(**http_receiver.options).state_schema.__annotations__)
    for _ in range(10):
        build_agent(options=http_receiver.options).invoke({"messages": "Hi"})
    assert flush()
    names = [thread.name for thread in set(threading.enumerate()) - existing_threads]
    exporter_names = sorted(name for name in names if not name.endswith(("(process_request_thread)", "-progress")))
    assert exporter_names == ["OtelBatchSpanRecordProcessor", "lanetrace-otel", "lanetrace-otel"]


@pytest.mark.extended
def test_global_provider_is_used_once_set_and_never_replaced(http_receiver):
    result = run_python(
        """
        import sys
        from support.agents import build_agent
        from opentelemetry import trace
        from lanetrace_otel.testing import Captured

        default_agent = build_agent()
        url_agent = build_agent(options={"url": sys.argv[1]})
        default_agent.invoke({"messages": "to the built-in exporter"})
        print(type(trace.get_tracer_provider()).__name__)
        application = Captured()
        trace.set_tracer_provider(application.tracer_provider)
        default_agent.invoke({"messages": "to the application's"})
        url_agent.invoke({"messages": "to the built-in exporter"})
        print(len(application.spans))
        """,
        http_receiver.url,
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": http_receiver.url},
    )
    assert result.stdout.split() == ["ProxyTracerProvider", "4"]
    assert len(http_receiver.roots) == 2


@pytest.mark.extended
def test_http_export_imports_no_unneeded_module(http_receiver):
    result = run_python(
        """
        import sys
        from langchain.agents import create_agent
        from langchain_core.language_models import FakeListChatModel
        from lanetrace_otel import LaneTraceMiddleware, flush

        tracing = LaneTraceMiddleware(url=sys.argv[1])
        create_agent(FakeListChatModel(responses=["Hi"]), middleware=[tracing]).invoke({"messages": "Hi"})
        print(flush(), {"deepagents", "grpc", "lanetrace_otel._cli"} & sys.modules.keys())
        """,
        http_receiver.url,
    )
    assert result.stdout == "True set()\n"


@pytest.mark.parametrize("value", ['"x-a=1","x-b=2"', "'x-a=1', 'x-b=2'\r", '"x-a=1,x-b=2"'])
def test_headers_may_be_quoted_individually_or_together(http_receiver, monkeypatch, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", value)
    build_agent(options=http_receiver.options).invoke({"messages": "Hi"})
    assert flush()
    assert http_receiver.headers[0].items() >= {("x-a", "1"), ("x-b", "2")}


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "otlp_json_http"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]
)
def test_json_over_http(http_receiver, monkeypatch, caplog, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp_json_http")
    monkeypatch.setenv(name, value)
    build_agent().invoke({"messages": "Hi"})
    assert flush()
    assert {headers["content-type"] for headers in http_receiver.headers} == {"application/json"}
    assert (len(http_receiver.spans), caplog.messages) == (4, [])
    metrics = get_single(http_receiver.metrics).resource_metrics[0].scope_metrics[0].metrics
    exemplars = [each for metric in metrics for point in metric.histogram.data_points for each in point.exemplars]
    assert {exemplar.trace_id.hex() for exemplar in exemplars} == {http_receiver.spans[0].trace_id}


def test_non_ascii_header_values_are_sent_as_their_bytes(http_receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-encoded=Jos%C3%A9,x-raw=東京,x-latin=Jos%E9")
    build_agent(options={**http_receiver.options, "headers": {"x-option": "Zoë"}}).invoke({"messages": "Hi"})
    assert flush()
    received = {name: value.encode("latin-1") for name, value in http_receiver.headers[0].items() if "x-" in name}
    expected = {
        "x-encoded": "José".encode(),
        "x-raw": "東京".encode(),
        "x-latin": b"Jos\xe9",
        "x-option": "Zoë".encode(),
    }
    assert (received, caplog.messages) == (expected, [])


def test_grpc_sends_non_ascii_values_only_in_binary_headers(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-name=Jos%C3%A9,x-name-bin=Jos%C3%A9")
    with GrpcReceiver() as receiver:
        build_agent(options=receiver.options).invoke({"messages": "Hi"})
        assert flush()
    assert receiver.headers[0]["x-name-bin"] == "José".encode()
    assert "x-name" not in receiver.headers[0]
    assert "Skipped the header x-name: gRPC" in get_single(caplog.messages)


def test_encoded_line_break_cannot_inject_a_header(http_receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-a=1%0D%0Ax-injected: 2,x-b=3")
    build_agent(options=http_receiver.options).invoke({"messages": "Hi"})
    assert flush()
    assert {name for name in http_receiver.headers[0] if name.startswith("x-")} == {"x-b"}
    assert "Skipped" in get_single(caplog.messages)


def test_blocked_default_endpoint_replaces_both_ports():
    with block_default_endpoint() as url:
        port = url.rpartition(":")[2]
        assert resolve_config(ExportOptions()).url == f"http://localhost:{port}/v1/traces"
        assert resolve_config(ExportOptions(url="localhost", protocol="grpc")).url == f"http://localhost:{port}"
