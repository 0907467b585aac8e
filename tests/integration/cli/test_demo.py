"""The demo command."""

import os
import re
import subprocess

import pytest

from support import providers
from support.agents import get_single
from support.commands import EXECUTABLE, run_command


def test_demo_prints_the_received_trace_and_sends_it_to_a_backend(receiver):
    status, stdout, stderr = run_command("demo", "--url", receiver.url, "--protocol", receiver.protocol)
    assert status == 0
    assert "The model is scripted" in stderr
    root = get_single(receiver.roots)
    assert root.trace_id in stdout
    assert stdout.count(" ms") + stdout.count(" s  ") == len(receiver.spans) == 18
    input_tokens = root.attributes["lanetrace.total.input_tokens"]
    usage = f"{input_tokens:,} in, 149 out, ${root.attributes['lanetrace.total.cost_usd']:.4f}"
    assert re.search(f"invoke_agent trip-planner .* {re.escape(usage)}", stdout)
    assert "✗ LookupError: no 'hostel' in Paris" in stdout
    write_call = get_single([span for span in receiver.spans if span.name.endswith("write_file")])
    assert "/trip/notes.md" in write_call.attributes["lanetrace.label"]


@pytest.mark.extended
def test_demo_writes_an_html_page_beside_its_output(tmp_path):
    path = tmp_path / "build" / "demo.html"
    result = run_command("demo", "--format", "json", "--html-file", path)
    totals = result.parse_json()["totals"]
    assert (totals["model_call_count"], totals["tool_call_count"], totals["error_count"]) == (8, 7, 1)
    assert path.as_uri() in result.stderr
    assert "Hôtel du Marais" in path.read_text(encoding="utf-8")


@pytest.mark.extended
def test_demo_fails_when_the_backend_refuses_the_trace(http_receiver):
    http_receiver.error_status = 401
    result = run_command("demo", "--url", http_receiver.url)
    assert result.status == 1
    assert "did not reach" in result.stderr


def test_demo_refuses_an_unknown_protocol_without_a_url():
    result = run_command("demo", "--protocol", "smtp")
    assert (result.status, result.stdout) == (2, "")
    assert re.search("protocol must be .*'smtp'", result.stderr)


@pytest.mark.extended
def test_demo_ends_quietly_on_a_closed_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w") as pipe:
        process = subprocess.run([EXECUTABLE, "demo"], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 141
    assert get_single(process.stderr.splitlines()).startswith("The model is scripted")


def test_demo_uses_a_real_client(monkeypatch):
    with providers.ProviderServer() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
        result = run_command("demo", "--model", "anthropic:claude-sonnet-4-5")
    assert result.status == 0
    assert re.search("chat claude-sonnet-4-5 .* 1,200 in, 90 out", result.stdout)
