"""The least that a tracer can add: a callback handler that does nothing, plus encoding and sending our spans."""

import contextvars
import os
from pathlib import Path

import urllib3
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_SCALAR_FIELDS = ("trace_id", "span_id", "parent_span_id", "name", "kind", "start_time_unix_nano", "end_time_unix_nano")


class _NoOpHandler(BaseCallbackHandler):
    run_inline = True

    def on_chat_model_start(self, *args, **kwargs):
        """Without this method, LangChain would format the messages as text for `on_llm_start`."""


def register_no_op_handler():
    handler = _NoOpHandler()
    register_configure_hook(contextvars.ContextVar("no_op_handler", default=handler), inheritable=True)


class SpanReplayer:
    """Encodes and sends the spans of one recorded run, from plain Python values."""

    def __init__(self, request_path):
        request = ExportTraceServiceRequest.FromString(Path(request_path).read_bytes())
        self._resource = request.resource_spans[0].resource
        self._spans = [
            ({name: getattr(span, name) for name in _SCALAR_FIELDS}, [_decode_attribute(a) for a in span.attributes])
            for resource_spans in request.resource_spans
            for scope_spans in resource_spans.scope_spans
            for span in scope_spans.spans
        ]
        self._pool = urllib3.connection_from_url(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])

    def send_runs(self, run_count):
        request = ExportTraceServiceRequest()
        add_span = request.resource_spans.add(resource=self._resource).scope_spans.add().spans.add
        for _ in range(run_count):
            for fields, attributes in self._spans:
                add_attribute = add_span(**fields).attributes.add
                for key, field_name, value in attributes:
                    any_value = add_attribute(key=key).value
                    if field_name == "array_value":
                        for element_field_name, element in value:
                            setattr(any_value.array_value.values.add(), element_field_name, element)
                    else:
                        setattr(any_value, field_name, value)
        headers = {"Content-Type": "application/x-protobuf"}
        response = self._pool.urlopen("POST", "/v1/traces", request.SerializeToString(), headers)
        assert response.status == 200


def _decode_attribute(attribute):
    return attribute.key, *_decode_value(attribute.value)


def _decode_value(any_value):
    field_name = any_value.WhichOneof("value")
    value = getattr(any_value, field_name)
    return field_name, [_decode_value(element) for element in value.values] if field_name == "array_value" else value
