"""Runs an agent beside another vendor's SDK. Arguments: the vendor, its server's URL, and an OTLP receiver's URL.

Each SDK is configured here or by test_vendors.py so that its only destination is that server.
"""

import asyncio
import logging
import sys
from urllib.parse import urlsplit

VENDOR, VENDOR_URL, RECEIVER_URL = sys.argv[1:]
ALLOWED_ADDRESSES = {("127.0.0.1", urlsplit(url).port) for url in (VENDOR_URL, RECEIVER_URL)}


def reject_other_addresses(event, arguments):
    if event == "socket.connect" and tuple(arguments[1]) not in ALLOWED_ADDRESSES:
        print(f"unexpected connection to {arguments[1]}")
        raise ConnectionRefusedError


def configure_logfire():
    import logfire

    # It exports to OTEL_EXPORTER_OTLP_ENDPOINT.
    logfire.configure(send_to_logfire=False, console=False, fleet=False)


def configure_langfuse():
    from langfuse import Langfuse

    # By default it would export only the spans that have gen_ai.* attributes, and not the application's.
    Langfuse(public_key="pk-test", secret_key="sk-test", base_url=VENDOR_URL, should_export_span=lambda span: True)


def configure_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.otlp import OTLPIntegration

    dsn = f"http://public@{urlsplit(VENDOR_URL).netloc}/1"
    sentry_sdk.init(dsn=dsn, spotlight=False, integrations=[OTLPIntegration()])


def configure_datadog():
    from ddtrace.opentelemetry import TracerProvider
    from opentelemetry import trace

    trace.set_tracer_provider(TracerProvider())


def run_agents():
    from langchain_core.tools import tool
    from opentelemetry import trace

    import lanetrace_otel
    from support.agents import build_agent

    tracer = trace.get_tracer("application")

    @tool
    def weather(city: str) -> str:
        """Tell the weather."""
        with tracer.start_as_current_span("query forecast"):
            return f"Sunny in {city}"

    for destination, options in {"provider": {}, "url": {"url": RECEIVER_URL}}.items():
        agent = build_agent(tools=[weather], name="forecaster", options=options)
        with tracer.start_as_current_span(f"request {destination} sync"):
            agent.invoke({"messages": "Hi"})
        with tracer.start_as_current_span(f"request {destination} async"):
            asyncio.run(agent.ainvoke({"messages": "Hi"}))
    assert lanetrace_otel.flush(30)


if __name__ == "__main__":
    sys.addaudithook(reject_other_addresses)
    # The test requires an empty standard output, so any warning of the library fails it.
    logging.getLogger("lanetrace_otel").addHandler(logging.StreamHandler(sys.stdout))
    logging.getLogger("opentelemetry").addHandler(logging.StreamHandler(sys.stdout))
    globals()[f"configure_{VENDOR}"]()
    run_agents()
