"""`lanetrace-otel doctor`: prints the effective settings, and checks that a span can be exported."""

import dataclasses
import itertools
import logging.handlers
from importlib.metadata import version
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain_core.tools import tool
from langsmith import tracing_context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import CAPTURE_VARIABLES, is_capture_enabled
from lanetrace_otel._environment import get_env_string
from lanetrace_otel._export.config import ExporterConfig, resolve_config
from lanetrace_otel._export.destination import find_blocking_variable
from lanetrace_otel._export.encoding import SpanEncoder
from lanetrace_otel._export.environment import describe_blocking_variable, has_otlp_exporter, is_sdk_disabled
from lanetrace_otel._export.errors import CREDENTIALS_HINT, ExportError
from lanetrace_otel._export.options import ExportOptions, Protocol, Signal
from lanetrace_otel._export.sdk_config import SdkConfig, get_sdk_config
from lanetrace_otel._export.transports import Transport
from lanetrace_otel._logging import logger
from lanetrace_otel._masking import MASK
from lanetrace_otel._views.formatting import format_line
from lanetrace_otel.testing import ScriptedModel, call, capture

_PROBE_TIMEOUT_SECONDS = 2.0
_REPORTED_PACKAGES = ("lanetrace-otel", "langchain", "langchain-core", "langgraph")
_EXPECTED_TREE = "invoke_agent check\n  chat scripted\n  execute_tool lookup\n  chat scripted"


class _SettingRow(NamedTuple):
    name: str
    value: object
    source: str | None


def run_command(url: str | None, protocol: str | None) -> int:
    options = ExportOptions(url=url, protocol=protocol)
    config = resolve_config(options)
    sdk_config = get_sdk_config("")
    for row in _build_setting_rows(config, sdk_config.resource):
        print(f"{row.name:<19} {format_line(row.value, 200):<44} {row.source or 'default'}")
    print()
    if tracing_error := _check_tracing():
        versions = ", ".join(f"{package} {version(package)}" for package in _REPORTED_PACKAGES)
        print(f"A test agent was not traced as expected, with {versions}:\n{tracing_error}")
        return 1
    if reason := _explain_disabled_export(options, sdk_config.sampler):
        print(f"No span will be sent: {reason}.")
        return 1
    return _export_test_span(config, _create_test_span(sdk_config))


def _build_setting_rows(config: ExporterConfig, resource: Resource) -> list[_SettingRow]:
    def find_set_variable(*variables: str) -> str | None:
        return next(filter(get_env_string, variables), None)

    timeout = f"{config.timeout:g} s"
    if config.output_file:
        exporter_settings = {"output_file": config.output_file, "timeout": timeout}
    else:
        exporter_settings = {
            "endpoint": config.endpoint,
            "protocol": config.protocol,
            "headers": ", ".join(f"{name}={MASK}" for name, _ in config.headers),
            "timeout": timeout,
            "compression": config.compression,
            **dataclasses.asdict(config.tls_files),
            "credential_provider": config.credential_provider,
            "output_file": "",
        }
    service_source = find_set_variable("OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES")
    sampler_name = get_env_string("OTEL_TRACES_SAMPLER") or "parentbased_always_on"
    metrics_state = "on" if has_otlp_exporter(Signal.METRICS) else "off"
    return [
        *(_SettingRow(name, value or "none", config.sources.get(name)) for name, value in exporter_settings.items()),
        _SettingRow("service", resource.attributes["service.name"], service_source),
        _SettingRow("sampler", sampler_name, find_set_variable("OTEL_TRACES_SAMPLER")),
        _SettingRow("content", "on" if is_capture_enabled() else "off", find_set_variable(*CAPTURE_VARIABLES)),
        _SettingRow("metrics", metrics_state, find_set_variable("OTEL_METRICS_EXPORTER")),
    ]


def _check_tracing() -> str | None:
    """Trace a scripted agent in memory. Return what is wrong with the installed LangChain and LangGraph, if any."""
    if is_sdk_disabled():
        return None
    lookup = tool("lookup", description="Look it up.")(lambda: "found")
    log_handler = logging.handlers.BufferingHandler(capacity=100)
    logger.addHandler(log_handler)
    try:
        with capture() as traced, tracing_context(enabled=False):
            model = ScriptedModel(call("lookup"), "Done.")
            agent: Any = create_agent(model, [lookup], middleware=[LaneTraceMiddleware(prices=False)], name="check")
            agent.invoke({"messages": "Hi"})
    finally:
        logger.removeHandler(log_handler)
    errors = [
        record.getMessage()
        for record in log_handler.buffer
        if record.levelno >= logging.ERROR or "does not behave" in record.msg
    ]
    if errors:
        return "\n".join(errors)
    return None if traced.tree() == _EXPECTED_TREE else traced.tree() or "It produced no span."


def _explain_disabled_export(options: ExportOptions, sampler: Sampler) -> str | None:
    if is_sdk_disabled():
        return "OTEL_SDK_DISABLED is true"
    if variable := find_blocking_variable(options):
        is_none = get_env_string(variable).lower() == "none"
        return f"{variable} is none" if is_none else describe_blocking_variable(variable)
    # A ratio sampler that drops both of these trace ids drops every trace.
    if all(sampler.should_sample(None, trace_id, "run").decision is Decision.DROP for trace_id in (1, 2**56 - 1)):
        return "the sampler in OTEL_TRACES_SAMPLER drops every run"
    return None


def _create_test_span(sdk_config: SdkConfig) -> ReadableSpan:
    exporter = InMemorySpanExporter()
    provider = TracerProvider(ALWAYS_ON, sdk_config.resource, shutdown_on_exit=False, span_limits=sdk_config.limits)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.get_tracer(names.SCOPE).start_span("lanetrace-otel doctor", attributes={names.RUN_NAME: "doctor"}).end()
    return exporter.get_finished_spans()[0]


def _export_test_span(config: ExporterConfig, span: ReadableSpan) -> int:
    error = _send_spans(config, [span])
    if error and error.rejected_count != 0:
        print(f"The test span did not arrive at {config.endpoint}: {config.sanitize_message(error.message)}.")
        is_endpoint_suspect = error.rejected_count is None and CREDENTIALS_HINT not in error.message
        if is_endpoint_suspect and not config.output_file and (alternative := _probe_port(config)):
            print(f"That port answers with the protocol {alternative.protocol} at {alternative.endpoint}.")
        return 1
    trace_id = f"{span.context.trace_id:032x}"
    if config.output_file:
        print(f"The test span was appended to {config.output_file}, trace {trace_id}.")
    else:
        print(f"{config.endpoint} accepted the test span, trace {trace_id}.")
    if error:
        print(f"It warns: {config.sanitize_message(error.message)}")
    return 0


def _probe_port(config: ExporterConfig) -> ExporterConfig | None:
    """Try the same host and port with each protocol, with and without TLS. This sends no span and no header."""
    paths = {Protocol.HTTP_PROTOBUF: "/v1/traces", Protocol.GRPC: ""}
    for scheme, protocol in itertools.product(("https", "http"), paths):
        if (protocol, scheme) == (config.protocol, config.origin.scheme):
            continue
        probe_config = dataclasses.replace(
            config,
            protocol=protocol,
            origin=config.origin._replace(scheme=scheme),
            path=paths[protocol],
            headers=(),
            credential_provider="",
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
        error = _send_spans(probe_config, [])
        if error is None or CREDENTIALS_HINT in error.message:
            return probe_config
    return None


def _send_spans(config: ExporterConfig, spans: list[ReadableSpan]) -> ExportError | None:
    encoder = SpanEncoder()
    return Transport(config, encoder).send_batch(list(map(encoder.encode_item, spans)), config.timeout)
