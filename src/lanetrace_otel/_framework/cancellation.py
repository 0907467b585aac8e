"""Tells why an async node was cancelled. Its error callback gets a `CancelledError` whatever the cause."""

import asyncio
from typing import Any, NamedTuple

from langgraph.errors import NodeCancelledError, NodeTimeoutError

from lanetrace_otel._framework.introspection import is_timed_attempt

NODE_ERRORS = (NodeTimeoutError, NodeCancelledError)  # LangGraph raises them outside the node's callbacks


class NodeTask(NamedTuple):
    """The asyncio task in which a node runs."""

    task: asyncio.Task[Any]
    supervisor: asyncio.Task[Any] | None  # if the node has a timeout, the task that waits for `task` and cancels it

    def has_timed_out(self) -> bool:
        """Any other cancellation reaches `task` through `supervisor`."""
        return self.supervisor is not None and self.task.cancelling() > 0 and self.supervisor.cancelling() == 0

    def create_error(self, node_name: str, seconds: float, *, has_raised: bool) -> Exception | None:
        """Return the error that LangGraph makes of the cancellation, or None if the run itself is being cancelled."""
        if self.has_timed_out():
            # The constructor is bypassed because it needs to know which of the node's two timeouts expired.
            return NodeTimeoutError.__new__(NodeTimeoutError, f"Node {node_name!r} timed out after {seconds:.3f}s")
        return NodeCancelledError(node_name) if has_raised and self.task.cancelling() == 0 else None


def find_node_task() -> NodeTask | None:
    """In a node's start callback: return the task that it runs in."""
    try:
        task = asyncio.current_task()
    except RuntimeError:  # a sync task of an async graph, on a thread
        return None
    if task is None or not is_timed_attempt(task.get_coro()):
        return NodeTask(task, None) if task else None
    call_graph = asyncio.capture_call_graph(task, limit=0)
    waiter = call_graph.awaited_by[0].future if call_graph and call_graph.awaited_by else None
    return NodeTask(task, waiter if isinstance(waiter, asyncio.Task) else None)
