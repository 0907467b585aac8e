"""The nodes, tools and hooks of an agent's graph."""

import weakref
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
)

from lanetrace_otel._framework import introspection
from lanetrace_otel._framework.pii import PiiRedactor

TOOLS_NODE = "tools"

# LangChain's and deepagents' own packages. deepagents adds middleware from the last two to every agent.
_FRAMEWORK_PACKAGES = ("langchain", "deepagents", "langchain_anthropic", "langchain_aws")
_PREBUILT_MODULE = "langgraph.prebuilt.chat_agent_executor"
_PREBUILT_MODEL_NODE = "agent"
_PREBUILT_STRUCTURE_NODE = "generate_structured_response"


class Hook(Enum):
    BEFORE_AGENT = "before_agent"
    BEFORE_MODEL = "before_model"
    WRAP_MODEL_CALL = "wrap_model_call"
    AFTER_MODEL = "after_model"
    WRAP_TOOL_CALL = "wrap_tool_call"
    AFTER_AGENT = "after_agent"


_NODE_HOOKS = {hook.value: hook for hook in (Hook.BEFORE_AGENT, Hook.BEFORE_MODEL, Hook.AFTER_MODEL, Hook.AFTER_AGENT)}
_PREBUILT_HOOKS = {"pre_model_hook": Hook.BEFORE_MODEL, "post_model_hook": Hook.AFTER_MODEL}


class AgentInfo(NamedTuple):
    """The structure of an agent. A node that has no hook and is not a model or tools node is of an unknown kind."""

    model_node: str
    structured_response_node: str | None
    unwrapped_nodes: frozenset[str]  # they run only the framework's code around their calls
    hooks: Mapping[str, Hook]  # by the node that runs it; the model and tools nodes are here only if they are wrapped
    custom_hooks: Mapping[str, Hook]  # those that are defined outside the framework's packages
    limit_nodes: frozenset[str]
    tool_names: frozenset[str]
    return_direct_tools: frozenset[str]
    pii_middleware: tuple[weakref.ref[PIIMiddleware[Any, Any]], ...]

    def create_redactors(self) -> list[PiiRedactor]:
        return [PiiRedactor(middleware) for reference in self.pii_middleware if (middleware := reference())]


def read_agent(actions: Mapping[str, Any]) -> AgentInfo:
    """Read a graph from `create_agent`. `actions` has the runnable of each node."""
    hooks: dict[str, Hook] = {}
    functions: dict[str, list[object]] = {}
    for name, action in actions.items():
        if name == "model":
            hook, functions[name] = Hook.WRAP_MODEL_CALL, introspection.find_model_wrappers(action)
        elif name == TOOLS_NODE:
            hook, functions[name] = Hook.WRAP_TOOL_CALL, introspection.find_tool_wrappers(action)
        elif (suffix := name.rpartition(".")[2]) in _NODE_HOOKS:  # such a node is named `{middleware}.{hook}`
            hook, functions[name] = _NODE_HOOKS[suffix], introspection.find_node_hooks(action)
        else:
            continue
        if functions[name]:
            hooks[name] = hook
    limits = (ModelCallLimitMiddleware, ToolCallLimitMiddleware)
    pii_middleware = _select_middleware((hook for found in functions.values() for hook in found), PIIMiddleware)
    tools = _get_tools(actions)
    return AgentInfo(
        model_node="model",
        structured_response_node=None,
        unwrapped_nodes=frozenset(("model", TOOLS_NODE)).difference(hooks),
        hooks=hooks,
        custom_hooks={name: hook for name, hook in hooks.items() if any(map(_is_custom_hook, functions[name]))},
        limit_nodes=frozenset(name for name, found in functions.items() if _select_middleware(found, limits)),
        tool_names=frozenset(tools),
        return_direct_tools=frozenset(name for name, tool in tools.items() if tool.return_direct),
        pii_middleware=tuple(map(weakref.ref, pii_middleware)),
    )


def is_prebuilt_agent(nodes: Mapping[str, Any]) -> bool:
    """Whether LangGraph's `create_react_agent` built a graph. Any graph can have a node with the same name."""
    node = nodes.get(_PREBUILT_MODEL_NODE)
    return node is not None and getattr(getattr(node.bound, "func", None), "__module__", "") == _PREBUILT_MODULE


def read_prebuilt_agent(actions: Mapping[str, Any]) -> AgentInfo:
    """Read a graph from `create_react_agent`, whose hooks are always the user's."""
    hooks = {name: hook for name, hook in _PREBUILT_HOOKS.items() if name in actions}
    if TOOLS_NODE in actions and introspection.find_tool_wrappers(actions[TOOLS_NODE]):
        hooks[TOOLS_NODE] = Hook.WRAP_TOOL_CALL
    tools = _get_tools(actions)
    return AgentInfo(
        model_node=_PREBUILT_MODEL_NODE,
        structured_response_node=_PREBUILT_STRUCTURE_NODE,
        unwrapped_nodes=frozenset(),
        hooks=hooks,
        custom_hooks=hooks,
        limit_nodes=frozenset(),
        tool_names=frozenset(tools),
        return_direct_tools=frozenset(name for name, tool in tools.items() if tool.return_direct),
        pii_middleware=(),
    )


def _get_tools(actions: Mapping[str, Any]) -> Mapping[str, Any]:
    return getattr(actions.get(TOOLS_NODE), "tools_by_name", {})


def _select_middleware[M](hooks: Iterable[object], classes: type[M] | tuple[type[M], ...]) -> list[M]:
    owners = (getattr(hook, "__self__", None) for hook in hooks)
    return list({id(owner): owner for owner in owners if isinstance(owner, classes)}.values())


def _is_custom_hook(hook: Any) -> bool:
    """A hook that cannot be traced to a middleware's method counts as custom."""
    if not isinstance(getattr(hook, "__self__", None), AgentMiddleware):
        return True
    if hook.__module__ == introspection.HOOK_DECORATORS_MODULE:
        # A decorator wraps the user's function, but `dynamic_prompt` lets it change only the system prompt.
        return not hook.__qualname__.startswith(("AgentMiddleware.", "dynamic_prompt."))
    return str(hook.__module__).partition(".")[0] not in _FRAMEWORK_PACKAGES
