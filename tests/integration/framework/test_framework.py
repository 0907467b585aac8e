"""Each assumption of `_framework` holds on the installed versions, and a broken one gives one warning."""

import logging
import sys
import uuid

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolRetryMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager, ParentRunManager
from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnableParallel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from lanetrace_otel._framework import metadata
from lanetrace_otel._framework.agents import Hook, read_agent
from lanetrace_otel._framework.graphs import read_graph
from lanetrace_otel._framework.introspection import find_caller
from lanetrace_otel._tracing.handler import TracingHandler
from lanetrace_otel.testing import ScriptedModel
from support.agents import ASK_WEATHER, build_agent, build_deep_agent, get_single, weather

THREAD = {"configurable": {"thread_id": "t"}}


class StartRecorder(BaseCallbackHandler):
    """Records what the framework says when each chain starts."""

    run_inline = raise_error = True

    def __init__(self):
        self.events = []

    def on_chain_start(self, serialized, inputs, **event):
        caller = find_caller()
        self.events.append(event | {"graph": read_graph(caller), "caller": caller})


def invoke(runnable, *arguments):
    return runnable.invoke(*arguments)


def record_starts(run, runnable, question="Hi", **config):
    recorder = StartRecorder()
    run(runnable, question, {**config, "callbacks": [recorder]})
    return recorder.events


def describe_agent(agent):
    return read_agent({name: node.bound for name, node in agent.nodes.items()})


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def test_graph_is_found_only_on_the_stack_of_its_own_start(run, request):
    root, *nodes = record_starts(run, build_agent(name="mine"), **THREAD)
    graph = root["graph"]
    assert (graph.name, graph.agent_name, graph.is_agent) == ("mine", "mine", True)
    assert graph.marker.config.run_name is None
    assert root["caller"].lifetime is not None
    assert graph.has_run_id == ("astream_events" in request.node.name)  # which chooses one itself
    assert metadata.may_be_graph(root["metadata"])
    assert metadata.get_thread_id(root["metadata"]) == "t"
    assert [(node["graph"], node["parent_run_id"]) for node in nodes] == [(None, root["run_id"])] * 3
    assert metadata.get_agent_name(nodes[0]["metadata"]) == "mine"


def test_each_invocation_has_one_handler_that_its_children_inherit():
    def get_handlers(value, config):
        return [handler for handler in config["callbacks"].handlers if type(handler) is TracingHandler]

    build_agent()
    chain = RunnableParallel(left=get_handlers, right=get_handlers)
    first, second = (chain.invoke("Hi") for _ in range(2))
    assert get_single(first["left"]) is get_single(first["right"])
    assert get_single(first["left"]) is not get_single(second["left"])


def test_merged_configs_of_two_invocations_have_one_handler(traced):
    def run_agent(outer_config):
        return build_agent().invoke({"messages": "Hi"}, outer_config)

    build_agent()
    RunnableLambda(lambda _, config: RunnableLambda(run_agent).invoke(config, {"callbacks": []})).invoke("Hi")
    assert len(traced.spans) == 4


def test_agents_are_distinguished_from_workflows(run):
    flow = StateGraph(MessagesState).add_node("model", create_agent(ScriptedModel("Hi"))).add_edge(START, "model")
    outer, inner = (event["graph"] for event in record_starts(run, flow.compile()) if event["graph"])
    assert (outer.is_agent, outer.marker, "model" in outer.describe_workflow().wrapper_nodes) == (False, None, True)
    assert (inner.is_agent, inner.marker, "model" in inner.describe_workflow().wrapper_nodes) == (True, None, False)
    assert record_starts(run, build_deep_agent("Hi"))[0]["graph"].is_agent
    flow = StateGraph(MessagesState).add_node("a", build_agent()).add_edge(START, "a").compile()
    outer = record_starts(run, flow, run_id=uuid.uuid4())[0]["graph"]
    assert (len(outer.describe_workflow().get_inner_markers()), outer.has_run_id) == (1, True)


def test_names_steps_and_namespaces_of_agent_nodes(run):
    class Budget(ModelCallLimitMiddleware):
        pass

    decorators = (before_agent, before_model, after_model, after_agent)
    hooks = [decorator(lambda *_: None, name=decorator.__name__) for decorator in decorators]
    root, *nodes = record_starts(run, build_agent(after=[*hooks, Budget(run_limit=9)]))
    agent = root["graph"].describe_agent()
    node_names = [node["name"] for node in nodes if node["name"] not in agent.limit_nodes]
    turn = [Hook.BEFORE_MODEL, "model", Hook.AFTER_MODEL]
    expected = [Hook.BEFORE_AGENT, *turn, "tools", *turn, Hook.AFTER_AGENT]
    assert [agent.hooks.get(name, name) for name in node_names] == expected
    assert agent.custom_hooks == {f"{each.__name__}.{each.__name__}": Hook(each.__name__) for each in decorators}
    is_later = [metadata.get_step_number(node["metadata"]) > metadata.FIRST_STEP for node in nodes]
    assert is_later == [False] + [True] * (len(nodes) - 1)
    assert len({metadata.get_namespace(node["metadata"]) for node in nodes}) == len(nodes)


class AsyncOnlyHook(AgentMiddleware):
    async def awrap_model_call(self, request, handler):
        return await handler(request)


class CustomRetry(ModelRetryMiddleware):
    def wrap_model_call(self, request, handler):
        return super().wrap_model_call(request, handler)


def build_builtin_middleware():
    return [
        ModelRetryMiddleware(),
        ToolRetryMiddleware(),
        TodoListMiddleware(),
        PIIMiddleware("email"),
        HumanInTheLoopMiddleware({"weather": True}),
        SummarizationMiddleware(ScriptedModel("Summary")),
        dynamic_prompt(lambda request: "Be brief"),
    ]


def test_builtin_middleware_has_no_custom_hook():
    agent = describe_agent(build_agent(after=build_builtin_middleware()))
    assert agent.hooks
    assert agent.custom_hooks == describe_agent(build_agent()).custom_hooks == {}
    assert [redactor.pii_type for redactor in agent.create_redactors()] == ["email"]
    deep_agent = create_deep_agent(ScriptedModel("Hi"), skills=["/skills"], memory=["/notes.md"])
    assert describe_agent(deep_agent).custom_hooks == {}


@pytest.mark.parametrize("position", ["alone", "first", "last"])
@pytest.mark.parametrize(
    ("custom", "hook"),
    [
        (wrap_model_call(lambda request, handler: handler(request), name="custom"), Hook.WRAP_MODEL_CALL),
        (wrap_tool_call(lambda request, handler: handler(request), name="custom"), Hook.WRAP_TOOL_CALL),
        (AsyncOnlyHook(), Hook.WRAP_MODEL_CALL),
        (CustomRetry(), Hook.WRAP_MODEL_CALL),
    ],
)
def test_custom_hook_is_found_among_builtin_ones(custom, hook, position):
    builtin = build_builtin_middleware()
    middleware = {"alone": [custom], "first": [custom, *builtin], "last": [*builtin, custom]}[position]
    assert list(describe_agent(build_agent(after=middleware)).custom_hooks.values()) == [hook]


def test_unreadable_model_node_counts_as_custom_hook():
    agent = build_agent()
    agent.nodes["model"].bound.func = agent.nodes["model"].bound.afunc = lambda state: None
    assert describe_agent(agent).custom_hooks == {"model": Hook.WRAP_MODEL_CALL}


def test_task_is_distinguished_from_chain_in_node():
    @task
    def part(value):
        return RunnableLambda(str, name="chain").invoke(value)

    _, node, inner, chain = record_starts(invoke, entrypoint()(lambda value: part(value).result()))
    assert metadata.is_task("part", inner["metadata"], metadata.get_namespace(node["metadata"]))
    assert not metadata.is_task("chain", chain["metadata"], metadata.get_namespace(inner["metadata"]))


def test_ids_of_paused_task_and_of_its_interrupts(run):
    def ask_twice(state):
        interrupt("First?"), interrupt("Second?")

    flow = StateGraph(MessagesState).add_node(ask_twice).add_edge(START, "ask_twice").compile(InMemorySaver())
    question = "Hi"
    for _ in range(2):
        node_metadata = record_starts(run, flow, question, **THREAD)[-1]["metadata"]
        state = flow.get_state(THREAD)
        assert metadata.get_task_id(node_metadata) == get_single(state.tasks).id
        resume = {get_single(state.interrupts).id: "Yes", "0" * 32: "Another task's"}
        assert metadata.select_resume_value(resume, metadata.get_namespace(node_metadata)) == "Yes"
        question = Command(resume={get_single(state.interrupts).id: "Yes"})


def test_framework_tags_are_distinguished_from_user_tags():
    chain = RunnableParallel(a=RunnableBranch((bool, RunnableLambda(str)), str)) | RunnableLambda(str).with_retry()
    flow = StateGraph(MessagesState).add_node("n", lambda state: chain.invoke("Hi") and None)
    flow.add_conditional_edges(START, lambda state: "n")
    events = record_starts(invoke, flow.compile(), {}, tags=["mine"])
    assert {tuple(metadata.select_user_tags(event["tags"])) for event in events} == {("mine",)}
    assert len({tag for event in events for tag in event["tags"]}) > 5


def test_chain_is_found_on_the_stack_of_its_start():
    chain = RunnableLambda(str) | RunnableLambda(len)
    assert record_starts(invoke, chain)[0]["caller"].runnable is chain


def test_renamed_tag_changes_nothing(traced, monkeypatch, caplog):
    get_child = ParentRunManager.get_child
    monkeypatch.setattr(ParentRunManager, "get_child", lambda self, tag=None: get_child(self, tag and "seq:step:0"))
    build_agent().invoke({"messages": "Hi"})
    assert (len(traced.spans), get_warnings(caplog)) == (4, [])


def change_chain_starts(monkeypatch, change):
    """`change(manager, name)` may edit the manager, and may return another name."""
    start_chain = CallbackManager.on_chain_start

    def start_changed_chain(self, *arguments, name, **options):
        return start_chain(self, *arguments, name=change(self, name) or name, **options)

    monkeypatch.setattr(CallbackManager, "on_chain_start", start_changed_chain)


def test_node_of_unknown_kind_costs_no_span_and_no_warning(traced, monkeypatch, caplog):
    change_chain_starts(monkeypatch, lambda manager, name: "llm" if name == "model" else name)
    build_agent().invoke({"messages": "Hi"})
    assert (len(traced.spans), get_warnings(caplog)) == (4, [])


@pytest.mark.parametrize("key", ["ls_integration", "langgraph_step"])
def test_missing_metadata_gives_one_warning(traced, monkeypatch, caplog, key):
    # While this module is loaded, every chain is inspected, and a graph is recognized without its metadata.
    monkeypatch.delitem(sys.modules, "langchain_classic.agents.agent", raising=False)
    change_chain_starts(monkeypatch, lambda manager, name: manager.metadata.pop(key, None) and name)
    agent = build_agent(
        ASK_WEATHER, "Sunny.", tools=[weather], checkpointer=InMemorySaver(), interrupt_before=["tools"]
    )
    wrapped = agent.with_fallbacks([])
    wrapped.invoke({"messages": "Hi"}, THREAD)
    assert wrapped.invoke(Command(resume="Yes"), THREAD)["messages"][-1].text == "Sunny."
    assert "does not behave as this version expects" in get_single(get_warnings(caplog))
