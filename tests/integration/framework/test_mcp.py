"""Tools from `langchain.mcp`, on a real server in another process."""

import asyncio
import contextlib
import socket
import subprocess
import sys

import pytest
from fastmcp.client.transports import StdioTransport

import lanetrace_otel
from lanetrace_otel.testing import call
from support.agents import ROOT, build_agent, get_single
from support.receivers import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


@pytest.fixture(params=["stdio", "http"])
def target(request, http_receiver):
    arguments = [str(ROOT / "tests/support/mcp_server.py"), http_receiver.url]
    if request.param == "stdio":
        yield StdioTransport(sys.executable, arguments, keep_alive=False)
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def is_listening():
        assert server.poll() is None
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([sys.executable, *arguments, str(port)]) as server:
        try:
            wait_until(is_listening, 120)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def run_with_tools(target, *agent_factories):
    from langchain.mcp import MCPAdapter

    async def main():
        async with MCPAdapter(target) as adapter:
            tools = await adapter.list_tools()
            for build_with_tools in agent_factories:
                await build_with_tools(tools).ainvoke({"messages": "Hello"})

    asyncio.run(main())


@pytest.mark.extended
def test_server_spans_are_children_of_tool_spans(target, http_receiver):
    script = call("forecast", city="Oslo"), call("forecast", city="Atlantis"), "Sunny."
    options = [{**http_receiver.options, "capture_content": capture_content} for capture_content in (True, False)]
    run_with_tools(
        target,
        *(
            lambda tools, agent_options=agent_options: build_agent(*script, tools=tools, options=agent_options)
            for agent_options in options
        ),
    )
    assert lanetrace_otel.flush()
    wait_until(lambda: sum(span.name == "tools/call forecast" for span in http_receiver.spans) == 4)
    with_content, without_content = [root for root in http_receiver.roots if root.event]
    for root, error in ((with_content, "Error executing tool forecast: No such city"), (without_content, "")):
        succeeded, failed = [span for span in root.children if span.name == "execute_tool forecast"]
        for span in (succeeded, failed):
            assert (
                get_single([child for child in span.children if child.name == "tools/call forecast"]).trace_id
                == root.trace_id
            )
            assert span.attributes["mcp.method.name"] == "tools/call"
            assert span.attributes["lanetrace.mcp.server_name"] == "weather-server"
            assert span.attributes["lanetrace.mcp.server_version"] == "1.2"
        assert (succeeded.error, failed.error, failed.attributes["error.type"]) == (None, error, "tool_error")


@pytest.mark.extended
def test_server_exit_during_call_is_tool_error(traced, http_receiver):
    server = StdioTransport(
        sys.executable, [str(ROOT / "tests/support/mcp_server.py"), http_receiver.url], keep_alive=False
    )
    run_with_tools(server, lambda tools: build_agent(call("forecast", city="Pompeii"), "Sorry.", tools=tools))
    assert get_single(traced.named("execute_tool forecast")).error.startswith("MCP tool 'forecast' failed with ")


@pytest.mark.parametrize("value", ["on", {"enabled": True}])
def test_user_metadata_named_mcp_is_ignored(traced, value):
    build_agent().invoke({"messages": "Hello"}, {"metadata": {"mcp": value}})
    assert "mcp.method.name" not in get_single(traced.named("execute_tool weather")).attributes
