"""The built-in exporter builds its spans without the SDK's tracer, and exports the same data."""

import contextlib
import contextvars
import gc
import weakref

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from lanetrace_otel import flush
from lanetrace_otel._export.exporter import RoutingExporter
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    broken,
    build_agent,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_single,
    weather,
)
from support.receivers import HttpReceiver, wait_until

VARYING_KEY_SUFFIXES = ("duration_ms", "waited_ms", "pause.id", "pause_id", "run.id", "stacktrace")


@tool
def annotate() -> str:
    """Use the current span."""
    span = trace.get_current_span()
    span.set_attributes({"rows": 3, "kinds": ["a", "b"], "long": "x" * 100, "gen_ai.tool.type": ["own"]})
    span.add_event("queried", {"table": "t"})
    span.add_link(trace.SpanContext(1, 2, is_remote=True), {"why": "cause"})
    span.record_exception(KeyError("handled"))
    span.update_name("POST /renamed")
    return str(span.is_recording())


def build_tool_call_messages(*calls):
    return [AIMessage("", tool_calls=[{**each, "id": each["name"]}]) for each in calls]


def run_scenario(**options):
    helper = build_sub_agent(
        "helper", *build_tool_call_messages({"name": "annotate", "args": {}}), "Done.", tools=[annotate]
    )
    script = build_tool_call_messages(build_task_call("helper"), ASK_WEATHER, {"name": "broken", "args": {}})
    agent_options = {"subagents": [helper], "interrupt_on": {"weather": True}, "checkpointer": InMemorySaver()}
    lead = build_deep_agent(*script, tools=[weather, broken], options=options, **agent_options)
    config = {"configurable": {"thread_id": "t"}, "metadata": {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}}
    config["metadata"]["tracestate"] = "vendor=value"
    lead.invoke({"messages": "Hi"}, config)
    with contextlib.suppress(RuntimeError):
        lead.invoke(Command(resume={"decisions": [{"type": "approve"}]}), {"configurable": {"thread_id": "t"}})


def normalize_spans(receiver):
    """Every field of every span and of its scope, apart from times and random ids."""
    normalized_spans = []
    for scope in (
        scope for request in receiver.requests for batch in request.resource_spans for scope in batch.scope_spans
    ):
        for span in scope.spans:
            for part in (span, *span.events, *span.links):
                stable_attributes = sorted(
                    (pair for pair in part.attributes if not pair.key.endswith(VARYING_KEY_SUFFIXES)),
                    key=lambda p: p.key,
                )
                for field in part.DESCRIPTOR.fields:
                    if field.name.endswith(("_unix_nano", "_id")):
                        setattr(part, field.name, type(getattr(part, field.name))(bool(getattr(part, field.name))))
                part.ClearField("attributes")
                part.attributes.extend(stable_attributes)
            normalized_spans.append(f"{scope.scope}{scope.schema_url}{span}")
    return normalized_spans


@pytest.mark.extended
@pytest.mark.parametrize(
    "variables",
    [{}, {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "64"}, {"OTEL_TRACES_SAMPLER": "always_on"}],
    ids=["defaults", "a length limit", "a sampler that ignores the parent"],
)
def test_builtin_exporter_and_sdk_produce_the_same_otlp(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with HttpReceiver() as builtin_receiver, HttpReceiver() as sdk_receiver:
        run_scenario(**builtin_receiver.options)
        assert flush(60)
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{sdk_receiver.url}/v1/traces")))
        run_scenario(tracer_provider=provider)
    assert len(builtin_receiver.spans) == 12
    assert "execute_tool annotate" in [span.name for span in builtin_receiver.spans]
    assert normalize_spans(builtin_receiver) == normalize_spans(sdk_receiver)


@pytest.fixture
def delayed_receiver(monkeypatch, http_receiver):
    """A receiver whose spans stay in the batch processor until the flush."""
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    return http_receiver


def test_later_mutation_of_a_message_does_not_change_its_span(delayed_receiver):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 500}}
    reply = AIMessage("Hi", response_metadata={"model_name": "gpt-4o", "token_usage": usage})
    answer = build_agent(reply, options=delayed_receiver.options).invoke({"messages": "Hi"})["messages"][-1]
    answer.response_metadata["token_usage"]["prompt_tokens_details"]["cached_tokens"] += 1
    answer.response_metadata.clear()
    assert flush(60)
    chat = get_single(get_single(delayed_receiver.roots).children).attributes
    assert (chat["gen_ai.response.model"], chat["gen_ai.usage.cache_read.input_tokens"]) == ("gpt-4o", 500)


def test_background_work_does_not_change_a_finished_span(delayed_receiver):
    copied_contexts = []

    @tool
    def spawn() -> str:
        """Leave work for later."""
        copied_contexts.append(contextvars.copy_context())
        return "Later."

    def use_finished_span():
        span = trace.get_current_span()
        span.set_attribute("late", True)
        span.add_event("late")
        span.set_status(trace.StatusCode.ERROR)
        ScriptedModel("Late.").invoke("Hi")

    messages = build_agent(call("spawn"), "Done.", tools=[spawn], options=delayed_receiver.options).invoke(
        {"messages": "Hi"}
    )["messages"]
    get_single(copied_contexts).run(use_finished_span)
    assert flush(60)
    root = get_single(delayed_receiver.roots)
    tool_span = root.children[1]
    assert [span.name for span in tool_span.children] == ["chat scripted"]
    assert not {"late", "lanetrace.total.input_tokens"} & tool_span.attributes.keys()
    assert (tool_span.events, tool_span.error) == ([], None)
    expected_tokens = sum(message.usage_metadata["input_tokens"] for message in messages if message.type == "ai")
    assert root.attributes["lanetrace.total.input_tokens"] == expected_tokens


def test_queued_span_retains_no_run_metadata(http_receiver):
    class Note:
        pass

    http_receiver.error_status = 503
    note = Note()
    note_reference = weakref.ref(note)
    build_agent(options=http_receiver.options).invoke({"messages": "Hi"}, {"metadata": {"note": note}})
    del note
    assert not flush(0.2)
    wait_until(lambda: gc.collect() >= 0 and note_reference() is None)
    http_receiver.error_status = None
    assert flush(60)
    assert len(http_receiver.spans) == 4


def test_current_span_has_name_and_kind(http_receiver):
    @tool
    def inspect_span() -> str:
        """Read the current span, as a logging filter does."""
        span = trace.get_current_span()
        return f"{span.name} {span.kind.name}"

    state = build_agent(call("inspect_span"), "Done.", tools=[inspect_span], options=http_receiver.options).invoke(
        {"messages": "Hi"}
    )
    assert state["messages"][2].text == "execute_tool inspect_span INTERNAL"


def test_queued_span_retains_no_tool_artifact(delayed_receiver):
    class Cursor:
        """Such an object may have to be finalized on the thread that made it."""

    cursors = weakref.WeakSet()

    @tool(response_format="content_and_artifact")
    def query() -> tuple:
        """Open a cursor."""
        cursors.add(cursor := Cursor())
        return "Rows.", cursor

    state = build_agent(call("query"), "Done.", tools=[query], options=delayed_receiver.options).invoke(
        {"messages": "Hi"}
    )
    assert len(cursors) == 1
    del state
    gc.collect()
    assert (len(cursors), delayed_receiver.spans) == (0, [])


def export_modified_tool_span(receiver, modify_span):
    """Return the protobuf message of a tool's span, to which the tool applied `modify_span`."""

    @tool
    def modify() -> str:
        """Modify the current span."""
        modify_span(trace.get_current_span())
        return "ok"

    build_agent(call("modify"), "Done.", tools=[modify], options=receiver.options).invoke({"messages": "Hi"})
    assert flush()
    spans = [span for request in receiver.requests for span in request.resource_spans[0].scope_spans[0].spans]
    return [span for span in spans if span.name == "execute_tool modify"][-1]


@pytest.mark.parametrize("user_count", [128, 300])
def test_attribute_limit_drops_user_attributes_first_and_counts_them(http_receiver, user_count):
    library_keys = {each.key for each in export_modified_tool_span(http_receiver, lambda span: None).attributes}
    user_attributes = {f"user.{index}": index for index in range(user_count)}
    span = export_modified_tool_span(http_receiver, lambda span: span.set_attributes(user_attributes))
    assert "lanetrace.outcome" in library_keys
    assert library_keys <= {attribute.key for attribute in span.attributes}
    assert len(span.attributes) == 128
    assert span.dropped_attributes_count == len(library_keys) + user_count - 128


def test_event_and_link_limits_drop_the_oldest_and_count_them(http_receiver):
    def add_events_and_links(span):
        span.add_link(trace.INVALID_SPAN_CONTEXT)  # ignored, as in the SDK
        for index in range(1, 201):
            span.add_event(str(index))
            span.add_link(trace.SpanContext(1, index, is_remote=True))

    span = export_modified_tool_span(http_receiver, add_events_and_links)
    assert [int(event.name) for event in span.events] == list(range(73, 201))
    assert [int.from_bytes(link.span_id) for link in span.links] == list(range(73, 201))
    assert (span.dropped_events_count, span.dropped_links_count) == (72, 72)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([("ERROR", "first"), ("ERROR", None)], ("ERROR", "first")),
        ([("ERROR", "first"), ("ERROR", "second")], ("ERROR", "first")),
        ([("ERROR", None), ("ERROR", "second")], ("ERROR", "second")),
        ([("ERROR", "first"), ("UNSET", None)], ("ERROR", "first")),
        ([("ERROR", "first"), ("OK", None)], ("OK", "")),
        ([("OK", None), ("ERROR", "second")], ("OK", "")),
    ],
)
def test_repeated_set_status_follows_the_sdk(http_receiver, calls, expected):
    def set_statuses(span):
        for code, description in calls:
            span.set_status(trace.StatusCode[code], description)

    status = export_modified_tool_span(http_receiver, set_statuses).status
    assert (trace.StatusCode(status.code).name, status.message) == expected


def test_batch_processor_receives_spans_with_the_fields_of_a_readable_span(http_receiver):
    batches = []
    exporter = get_runtime().get_service(RoutingExporter)
    exporter.export = batches.append
    build_agent(options=http_receiver.options).invoke({"messages": "Hi"})
    assert flush()
    spans = [span for batch in batches for span in batch]
    assert len(spans) == 4
    properties = {name for name, value in vars(ReadableSpan).items() if isinstance(value, property)}
    fields = {name for name in properties if not name.startswith("_")} - {"instrumentation_info"}  # deprecated
    assert [field for span in spans for field in fields if not hasattr(span, field)] == []
    assert all("gen_ai.operation.name" in span.attributes for span in spans)
