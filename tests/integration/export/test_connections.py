"""TLS, proxies, cookies and connection reuse."""

import base64

import pytest
import urllib3
from opentelemetry.instrumentation.utils import is_instrumentation_enabled

from lanetrace_otel import flush
from support.agents import build_agent, get_single
from support.certificates import issue_certificates
from support.delivery import HELLO, assert_complete_runs, export_spans
from support.receivers import GrpcReceiver, HttpReceiver, wait_until


@pytest.fixture
def tls_files(tmp_path, monkeypatch):
    files = issue_certificates(tmp_path)
    for setting, name in (("CERTIFICATE", "ca"), ("CLIENT_CERTIFICATE", "client"), ("TRACES_CLIENT_KEY", "client_key")):
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{setting}", str(files[name]))
    return files


@pytest.mark.parametrize("receiver_class", [HttpReceiver, GrpcReceiver])
def test_tls_with_client_certificate(receiver_class, tls_files):
    with receiver_class(tls=tls_files) as receiver:
        build_agent(options=receiver.options).invoke(HELLO)
        assert flush()
    assert_complete_runs(receiver, 1)


@pytest.mark.parametrize("receiver_class", [HttpReceiver, GrpcReceiver])
@pytest.mark.parametrize("defect", ["unknown authority", "hostname mismatch"])
def test_server_certificate_is_verified(receiver_class, tls_files, monkeypatch, get_log_lines, defect):
    with receiver_class(tls=tls_files) as receiver:
        url = receiver.url
        if defect == "unknown authority":
            monkeypatch.delenv("OTEL_EXPORTER_OTLP_CERTIFICATE")
        else:
            url = url.replace("localhost", "127.0.0.1")
        build_agent(options={**receiver.options, "url": url}).invoke(HELLO)
        warning = get_single(wait_until(get_log_lines))
        assert "Cannot send spans" in warning
        assert receiver.protocol == "grpc" or "TLS failed" in warning
        assert receiver.attempts == 0


def test_requests_ca_bundle_applies_to_loopback(tls_files, monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_CERTIFICATE")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tls_files["ca"]))
    with HttpReceiver(tls=tls_files) as receiver:
        build_agent(options=receiver.options).invoke(HELLO)
        assert flush()
    assert_complete_runs(receiver, 1)


def test_missing_certificate_file_is_named(receiver, get_log_lines, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tmp_path / "absent.pem"))
    build_agent(options={**receiver.options, "url": receiver.url.replace("http", "https")}).invoke(HELLO)
    assert not flush()
    assert "absent.pem" in get_single(get_log_lines())


def test_proxy_is_used_for_every_request_except_to_loopback(http_receiver, monkeypatch):
    with HttpReceiver() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//user:password@"))
        remote_url = f"http://127.1:{http_receiver.port}"  # the same receiver, not recognizable as loopback
        for url in (remote_url, remote_url, http_receiver.url):
            build_agent(options={"url": url}).invoke(HELLO)
            assert flush()
    assert set(proxy.paths) == {f"{remote_url}/v1/traces"}
    assert {headers["host"] for headers in proxy.headers} == {f"127.1:{http_receiver.port}"}
    expected_authorization = f"Basic {base64.b64encode(b'user:password').decode()}"
    assert {headers["proxy-authorization"] for headers in proxy.headers} == {expected_authorization}
    assert_complete_runs(proxy, 2)
    assert_complete_runs(http_receiver, 1)
    assert "proxy-authorization" not in http_receiver.headers[0]


def test_cookie_is_returned_only_with_the_key_that_received_it(http_receiver):
    def get_cookie_header(api_key):
        export_spans({**http_receiver.options, "api_key": api_key}, 1)
        assert flush()
        return http_receiver.headers[-1].get("cookie")

    http_receiver.response_headers = {"Set-Cookie": "backend=7"}
    get_cookie_header("first")
    http_receiver.response_headers = {}
    assert [get_cookie_header("second"), get_cookie_header("first")] == [None, "backend=7"]


@pytest.mark.parametrize("warning", ["", "a response with a body"])
def test_requests_of_all_keys_reuse_one_connection(http_receiver, warning):
    http_receiver.partial_success_message = warning
    for api_key in ("first", "second", "first"):
        export_spans({**http_receiver.options, "api_key": api_key}, 1)
        assert flush()
    assert (http_receiver.attempts, len(http_receiver.connections)) == (3, 1)


def test_export_requests_suppress_instrumentation(http_receiver, monkeypatch):
    instrumentation_states = []
    urlopen = urllib3.HTTPConnectionPool.urlopen

    def record_and_open(*args, **kwargs):
        instrumentation_states.append(is_instrumentation_enabled())
        return urlopen(*args, **kwargs)

    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", record_and_open)
    build_agent(options=http_receiver.options).invoke(HELLO)
    assert flush()
    assert set(instrumentation_states) == {False}
