"""Every example runs without an API key, and exports the attribute that it demonstrates."""

import os
import subprocess
import sys

import pytest

from support.agents import ROOT
from support.receivers import GrpcReceiver, HttpReceiver

EXPECTED_ATTRIBUTES = {
    "quick_start": ("lanetrace.run.name", "research run"),
    "jaeger": ("lanetrace.project", "greeter"),
    "tempo": ("lanetrace.project", "greeter"),
    "fastapi_service": ("lanetrace.metadata.user", "u-17"),
    "sub_agents": ("gen_ai.transfer.target.name", "poet"),
    "selector_and_todos": ("lanetrace.offered_tools", ["weather", "write_todos"]),
    "human_approval": ("lanetrace.approval.decision", "reject"),
    "feedback": ("gen_ai.evaluation.explanation", "It is Canberra"),
    "mcp_tools": ("lanetrace.mcp.server_name", "weather-server"),
}


@pytest.mark.extended
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example_exports_expected_attribute(path):
    with (GrpcReceiver if path.stem == "jaeger" else HttpReceiver)() as receiver:
        environment = {**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        subprocess.run([sys.executable, path, receiver.url], env=environment, check=True, timeout=120)
    key, value = EXPECTED_ATTRIBUTES[path.stem]
    assert value in [span.attributes.get(key) for span in receiver.spans]
    # Listing an MCP server's tools creates a separate trace.
    traces = [root for root in receiver.roots if root.attributes.get("mcp.method.name", "tools/call") == "tools/call"]
    assert len(traces) == (2 if path.stem == "human_approval" else 1)
