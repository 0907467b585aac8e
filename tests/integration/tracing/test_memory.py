"""The tracer does not keep an application's graphs alive."""

import gc
import weakref

import pytest
from langchain.agents.middleware import PIIMiddleware
from langgraph.graph import START, MessagesState, StateGraph

from lanetrace_otel import watch
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.recent_runs import RecentRuns
from lanetrace_otel.testing import ScriptedModel
from support.agents import build_agent


class RequestHandler:
    """Its graph refers back to it, through the detector."""

    def __init__(self):
        agent = build_agent("Hi", after=[PIIMiddleware("name", detector=self.find_names)])
        self.graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile()

    def find_names(self, text):
        return []


@pytest.mark.extended
def test_graph_is_collected_if_its_owner_is_the_detector(traced):
    get_runtime().add_service(RecentRuns(max_size=0))
    handler = RequestHandler()
    handler.graph.invoke({"messages": "Hi"})
    reference = weakref.ref(handler)
    del handler
    gc.collect()
    assert traced.spans
    assert reference() is None


@pytest.mark.extended
def test_watch_does_not_keep_the_model_of_a_finished_run(traced):
    model = ScriptedModel("Hi")
    reference = weakref.ref(model)
    with watch() as watched:
        build_agent(model=model).invoke({"messages": "Hi"})
        del model
        gc.collect()
        assert (reference(), watched.end_reason) == (None, "answered")
