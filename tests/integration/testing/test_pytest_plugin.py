"""Runs pytest in a new process, where the plugin is loaded through its entry point."""

import re
import subprocess
import sys

import pytest

AGENT_TESTS = """
import pytest
from langchain.agents import create_agent

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel


def ask_agent(question):
    create_agent(ScriptedModel("Sunny in Malmö."), middleware=[LaneTraceMiddleware()]).invoke({"messages": question})


@pytest.fixture
def failing_setup(lanetrace_capture):
    ask_agent("Question from " + "setup")
    raise RuntimeError


def test_passes(lanetrace_capture):
    ask_agent("Question from " + "a passing test")
    assert lanetrace_capture.totals.model_call_count == 1


@pytest.mark.xfail
def test_fails_as_expected(lanetrace_capture):
    ask_agent("Question from " + "an expected failure")
    raise RuntimeError


@pytest.mark.parametrize("name", ["../a", "../A"])
def test_exceeds_budget(lanetrace_capture, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ask_agent(f"Question from {name}")
    assert lanetrace_capture.totals.input_tokens < 1


def test_setup_fails(failing_setup):
    pass


def test_fails_without_the_fixture():
    raise RuntimeError
"""


def run_pytest(directory, source, *arguments):
    (directory / "pytest.ini").touch()
    (directory / "test_agent.py").write_text(source, encoding="utf-8")
    plugins = ("--disable-plugin-autoload", "-p", "lanetrace_otel")
    command = [sys.executable, "-m", "pytest", *plugins, f"--basetemp={directory / 'temp'}", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", timeout=300).stdout


@pytest.mark.extended
@pytest.mark.parametrize(
    "arguments",
    [pytest.param((), id="one_process", marks=pytest.mark.extended), pytest.param(("-p", "xdist", "-n1"), id="xdist")],
)
def test_failed_tests_report_their_runs_and_save_pages(tmp_path, arguments):
    output = run_pytest(tmp_path, AGENT_TESTS, "--lanetrace-html=build/pages", *arguments)
    assert "3 failed, 1 passed, 1 xfailed, 1 error" in output
    sections = output.split(" Captured agent runs ")[1:]
    paths = [tmp_path / re.search("HTML page: (.*)", section)[1] for section in sections]
    assert sorted(paths) == sorted((tmp_path / "build/pages").iterdir())
    for origin, section, path in zip(("setup", "../a", "../A"), sections, paths, strict=True):
        for text in (section, path.read_text(encoding="utf-8")):
            assert f"Question from {origin}" in text
            assert "Sunny in Malmö." in text


@pytest.mark.extended
def test_unwritable_directory_does_not_abort_the_session(tmp_path):
    output = run_pytest(tmp_path, AGENT_TESTS, "--lanetrace-html=pytest.ini", "-k", "budget")
    assert "2 failed" in output
    assert "Question from ../a" in output
    assert "Cannot write the captured runs: FileExistsError" in output


@pytest.mark.extended
def test_plugin_imports_no_dependency_without_the_fixture(tmp_path):
    source = """
import sys

def test_imported_modules():
    prefixes = ("lanetrace", "langchain", "langgraph", "opentelemetry", "jinja2", "pydantic", "rich")
    assert {name for name in sys.modules if name.startswith(prefixes)} == {
        "lanetrace_otel",
        "lanetrace_otel._pytest_plugin",
    }
"""
    assert "1 passed" in run_pytest(tmp_path, source)
