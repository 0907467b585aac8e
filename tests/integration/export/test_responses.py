"""Rejections, partial successes and warnings from the receiver."""

import json
import logging

import pytest
from google.rpc.status_pb2 import Status

from lanetrace_otel import flush
from support.agents import build_agent, get_single
from support.delivery import HELLO, export_spans

EXPLANATION = "Missing required header: x-mlflow-experiment-id"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, Status(code=3, message=f"{EXPLANATION}, key SECRET").SerializeToString()),
        (422, json.dumps({"detail": EXPLANATION, "input": "SECRET"}).encode()),
        (500, f"{EXPLANATION}\n\x1b[2J SECRET {'padding ' * 200_000}".encode()),
    ],
    ids=["status", "json", "long text"],
)
def test_explanation_is_logged_once_truncated_and_masked(http_receiver, get_log_lines, status, body):
    http_receiver.error_status = status
    http_receiver.error_body = body
    for _ in range(2):
        build_agent(options={**http_receiver.options, "headers": {"x-team": "SECRET"}}).invoke(HELLO)
        assert not flush()
    warning = get_single(get_log_lines())
    assert EXPLANATION in warning
    assert "SECRET" not in warning
    assert warning.isprintable()
    assert len(warning) < 600


@pytest.mark.parametrize(("status", "hint"), [(401, "check api_key"), (404, "check the URL"), (302, "a redirect")])
def test_rejection_is_logged_once_without_credentials_and_not_retried(receiver, caplog, status, hint):
    if receiver.protocol == "grpc" and status == 302:
        status = 404
        hint = "UNIMPLEMENTED"
    caplog.set_level(logging.DEBUG)
    receiver.error_status = status
    url = f"{receiver.url.replace('//', '//me:SECRET@')}/SECRET0123456789abc?key=SECRET"
    agent = build_agent(options={**receiver.options, "url": url, "api_key": "SECRET"})
    for _ in range(3):
        agent.invoke(HELLO)
        assert not flush()
    warning = get_single([record.getMessage() for record in caplog.records if record.levelno >= logging.INFO])
    assert receiver.url in warning
    assert hint in warning
    assert "SECRET" not in caplog.text
    assert receiver.attempts <= 6  # a run's spans are in one batch, or in two if the timer fired during the run


def test_protocol_mismatch_is_named(receiver, get_log_lines):
    wrong_protocol = "http" if receiver.protocol == "grpc" else "grpc"
    build_agent(options={**receiver.options, "protocol": wrong_protocol}).invoke(HELLO)
    assert not flush()
    assert f"this may be {'a gRPC' if wrong_protocol == 'http' else 'an HTTP'} port" in get_log_lines()[-1]
    assert flush(0)  # no retry is pending


def test_web_page_with_status_200_is_a_rejection(http_receiver, get_log_lines):
    http_receiver.error_status = 202
    http_receiver.response_headers = {"Content-Type": "text/html"}
    http_receiver.error_body = b"<!doctype html><html></html>"
    export_spans(http_receiver.options, 1)
    assert not flush()
    assert "a web page answered" in get_single(get_log_lines())


def test_receiver_warning_is_logged_once_and_drops_nothing(receiver, get_log_lines):
    receiver.partial_success_message = "attributes were truncated for SECRET"
    for _ in range(2):
        build_agent(options={**receiver.options, "api_key": "SECRET"}).invoke(HELLO)
        assert flush()
    assert get_single(get_log_lines()).endswith("warns: attributes were truncated for [masked]")


@pytest.mark.parametrize("message_length", [0, 20_000, 4_000_000])
def test_partial_success_counts_the_rejected_spans(receiver, get_log_lines, monkeypatch, message_length):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    receiver.rejected_span_count = 2
    receiver.partial_success_message = "m" * message_length
    export_spans(receiver.options, 5)
    assert not flush()
    assert "rejected some" in get_single(get_log_lines())
    receiver.rejected_span_count = 0
    receiver.partial_success_message = ""
    export_spans(receiver.options, 1)
    assert flush()
    assert get_log_lines()[-1].endswith("2 were dropped.")
    assert receiver.attempts == 2


def test_response_above_4_mebibytes_drops_the_batch_without_retry(receiver, get_log_lines, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    receiver.partial_success_message = "m" * (4 * 2**20 + 1)
    export_spans(receiver.options, 4)
    assert not flush()
    assert "larger than" in get_single(get_log_lines())
    assert receiver.attempts == 1
    receiver.partial_success_message = ""
    export_spans(receiver.options, 1)
    assert flush()


def test_partial_success_in_json_is_counted(http_receiver, get_log_lines):
    http_receiver.rejected_span_count = 1
    export_spans({"url": http_receiver.url, "protocol": "http/json"}, 2)
    assert not flush()
    assert "rejected some" in get_single(get_log_lines())
