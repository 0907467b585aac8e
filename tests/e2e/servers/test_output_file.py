"""The real Collector's OTLP JSON file receiver reads what `output_file` writes."""

import yaml
from langchain_core.tools import tool
from opentelemetry import trace

from lanetrace_otel import flush
from lanetrace_otel.testing import call
from support.agents import build_agent
from support.delivery import HELLO, export_spans
from support.receivers import parse_otlp_json, wait_until
from support.servers import Collector


@tool
def annotate() -> str:
    """Add every type of value to the current span."""
    span = trace.get_current_span()
    span.set_attributes({"integer": 2**62, "float": 0.5, "infinity": float("inf"), "boolean": False, "empty": ""})
    span.set_attributes({"bytes": b"\xff\x00", "array": [1, "a"], "map": {"key": [True]}, "text": 'é🚆"\n\u2028'})
    span.add_event("event", {"key": "value"})
    span.add_link(trace.SpanContext(1, 2, is_remote=True))
    span.set_status(trace.StatusCode.ERROR, "failed")
    return "ok"


def index_spans(requests):
    return {
        span.span_id: (resource_spans.resource, scope_spans.scope, span)
        for request in requests
        for resource_spans in request.resource_spans
        for scope_spans in resource_spans.scope_spans
        for span in scope_spans.spans
    }


def test_collector_reads_every_span_after_a_truncated_line(tmp_path, http_receiver):
    path = tmp_path / "runs.jsonl"
    path.write_text('{"resourceSpans":[{"reso')
    build_agent(call("annotate"), "Done.", tools=[annotate], options={"output_file": path}).invoke(HELLO)
    export_spans({"output_file": path}, 30, {"text": "x" * 100_000})  # several times the Collector's line limit
    assert flush()
    expected = index_spans(map(parse_otlp_json, path.read_bytes().splitlines()[1:]))
    assert len(expected) == 34
    config = {
        "receivers": {
            "otlp": None,
            "otlp_json_file": {"include": [str(path)], "start_at": "beginning", "include_file_name": False},
        },
        "exporters": {"otlp_http": {"endpoint": http_receiver.url}},
        "service": {"pipelines": {"traces": {"receivers": ["otlp", "otlp_json_file"], "exporters": ["otlp_http"]}}},
    }
    config_path = tmp_path / "collector.yaml"
    config_path.write_text(yaml.dump(config))
    with Collector(tmp_path, [config_path]):
        wait_until(lambda: len(http_receiver.spans) == len(expected))
    assert index_spans(http_receiver.requests) == expected
