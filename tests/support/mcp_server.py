"""An MCP server that exports its spans. Its arguments are a receiver's URL and, to serve HTTP, a port."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

server = MCPServer("weather-server", version="1.2", log_level="CRITICAL")


@server.tool()
def forecast(city: str) -> str:
    """Return the weather."""
    if city == "Atlantis":
        raise ToolError("No such city")
    if city == "Pompeii":
        os._exit(1)
    return f"Sunny in {city}"


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{sys.argv[1]}/v1/traces")))
    trace.set_tracer_provider(provider)
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
