"""Tracing has no side effect on copying, pickling or garbage collection."""

import copy
import gc
import pickle

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel.testing import ScriptedModel
from support.agents import ASK_WEATHER, build_agent, build_deep_agent, build_sub_agent, build_task_call


def test_runnable_config_can_be_copied_and_pickled(traced):
    build_agent(options={"flush_on_end": True})

    def copy_handlers(value, config):
        return [
            duplicate["callbacks"].handlers for duplicate in (copy.deepcopy(config), pickle.loads(pickle.dumps(config)))
        ]

    copied_handlers, unpickled_handlers = RunnableLambda(copy_handlers).invoke(None)
    assert copied_handlers == unpickled_handlers != []


def test_middleware_can_be_copied_and_pickled_and_hides_api_key(traced):
    original = LaneTraceMiddleware(run_name="copied", api_key="SECRET")
    for duplicate in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        create_agent(ScriptedModel("Hi"), middleware=[duplicate]).invoke({"messages": "Hi"})
    assert [root.attributes["lanetrace.run.name"] for root in traced.roots] == ["copied"] * 2
    assert "SECRET" not in f"{original!r} {vars(original)}"


@pytest.mark.extended
@pytest.mark.parametrize("method_name", ["invoke", "stream"])
def test_run_leaves_no_operation_in_reference_cycle(traced, method_name):
    """An `Operation` in a reference cycle would keep the agent's state in memory until the next collection."""
    agent = build_deep_agent(
        build_task_call("helper"), "Done.", subagents=[build_sub_agent("helper", ASK_WEATHER, "Sunny.")]
    )
    gc.collect()
    gc.disable()
    try:
        list(getattr(agent, method_name)({"messages": "Hi"}))
        live_operations = [instance for instance in gc.get_objects() if issubclass(type(instance), Operation)]
    finally:
        gc.enable()
    span_ids = {span.span_id for span in traced.spans}
    assert span_ids
    assert [
        operation
        for operation in live_operations
        if operation.span and f"{operation.span.get_span_context().span_id:016x}" in span_ids
    ] == []
