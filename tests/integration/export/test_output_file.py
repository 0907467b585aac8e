"""`output_file` and `LANETRACE_OTEL_OUTPUT_FILE` append spans to a file as OTLP JSON Lines."""

import json
import shutil
import stat
from pathlib import Path

import pytest
from opentelemetry import trace

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel._cli import main
from lanetrace_otel.testing import Captured
from support.agents import build_agent, get_single
from support.delivery import HELLO, export_spans
from support.receivers import parse_otlp_json, read_output_file, wait_until

VARIABLE = "LANETRACE_OTEL_OUTPUT_FILE"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "traces" / "runs.jsonl"


def run_and_flush(**options):
    build_agent(options=options).invoke(HELLO)
    assert flush()


@pytest.mark.parametrize("path_type", [str, Path])
def test_runs_are_appended_to_a_new_private_file(path, path_type):
    for run_count in (1, 2):
        run_and_flush(output_file=path_type(path), project="shop")
        assert len(read_output_file(path)) == 4 * run_count
    assert read_output_file(path)[0].resource["service.name"] == "shop"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.read_bytes().endswith(b"}\n")


def test_run_is_written_without_a_flush(path):
    build_agent(options={"output_file": path}).invoke(HELLO)
    wait_until(lambda: path.exists() and b"invoke_agent" in path.read_bytes())


def test_flush_on_end_writes_before_the_run_returns(path, run, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    run(build_agent(options={"output_file": path, "flush_on_end": True}))
    assert len(read_output_file(path)) == 4


def test_existing_file_keeps_its_mode_and_a_truncated_last_line_is_terminated(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_bytes(b'{"resourceSpans":[{"reso')
    path.chmod(0o644)
    export_spans({"output_file": path}, 1)
    assert flush()
    truncated_line, new_line = path.read_bytes().splitlines()
    assert truncated_line == b'{"resourceSpans":[{"reso'
    assert len(parse_otlp_json(new_line).resource_spans[0].scope_spans[0].spans) == 1
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


@pytest.mark.parametrize("change", ["rename", "truncate", "delete", "delete directory"])
def test_rotated_or_deleted_file_is_written_again(path, change):
    run_and_flush(output_file=path)
    match change:
        case "rename":
            path.rename(path.with_suffix(".1"))
        case "truncate":
            path.write_bytes(b"")
        case "delete":
            path.unlink()
        case "delete directory":
            shutil.rmtree(path.parent)
    run_and_flush(output_file=path)
    assert len(read_output_file(path)) == 4


def test_unwritable_path_warns_once_and_recovers_without_loss(path, get_log_lines):
    path.parent.write_text("a file in place of the directory")
    agent = build_agent(options={"output_file": path})
    for _ in range(3):
        assert agent.invoke(HELLO)["messages"][-1].text == "Sunny."
    wait_until(lambda: not flush(0.05) and get_log_lines())
    path.parent.unlink()
    assert flush()
    warning, recovery = get_log_lines()
    assert warning.startswith(f"WARNING Cannot send spans to {path}: Not a directory")
    assert recovery.endswith("0 were dropped.")
    assert len(read_output_file(path)) == 12


@pytest.mark.parametrize("source", ["option", "variable"])
def test_relative_path_is_resolved_once(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    if source == "variable":
        monkeypatch.setenv(VARIABLE, "runs.jsonl")
    options = {"output_file": "runs.jsonl"} if source == "option" else {}
    agent = build_agent(options=options)
    agent.invoke(HELLO)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    (agent if source == "option" else build_agent(options={"project": "other"})).invoke(HELLO)
    assert flush()
    assert len(read_output_file(tmp_path / "runs.jsonl")) == 8


@pytest.mark.parametrize("value", ["~/my runs.jsonl", '"~/my runs.jsonl"\r', " '~/my runs.jsonl' "])
def test_variable_is_cleaned_and_expanded(tmp_path, monkeypatch, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(VARIABLE, value)
    run_and_flush()
    assert len(read_output_file(tmp_path / "my runs.jsonl")) == 4


@pytest.mark.parametrize("exporter_name", ["", "otlp", "otlp_json_file", "none"])
def test_variable_overrides_standard_variables_and_global_provider(path, http_receiver, monkeypatch, exporter_name):
    captured = Captured()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: captured.tracer_provider)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporter_name)
    monkeypatch.setenv(VARIABLE, str(path))
    run_and_flush()
    assert (len(read_output_file(path)), http_receiver.attempts, captured.spans) == (4, 0, [])


def test_explicit_destination_overrides_variable(path, tmp_path, http_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    monkeypatch.setenv(VARIABLE, str(path))
    captured = Captured()
    run_and_flush(url=http_receiver.url)
    run_and_flush(api_key="key")
    run_and_flush(tracer_provider=captured.tracer_provider)
    run_and_flush(output_file=tmp_path / "other.jsonl")
    assert len(http_receiver.spans) == 8
    assert len(captured.spans) == len(read_output_file(tmp_path / "other.jsonl")) == 4
    assert not path.exists()


def test_metrics_go_to_the_environment_endpoint(path, http_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_receiver.url)
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp")
    run_and_flush(output_file=path)
    assert (len(read_output_file(path)), len(http_receiver.metrics), http_receiver.requests) == (4, 1, [])


@pytest.mark.extended
def test_line_stays_under_one_mebibyte_unless_it_holds_one_span(path):
    export_spans({"output_file": path}, 30, {"text": "\x01" * 50_000})  # six bytes each in JSON
    export_spans({"output_file": path}, 1, {"text": "x" * 2_000_000})
    assert flush()
    assert len(read_output_file(path)) == 31
    *lines, last_line = path.read_bytes().splitlines(keepends=True)
    assert max(map(len, lines)) <= 2**20
    assert len(json.loads(last_line)["resourceSpans"][0]["scopeSpans"][0]["spans"]) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"url": "http://127.0.0.1:1"},
        {"api_key": "key"},
        {"headers": {"x-team": "a"}},
        {"protocol": "grpc"},
        {"tracer_provider": trace.NoOpTracerProvider()},
    ],
    ids=get_single,
)
def test_conflicting_option_raises(path, options):
    with pytest.raises(ValueError, match=f"output_file cannot be combined with {get_single(options)}"):
        LaneTraceMiddleware(output_file=path, **options)


@pytest.mark.parametrize("value", [1, True, b"runs.jsonl", ".", "traces/", "a\0b", "http://127.0.0.1:1"])
def test_invalid_output_file_raises(value):
    with pytest.raises((TypeError, ValueError), match="output_file"):
        LaneTraceMiddleware(output_file=value)


def test_variable_that_names_a_directory_warns_once(tmp_path, monkeypatch, get_log_lines):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    run_and_flush()
    run_and_flush(project="other")
    assert f"{VARIABLE} must name a file" in get_single(get_log_lines())


@pytest.mark.parametrize("url", ["file://{}", "file:{}", "{}"])
def test_url_never_names_a_file(path, url):
    with pytest.raises(ValueError, match="url must be an http or https URL"):
        LaneTraceMiddleware(url=url.format(path))


def test_doctor_reports_the_file_and_appends_its_test_span(path, monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, str(path))
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert output.split()[:3] == ["output_file", str(path), VARIABLE]
    assert f"appended to {path}, trace {get_single(read_output_file(path)).trace_id}" in output


def test_doctor_names_the_cause_of_a_write_error(path, monkeypatch, capsys):
    path.parent.write_text("a file in place of the directory")
    monkeypatch.setenv(VARIABLE, str(path))
    assert main(["doctor"]) == 1
    assert f"{path}: Not a directory" in capsys.readouterr().out
