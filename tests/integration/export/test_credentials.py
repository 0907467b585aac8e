"""The environment's credentials are headers only to the environment's endpoint."""

import pytest

from lanetrace_otel import flush
from support.agents import build_agent
from support.certificates import issue_certificates
from support.receivers import GrpcReceiver, HttpReceiver

PROVIDER_SOURCE = """
import os, pathlib, grpc, requests

def create_http_session():
    session = requests.Session()
    session.auth = lambda request: request.headers.update({"x-operator": "SECRET"}) or request
    return session

def create_grpc_credentials():
    tls = (pathlib.Path(os.environ[f"TEST_{name}"]).read_bytes() for name in ("ca", "client_key", "client"))
    signer = grpc.metadata_call_credentials(lambda context, callback: callback([("x-operator", "SECRET")], None))
    return grpc.composite_channel_credentials(grpc.ssl_channel_credentials(*tls), signer)
"""


def run_and_flush(timeout=30, **options):
    build_agent("Hi", options=options).invoke({"messages": "Hi"})
    return flush(timeout)


def get_operator_headers(receiver):
    return {headers.get("x-operator") for headers in receiver.headers}


@pytest.fixture(params=[HttpReceiver, GrpcReceiver], ids=["http", "grpc"])
def receiver_class(request, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param.protocol)
    return request.param


@pytest.mark.parametrize("endpoint", ["ENDPOINT", "TRACES_ENDPOINT", "METRICS_ENDPOINT", "LOGS_ENDPOINT"])
def test_tenant_url_receives_no_environment_headers(receiver_class, monkeypatch, endpoint):
    with receiver_class() as operator, receiver_class() as tenant:
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{endpoint}", operator.url)
        monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp")
        for name in ("HEADERS", "METRICS_HEADERS"):
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", "x-operator=SECRET,authorization=SECRET")
        assert run_and_flush(url=tenant.url)
        assert run_and_flush(url=tenant.url, headers={"X-Tenant": " 7\r"}, api_key="own")
    assert (len(tenant.spans), bool(tenant.metrics), operator.attempts) == (4, True, 0)
    assert "SECRET" not in str(tenant.headers)
    assert ("7", "Bearer own") in {
        (headers.get("x-tenant"), headers.get("authorization")) for headers in tenant.headers
    }


@pytest.mark.parametrize("endpoint", ["", "HTTP://127.0.0.1:{}/other/", "127.0.0.1:{}"])
def test_url_receives_environment_headers_if_endpoint_is_unset_or_has_same_origin(receiver, monkeypatch, endpoint):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.format(receiver.port))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-operator=SECRET,x-team=a")
    assert run_and_flush(**receiver.options, headers={"X-Team": "b"})
    assert {(headers["x-operator"], headers["x-team"]) for headers in receiver.headers} == {("SECRET", "b")}


@pytest.mark.parametrize("endpoint", ["https://127.0.0.1:{}", "http://localhost:{}", "no url {}"])
def test_different_scheme_or_host_is_a_different_endpoint(receiver, monkeypatch, endpoint):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.format(receiver.port))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-operator=SECRET")
    assert run_and_flush(**receiver.options)
    assert get_operator_headers(receiver) == {None}


@pytest.mark.extended
def test_client_certificate_is_presented_only_to_environment_endpoint(receiver_class, tmp_path, monkeypatch, caplog):
    files = issue_certificates(tmp_path)
    for setting, name in (("CERTIFICATE", "ca"), ("CLIENT_CERTIFICATE", "client"), ("CLIENT_KEY", "client_key")):
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{setting}", str(files[name]))
    with receiver_class(tls=files) as operator, receiver_class(tls=files) as tenant:  # both require that certificate
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", operator.url)
        assert run_and_flush(url=operator.url)
        assert not run_and_flush(0.5, url=tenant.url)
    assert (len(operator.spans), tenant.attempts) == (2, 0)


@pytest.fixture
def installed_providers(tmp_path, monkeypatch):
    (tmp_path / "test_signers.py").write_text(PROVIDER_SOURCE)
    (tmp_path / "signers-1.dist-info").mkdir()
    (tmp_path / "signers-1.dist-info/METADATA").write_text("Name: signers\nVersion: 1\n")
    entries = (
        "[opentelemetry_otlp_credential_provider]\n"
        "http = test_signers:create_http_session\n"
        "rpc = test_signers:create_grpc_credentials\n"
    )
    (tmp_path / "signers-1.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.usefixtures("installed_providers")
@pytest.mark.parametrize("signal", ["", "_TRACES"])
def test_credential_provider_signs_only_for_environment_endpoint(receiver_class, tmp_path, monkeypatch, signal):
    files = issue_certificates(tmp_path) if receiver_class is GrpcReceiver else None
    for name, path in (files or {}).items():
        monkeypatch.setenv(f"TEST_{name}", str(path))
    monkeypatch.setenv(f"OTEL_PYTHON_EXPORTER_OTLP_HTTP{signal}_CREDENTIAL_PROVIDER", "http")
    monkeypatch.setenv(f"OTEL_PYTHON_EXPORTER_OTLP_GRPC{signal}_CREDENTIAL_PROVIDER", "rpc")
    with receiver_class(tls=files) as operator, receiver_class() as tenant:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", operator.url)
        assert run_and_flush()
        assert run_and_flush(url=tenant.url)
    assert (get_operator_headers(operator), get_operator_headers(tenant)) == ({"SECRET"}, {None})


def test_missing_credential_provider_is_named(http_receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "absent")
    assert not run_and_flush(**http_receiver.options)
    assert "no installed credential provider named absent" in caplog.text
    assert http_receiver.attempts == 0
