"""An agent in a service that already has OpenTelemetry: its spans join the request's trace.

Needs fastapi, httpx and opentelemetry-instrumentation-fastapi.
"""

from fastapi import FastAPI
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel

# The service's existing OpenTelemetry configuration.
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
app = FastAPI()
FastAPIInstrumentor.instrument_app(app, exclude_spans=["receive", "send"])

agent = create_agent(ScriptedModel("Hello!"), middleware=[LaneTraceMiddleware(metadata_keys=["user"])])


@app.get("/ask")
async def ask(question: str, user: str) -> str:
    result = await agent.ainvoke({"messages": question}, {"metadata": {"user": user}})
    return result["messages"][-1].text


if __name__ == "__main__":
    print(TestClient(app).get("/ask", params={"question": "Hi", "user": "u-17"}).json())
