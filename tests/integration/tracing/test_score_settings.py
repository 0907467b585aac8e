"""`score()` without options follows the settings of the run that it scores."""

import asyncio
import logging
import time

import pytest

from lanetrace_otel import flush, score, watch
from support.agents import build_agent, get_single
from support.receivers import HttpReceiver, wait_until

COMMENT = "Ada was not satisfied"
EXPLANATION = "gen_ai.evaluation.explanation"
UNKNOWN_TRACEPARENT = f"00-{'ab' * 16}-{'cd' * 8}-01"


def redact_name(text):
    return text.replace("Ada", "NAME")


@pytest.fixture(autouse=True)
def default_receiver(clean_process, monkeypatch):
    with HttpReceiver() as running:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", running.url)
        yield running


def run_agent(**options):
    with watch() as watched:
        build_agent("Hi", options=options).invoke({"messages": "Hello"})
    return watched.traceparent


def get_scores(receiver):
    assert flush()
    return [span for span in receiver.spans if span.event == "score"]


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def test_score_follows_destination_and_content_setting_of_run(default_receiver, http_receiver, caplog):
    score(run_agent(url=http_receiver.url, capture_content=False), "helpful", 0, comment=COMMENT)
    assert get_scores(default_receiver) == []
    assert EXPLANATION not in get_single(get_scores(http_receiver)).attributes
    assert get_warnings(caplog) == []


def test_score_follows_project_and_redact_of_run(default_receiver):
    score(run_agent(project="shop", redact=redact_name), "helpful", 0, comment=COMMENT)
    span = get_single(get_scores(default_receiver))
    assert span.resource["service.name"] == "shop"
    assert span.attributes["lanetrace.project"] == "shop"
    assert span.attributes[EXPLANATION] == "NAME was not satisfied"


def test_each_score_uses_api_key_of_its_own_run(http_receiver):
    traceparents = {key: run_agent(url=http_receiver.url, api_key=key) for key in ("tenant-one", "tenant-two")}
    for key, traceparent in traceparents.items():
        score(f" {traceparent.upper()} ", f"for_{key[-3:]}", 1)
    assert len(get_scores(http_receiver)) == 2
    for key in traceparents:
        requests = str(http_receiver.requests_by_authorization[f"Bearer {key}"])
        assert [name for name in ("for_one", "for_two") if name in requests] == [f"for_{key[-3:]}"]


def test_explicit_options_replace_settings_of_run(default_receiver, http_receiver):
    score(run_agent(project="shop"), "helpful", 0, comment=COMMENT, url=http_receiver.url)
    assert get_single(get_scores(http_receiver)).attributes[EXPLANATION] == COMMENT
    assert get_scores(default_receiver) == []


@pytest.mark.parametrize("option", ["url", "api_key", "capture_content", "redact"])
def test_unknown_run_loses_comment_if_any_middleware_is_stricter(default_receiver, http_receiver, caplog, option):
    values = {"url": http_receiver.url, "api_key": "tenant-key", "capture_content": False, "redact": redact_name}
    run_agent(**{option: values[option]})
    for _ in range(2):
        score(UNKNOWN_TRACEPARENT, "helpful", 0, comment=COMMENT)
    assert [EXPLANATION in span.attributes for span in get_scores(default_receiver)] == [False, False]
    assert "comment" in get_single(get_warnings(caplog))


def test_unknown_run_keeps_comment_if_no_middleware_is_stricter(default_receiver, caplog):
    run_agent(project="shop")
    score(UNKNOWN_TRACEPARENT, "helpful", 0, comment=COMMENT)
    assert get_single(get_scores(default_receiver)).attributes[EXPLANATION] == COMMENT
    assert get_warnings(caplog) == []


def test_score_under_flush_on_end_does_not_block_event_loop(default_receiver):
    traceparent = run_agent(flush_on_end=True, timeout=5)

    async def score_during_outage():
        score(traceparent, "helpful", 1)
        score(traceparent, "correct", 1, flush_on_end=True, timeout=5)
        default_receiver.resume()

    # The receiver answers only after both calls return, so a call that waits for delivery takes the whole timeout.
    default_receiver.hang()
    start_time = time.monotonic()
    asyncio.run(score_during_outage())
    assert time.monotonic() - start_time < 4
    wait_until(lambda: {"evaluate helpful", "evaluate correct"} <= {span.name for span in default_receiver.spans})
