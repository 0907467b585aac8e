"""Send a trace to Jaeger over gRPC: python jaeger.py [URL]"""

import sys

from langchain.agents import create_agent

from lanetrace_otel import LaneTraceMiddleware, flush
from lanetrace_otel.testing import ScriptedModel

url = sys.argv[1] if sys.argv[1:] else "http://localhost:4317"
tracing = LaneTraceMiddleware(url=url, protocol="grpc", project="greeter")
create_agent(ScriptedModel("Hello!"), middleware=[tracing]).invoke({"messages": "Hi"})

if not flush():
    sys.exit("The trace was not exported.")
print("Open Jaeger and choose the service 'greeter'.")
