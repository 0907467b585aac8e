"""Send a trace to Tempo: python tempo.py [URL]

For Grafana Cloud, pass the stack's OTLP URL and set OTEL_EXPORTER_OTLP_HEADERS="Authorization=Basic <credentials>".
"""

import sys

from langchain.agents import create_agent

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel.testing import ScriptedModel

url = sys.argv[1] if sys.argv[1:] else "http://localhost:4318"
tracing = LaneTraceMiddleware(url=url, project="greeter")
create_agent(ScriptedModel("Hello!"), middleware=[tracing]).invoke({"messages": "Hi"})

if not flush():
    sys.exit("The trace was not exported.")
print('In Grafana, search for { resource.service.name = "greeter" }')
