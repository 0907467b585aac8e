"""show, list and report against a real Jaeger, on both kinds of storage."""

import json

import pytest
import requests

from lanetrace_otel import flush
from lanetrace_otel.query import NotFoundError, open_source
from support.commands import run_command
from support.conversations import QUESTIONS, run_blocked_agents, run_support_thread
from support.receivers import wait_until
from support.servers import Jaeger
from support.trace_data import build_run, encode_otlp


@pytest.fixture(params=["memory", "badger"])
def jaeger(request, tmp_path):
    with Jaeger(tmp_path, storage=request.param) as server:
        yield server


def test_one_command_prints_a_thread_with_an_approval_and_a_failing_sub_agent(jaeger, tmp_path):
    options = {"url": f"http://{jaeger.http_address}", "project": "shop"}
    run_support_thread(**options)
    run_support_thread(thread_id="other", user_id="u-7", **options)
    assert flush()
    wait_until(lambda: jaeger.count_spans("shop") >= 2 * 16)
    traces = jaeger.find_traces("shop", **{"gen_ai.conversation.id": "t-42"})
    roots = [span for trace in traces for span in trace["spans"] if "lanetrace.run.name" in span["tags"]]
    expected_cost = sum(root["tags"]["lanetrace.total.cost_usd"] for root in roots)
    arguments = ["show", "--thread", "t-42", "--source", jaeger.query_url]

    status, text, notes = run_command(*arguments)
    assert (status, notes) == (0, "")
    assert text.splitlines()[0].startswith("Thread t-42 · 3 turns")
    assert text.splitlines()[0].endswith(f"${expected_cost:.4f}")
    assert [text.count(question) for question in QUESTIONS] == [1, 1, 1]
    assert "paused     for approval of refund" in text
    assert (
        text.index("query_ledger in billing failed: ConnectionError")
        < text.index("billing ended as raised")
        < text.index("Turn 1")
    )

    totals = run_command(*arguments, "--format", "json").parse_json()["totals"]
    assert (totals["cost_usd"], totals["error_count"]) == (pytest.approx(expected_cost), 1)
    rows = run_command("report", "--by", "user", "--source", jaeger.query_url, "--format", "json").parse_json()
    assert {row["key"]: row["run_count"] for row in rows} == {"u-42": 4, "u-7": 4}

    for trace in traces:
        markdown = run_command("show", trace["traceID"], "--source", jaeger.query_url, "--format", "markdown").stdout
        response = requests.get(f"{jaeger.query_url}/api/v3/traces/{trace['traceID']}", timeout=30)
        assert 0 < len(markdown.encode()) < len(response.content) / 5

    download = tmp_path / "download.json"
    download.write_bytes(requests.get(f"{jaeger.query_url}/api/traces", {"service": "shop"}, timeout=30).content)
    assert open_source(download).get_thread("t-42").totals == open_source(jaeger.query_url).get_thread("t-42").totals


def test_more_runs_than_one_response_holds_are_each_counted_once(jaeger):
    spans = [span for index in range(350) for span in build_run(index * 0.37, name=str(index), TAGS=["a", f"n{index}"])]
    requests.post(f"http://{jaeger.http_address}/v1/traces", json=encode_otlp(spans), timeout=30).raise_for_status()
    wait_until(lambda: jaeger.count_spans("shop") == len(spans))
    source = open_source(jaeger.query_url)
    assert [run.run_name for run in source.find_runs()] == [str(index) for index in reversed(range(350))]
    assert [run.run_name for run in source.find_runs(limit=2)] == ["349", "348"]
    assert [run.run_name for run in source.find_runs(where={"lanetrace.tags": "n7"})] == ["7"]
    assert source.get_newest_run().title == "349"
    with pytest.raises(NotFoundError):
        source.get_trace("f" * 32)


def test_unfinished_run_is_listed_and_names_its_open_call(jaeger):
    assert run_command("list", "--source", jaeger.query_url).status == 1
    with run_blocked_agents(f"http://{jaeger.http_address}", progress=0.2):
        wait_until(
            lambda: "waited on execute_tool query_db" in run_command("show", "--source", jaeger.query_url).stdout
        )
        (run,) = json.loads(run_command("list", "--source", jaeger.query_url, "--format", "json").stdout)
    assert (run["run_name"], run["duration_ms"], run["model_call_count"]) == ("report", None, 4)
