"""What the nodes of all graphs have in common. Only a node sees pauses, and tool calls that never ran."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphInterrupt

from lanetrace_otel._framework.agents import TOOLS_NODE
from lanetrace_otel._framework.metadata import CallbackEvent, Metadata, get_task_id
from lanetrace_otel._framework.state import ToolRequest, get_unanswered_calls
from lanetrace_otel._tracing.interrupts import PausedTask, ResumedTask, describe_interrupt
from lanetrace_otel._tracing.operation import Operation, State, ToolMatch
from lanetrace_otel._tracing.span_operation import SpanOperation
from lanetrace_otel._tracing.spans import Attributes

if TYPE_CHECKING:
    from lanetrace_otel._tracing.model_call import ModelCall
    from lanetrace_otel._tracing.run import Run
    from lanetrace_otel._tracing.tool_call import ToolCall


class CallOrigin(Enum):
    """Who made a model call in an agent's model node."""

    AGENT = auto()
    HOOK = auto()
    UNKNOWN = auto()  # it counts as the agent's only if its response becomes the node's


class Node(SpanOperation):
    """A graph's node, or a task of the functional API."""

    may_reuse_id = False

    run: Run
    resumed_task: ResumedTask | None = None
    _inner_pauses: Sequence[PausedTask] = ()
    _requested_calls: set[tuple[str, str]] | None = None  # the id and the tool name of each call that it was given

    def __init__(self, parent: Operation, event: CallbackEvent, inputs: Any) -> None:
        super().__init__(parent, event)
        self.name: str = event.get("name") or ""
        self.metadata: Metadata = event.get("metadata") or {}
        self.inputs = inputs
        self.tool_calls: list[ToolCall] = []  # they have stopped, and wait for the node's output
        self.traced_call_ids: set[str | None] = set()  # those with a span, from this node or a graph inside it

    def start(self, event: CallbackEvent) -> None:
        if self.run.resumption and self.parent is self.run:
            self.resumed_task = self.run.resumption.resume_task(self.run, self)

    def match_tool_call(self, match: ToolMatch) -> ToolMatch:
        """Find the call among those that the node was given. A node may run a tool with the arguments alone."""
        if match.call_id is not None:
            if self._requested_calls is None:
                self._requested_calls = {(call["id"], call["name"]) for call in get_unanswered_calls(self.inputs)}
            match = match._replace(is_main=(match.call_id, match.name) in self._requested_calls)
        elif untraced := self._find_untraced_requests(match.name):
            request = next((request for request in untraced if request["args"] == match.arguments), untraced[0])
            match = match._replace(call_id=request["id"], is_main=True)
        self.traced_call_ids.add(match.call_id)
        return match

    def defer_tool_call(self, call: ToolCall) -> bool:
        """Take over ending `call`. Return False if the node has stopped waiting for it."""
        if self.state is State.OPEN:
            self.tool_calls.append(call)
        return self.state is State.OPEN

    def defer_model_call(self, call: ModelCall) -> bool:
        """Take over ending `call`, if its response may become the node's."""
        return False

    def get_call_origin(self, offered_tools: Sequence[str]) -> CallOrigin:
        return CallOrigin.UNKNOWN

    def handle_model_request(self, call: ModelCall) -> Attributes:
        """The agent's own `call` has started. Return attributes for its span."""
        return {}

    def add_inner_pauses(self, tasks: Sequence[PausedTask]) -> None:
        with self.run.lock:
            self._inner_pauses = [*self._inner_pauses, *tasks]

    def add_traced_call_ids(self, call_ids: Sequence[str | None]) -> None:
        self.traced_call_ids.update(call_ids)

    def _find_untraced_requests(self, tool_name: str) -> list[ToolRequest]:
        requests = get_unanswered_calls(self.inputs)
        return [call for call in requests if call["name"] == tool_name and call["id"] not in self.traced_call_ids]

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        self._record_interrupt(error)
        super()._handle_error(error, event)

    def _record_interrupt(self, error: BaseException) -> None:
        if not (isinstance(error, GraphInterrupt) and self.parent is self.run):
            return
        task_id = get_task_id(self.metadata)
        if self._inner_pauses:  # a sub-agent's own record names its tools
            tasks = [task._replace(task_id=task_id, gated_call_ids=()) for task in self._inner_pauses]
        else:
            payloads = [interrupt.value for interrupt in error.args[0]]
            calls = get_unanswered_calls(self.inputs)
            tasks = [describe_interrupt(task_id, payloads, calls, self.scope, runs_tools=self.name == TOOLS_NODE)]
        self.run.add_paused_tasks(tasks)

    def _release_references(self) -> None:
        super()._release_references()
        self.inputs = None
        self.tool_calls = []


def find_enclosing_node(operation: Operation) -> Node | None:
    """Return the graph node that waits for `operation`."""
    for ancestor in operation.iter_ancestors():
        if ancestor.state is not State.OPEN:
            break
        if isinstance(ancestor, Node) and ancestor.parent is ancestor.run:
            return ancestor
    return None
