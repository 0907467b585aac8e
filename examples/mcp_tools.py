"""An agent calls a tool on an MCP server, and the server's span joins the agent's trace.

Needs fastmcp. This file is both the agent and, in a second process, the server.
"""

import asyncio
import os
import sys


def run_server() -> None:
    from mcp.server.mcpserver import MCPServer
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    # The mcp package creates the spans. The client terminates this process, so spans are exported without batching.
    provider = TracerProvider(resource=Resource.create({"service.name": "weather-server"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    server = MCPServer("weather-server", version="1.0")

    @server.tool()
    def forecast(city: str) -> str:
        """Return the weather."""
        return f"Sunny in {city}"

    server.run()


async def run_agent() -> None:
    from fastmcp.client.transports import StdioTransport
    from langchain.agents import create_agent
    from langchain.mcp import MCPAdapter

    from lanetrace_otel import LaneTraceMiddleware
    from lanetrace_otel.testing import ScriptedModel, call

    # A stdio server inherits only a few environment variables, so pass it the exporter's.
    exporter_environment = {name: value for name, value in os.environ.items() if name.startswith("OTEL_EXPORTER_OTLP_")}
    async with MCPAdapter(StdioTransport(sys.executable, [__file__, "--serve"], env=exporter_environment)) as adapter:
        model = ScriptedModel(call("forecast", city="Oslo"), "It is sunny.")
        agent = create_agent(model, await adapter.list_tools(), middleware=[LaneTraceMiddleware()])
        result = await agent.ainvoke({"messages": "How is the weather in Oslo?"})
    print(result["messages"][-1].text)


if __name__ == "__main__":
    if "--serve" in sys.argv:
        run_server()
    else:
        asyncio.run(run_agent())
