"""LangChain announces agents, graphs, nodes and plain chains alike as chains. This tells them apart."""

from typing import Any

from langchain_core.runnables import Runnable

from lanetrace_otel._framework import executor
from lanetrace_otel._framework.graphs import GraphInfo, has_breakpoints, read_graph
from lanetrace_otel._framework.introspection import Caller, find_caller
from lanetrace_otel._framework.metadata import CallbackEvent, is_task, may_be_graph, warn_of_framework_change
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._tracing.agent_run import AgentRun, GenericAgentRun
from lanetrace_otel._tracing.executor_run import ExecutorRun
from lanetrace_otel._tracing.operation import Operation, State
from lanetrace_otel._tracing.run import Run
from lanetrace_otel._tracing.scope import get_instrumented_config
from lanetrace_otel._tracing.tool_call import ToolCall
from lanetrace_otel._tracing.workflow_node import WorkflowNode
from lanetrace_otel._tracing.workflow_run import WorkflowRun


def create_chain_operation(parent: Operation | None, inputs: Any, event: CallbackEvent) -> Operation:
    """In a chain's start callback: return the operation for a chain that is not a direct child of a graph."""
    name = event.get("name") or ""
    metadata = event.get("metadata") or {}
    container = parent and (parent if parent.is_container else parent.container)
    is_target = type(container) is ToolCall and container.state is State.OPEN and container.is_handoff_to(name)
    is_traced = parent is not None and parent.scope is not None
    needs_caller = parent is None or may_be_graph(metadata) or executor.is_loaded()
    caller = find_caller() if needs_caller else None
    if caller and (graph := read_graph(caller)):
        return _create_graph_run(parent, inputs, event, caller, graph, is_target=is_target)
    if caller and (executor_name := executor.get_executor_name(caller.runnable)):
        return ExecutorRun(parent, event, inputs, executor_name)
    if is_target:
        return GenericAgentRun(parent, event, inputs, None)
    if parent and type(container) is WorkflowNode and (task := container.create_task(parent, inputs, event)):
        return task
    if not is_traced and get_instrumented_config():
        operation: Operation = WorkflowRun(parent, event, inputs, None)
        caller = caller or find_caller()
    else:
        if parent and not parent.is_container and parent.run is None and is_task(name, metadata, ""):
            warn_of_framework_change("a graph's run is not recognized as one")
        operation = Operation(parent, event)
    if not is_traced and caller and isinstance(caller.runnable, Runnable) and name != caller.runnable.get_name():
        operation.set_given_name(sanitize_name(name))
    return operation


def _create_graph_run(
    parent: Operation | None, inputs: Any, event: CallbackEvent, caller: Caller, graph: GraphInfo, *, is_target: bool
) -> Run:
    run_class = AgentRun if graph.is_agent else GenericAgentRun if is_target else WorkflowRun
    run = run_class(parent, event, inputs, graph)
    if (name := event.get("name") or "") != graph.name:
        run.set_given_name(sanitize_name(name))
    run.attach_loop(caller.loop, has_breakpoints=has_breakpoints(caller, graph))
    if graph.is_async:
        run.abort_when_collected(caller.lifetime)
    return run
