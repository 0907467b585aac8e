"""What a compiled graph says about itself as one of its runs starts."""

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from langgraph.constants import START
from langgraph.pregel import Pregel

from lanetrace_otel._framework.agents import AgentInfo, is_prebuilt_agent, read_agent, read_prebuilt_agent
from lanetrace_otel._framework.introspection import Caller
from lanetrace_otel._framework.metadata import get_agent_name, warn_of_framework_change
from lanetrace_otel._framework.pii import PiiRedactor

MARKER_CHANNEL = "lanetrace_otel"

_DEFAULT_GRAPH_NAME = "LangGraph"
_SUPERVISOR_MODULE = "langgraph_supervisor.supervisor"
_AGENT_INTEGRATIONS = ("langchain_create_agent", "deepagents")

# By a graph's first node, which the copies that `with_config` makes have in common. The values refer to the
# user's objects only weakly, because a callback among those may be a method of the graph's owner.
_agents: weakref.WeakKeyDictionary[object, AgentInfo] = weakref.WeakKeyDictionary()
_workflows: weakref.WeakKeyDictionary[object, WorkflowInfo] = weakref.WeakKeyDictionary()


class WorkflowInfo(NamedTuple):
    """The structure of a graph that is not an agent."""

    wrapper_nodes: frozenset[str]  # they run nothing but a subgraph
    remote_nodes: frozenset[str]
    inner_agents: tuple[weakref.ref[Pregel[Any, Any, Any, Any]], ...]  # at any depth

    def get_inner_markers(self) -> list[object]:
        return [agent.channels.get(MARKER_CHANNEL) for reference in self.inner_agents if (agent := reference())]

    def get_inner_redactors(self) -> list[PiiRedactor]:
        agents = (agent for reference in self.inner_agents if (agent := reference()))
        return [redactor for agent in agents for redactor in _describe_agent(agent).create_redactors()]


class GraphInfo(NamedTuple):
    """A compiled graph, as one of its runs starts."""

    graph: Pregel[Any, Any, Any, Any]
    is_agent: bool
    agent_name: str | None
    marker: object  # the channel that `LaneTraceMiddleware` added, or None
    has_run_id: bool
    is_async: bool

    @property
    def name(self) -> str | None:
        return self.graph.name

    @property
    def key(self) -> object:
        """A weakly referenceable object that lives as long as the graph or any copy of it."""
        return next(iter(self.graph.nodes.values()))

    def describe_agent(self) -> AgentInfo:
        return _describe_agent(self.graph)

    def describe_workflow(self) -> WorkflowInfo:
        if (info := _workflows.get(self.key)) is None:
            info = _workflows[self.key] = _read_workflow(self.graph)
        return info


def read_graph(caller: Caller) -> GraphInfo | None:
    """Return None unless `caller` is a graph that starts a run."""
    if caller.method_name not in ("stream", "astream"):
        return None
    graph = caller.runnable
    if not isinstance(graph, Pregel):
        return None
    marker = graph.channels.get(MARKER_CHANNEL)
    is_agent = _is_agent(graph)
    if marker and not (is_agent and "model" in graph.nodes):
        warn_of_framework_change("an agent is not recognized as one")
    agent_name = get_agent_name(_get_metadata(graph))
    if is_agent and agent_name is None and graph.name != _DEFAULT_GRAPH_NAME:
        agent_name = graph.name
    return GraphInfo(graph, is_agent, agent_name, marker, caller.has_run_id, caller.method_name == "astream")


def has_breakpoints(caller: Caller, info: GraphInfo) -> bool:
    return caller.has_breakpoints or bool(info.graph.interrupt_before_nodes or info.graph.interrupt_after_nodes)


def _get_metadata(graph: Pregel[Any, Any, Any, Any]) -> Mapping[str, Any]:
    return (graph.config or {}).get("metadata") or {}


def _is_agent(graph: Pregel[Any, Any, Any, Any]) -> bool:
    return _get_metadata(graph).get("ls_integration") in _AGENT_INTEGRATIONS or is_prebuilt_agent(graph.nodes)


def _describe_agent(graph: Pregel[Any, Any, Any, Any]) -> AgentInfo:
    key = next(iter(graph.nodes.values()))
    if (info := _agents.get(key)) is None:
        read = read_prebuilt_agent if is_prebuilt_agent(graph.nodes) else read_agent
        info = _agents[key] = read({name: node.bound for name, node in graph.nodes.items() if name != START})
    return info


def _read_workflow(graph: Pregel[Any, Any, Any, Any]) -> WorkflowInfo:
    actions = {name: node.bound for name, node in graph.nodes.items()}
    subgraphs = [subgraph for _, subgraph in graph.get_subgraphs(recurse=True) if isinstance(subgraph, Pregel)]
    return WorkflowInfo(
        wrapper_nodes=frozenset([START, *(name for name, action in actions.items() if _is_wrapper(action))]),
        remote_nodes=frozenset(name for name, action in actions.items() if _is_remote_graph(action)),
        inner_agents=tuple(weakref.ref(subgraph) for subgraph in subgraphs if _is_agent(subgraph)),
    )


def _is_wrapper(action: object) -> bool:
    """langgraph-supervisor calls each agent from a function of its own."""
    function_module = getattr(getattr(action, "func", None), "__module__", None)
    return isinstance(action, Pregel) or function_module == _SUPERVISOR_MODULE


def _is_remote_graph(action: object) -> bool:
    """Compares the module's name, because importing the class would load an HTTP client."""
    return type(action).__module__ == "langgraph.pregel.remote"
