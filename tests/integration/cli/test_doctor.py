"""The doctor command."""

import re
from importlib.metadata import version

import pytest
from langgraph.pregel import Pregel

from lanetrace_otel._cli import main
from support.agents import get_single


def test_doctor_shows_the_source_of_each_setting_and_masks_headers(receiver, monkeypatch, capsys):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", receiver.protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=SECRET")
    assert main(["doctor", "--url", receiver.url]) == 0
    output = capsys.readouterr().out
    assert re.search(r"headers +x-key=\[masked\] +OTEL_EXPORTER_OTLP_HEADERS", output)
    assert re.search(rf"protocol +{receiver.protocol} +OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", output)
    assert get_single(receiver.spans).trace_id in output


@pytest.mark.parametrize(
    ("fault", "cause"), [("stopped", "Connection refused"), ("key", "check api_key"), ("sampler", "drops every run")]
)
def test_doctor_names_the_cause(receiver, monkeypatch, capsys, fault, cause):
    receiver.error_status = 401
    if fault == "stopped":
        receiver.stop()
    if fault == "sampler":
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    assert main(["doctor", "--url", receiver.url, "--protocol", receiver.protocol]) == 1
    assert cause in capsys.readouterr().out


def test_doctor_shows_the_receivers_warning_and_explanation(receiver, capsys):
    arguments = ["doctor", "--url", receiver.url, "--protocol", receiver.protocol]
    receiver.partial_success_message = "this endpoint is deprecated"
    assert main(arguments) == 0
    assert "It warns: this endpoint is deprecated" in capsys.readouterr().out
    receiver.error_status = 400
    receiver.error_body = b"x-mlflow-experiment-id is required"
    assert main(arguments) == 1
    assert "x-mlflow-experiment-id is required" in capsys.readouterr().out


@pytest.mark.parametrize("mistake", ["protocol", "scheme"])
def test_doctor_detects_the_protocol_of_a_port_without_sending_headers(receiver, monkeypatch, capsys, mistake):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=SECRET")
    url = receiver.url
    protocol = receiver.protocol
    if mistake == "scheme":
        url = url.replace("http", "https")
    else:
        protocol = "http" if protocol == "grpc" else "grpc"
    assert main(["doctor", "--url", url, "--protocol", protocol]) == 1
    assert f"answers with the protocol {receiver.protocol} at {receiver.url}" in capsys.readouterr().out
    assert "SECRET" not in str(receiver.headers)


def test_doctor_fails_with_the_versions_if_langgraph_has_changed(http_receiver, monkeypatch, capsys):
    configure = Pregel.with_config

    def configure_without_metadata(graph, config):
        return configure(graph, {**config, "metadata": {}})

    monkeypatch.setattr(Pregel, "with_config", configure_without_metadata)
    assert main(["doctor", "--url", http_receiver.url]) == 1
    assert f"langgraph {version('langgraph')}" in capsys.readouterr().out
