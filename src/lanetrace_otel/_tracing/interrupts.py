"""Pauses: what a run waits for, which run resumes it, and what a person decided about each tool call."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from opentelemetry.trace import SpanContext

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._export.destination import Destination
from lanetrace_otel._framework import approvals
from lanetrace_otel._framework.state import ToolRequest
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._tracing.scope import RunScope
from lanetrace_otel._tracing.spans import Attributes

MAX_STORED_PAUSES = 4096
MAX_TOOL_NAMES = 256


class PausedTask(NamedTuple):
    """A graph task that has stopped for an answer. A breakpoint is between tasks, and has an empty `task_id`."""

    task_id: str
    tool_names: Sequence[str]
    gated_call_ids: tuple[str, ...]  # the calls that wait for approval
    payloads: Sequence[Any]
    origin: RunScope | None  # of the agent that asked


class StoredPause(NamedTuple):
    span_context: SpanContext
    destination: Destination
    stop_time: int
    gated_call_ids: tuple[str, ...]


class PauseStore:
    """The latest pauses of the process, so that a resumed run can link to the run that paused."""

    survives_fork = True

    def __init__(self, max_size: int = MAX_STORED_PAUSES) -> None:
        self._max_size = max_size
        self._pauses: OrderedDict[Hashable, StoredPause] = OrderedDict()  # its methods are atomic

    def __contains__(self, key: Hashable) -> bool:
        return key in self._pauses

    def add_pause(self, key: Hashable, pause: StoredPause) -> None:
        self._pauses.pop(key, None)  # so that it becomes the newest
        self._pauses[key] = pause
        if len(self._pauses) > self._max_size:
            self._pauses.popitem(last=False)

    def pop_pause(self, key: Hashable) -> StoredPause | None:
        return self._pauses.pop(key, None)


def describe_interrupt(
    task_id: str, payloads: Sequence[Any], calls: Sequence[ToolRequest], origin: RunScope | None, *, runs_tools: bool
) -> PausedTask:
    """`calls` are those that the interrupted node was given, and `runs_tools` is whether it executes them."""
    actions = approvals.get_requested_actions(payloads)
    requested = [(action["name"], action.get("args")) for action in actions]
    gated_call_ids = tuple(call["id"] for call in calls if (call["name"], call["args"]) in requested)
    return PausedTask(
        task_id, get_tool_names(actions or (calls if runs_tools else ())), gated_call_ids, payloads, origin
    )


def get_tool_names(calls: Sequence[ToolRequest]) -> list[str]:
    return [sanitize_name(call["name"]) for call in calls]


def build_pause_attributes(tasks: Sequence[PausedTask], scope: RunScope) -> Attributes:
    attributes: Attributes = {}
    if first_task_id := min(task.task_id for task in tasks):
        attributes[names.PAUSE_ID] = first_task_id
    own_tasks = [task for task in tasks if task.origin and task.origin.destination == scope.destination]
    if tool_names := [name for task in own_tasks for name in task.tool_names]:
        attributes[names.PAUSE_TOOLS] = tool_names[:MAX_TOOL_NAMES]
    return attributes


def build_payload_attributes(tasks: Sequence[PausedTask], scope: RunScope) -> Attributes:
    """Return the payloads that the agents which asked allow a span in `scope` to record."""
    policy: ContentPolicy | None = scope.content
    payloads: list[Any] = []
    for task in tasks:
        if task_policy := scope.restrict_by_origins(policy, [task.origin]):
            policy = task_policy
            payloads += task.payloads
    if policy is None or not payloads:
        return {}
    return {names.PAUSE_PAYLOAD: policy.build_json_attribute(payloads, policy.limits.arguments)}


class ResumedTask:
    """A paused task that runs again."""

    def __init__(
        self, resume: Any, value: Any, call_ids: Sequence[str], pause: StoredPause | None, scope: RunScope | None
    ) -> None:
        self.resume = resume  # as the caller gave it, for the graphs inside this task
        self.value = value  # the part of it for this task
        self.call_ids = call_ids  # its unanswered tool calls
        self.pause = pause
        self.decisions = approvals.get_decisions(value)
        self._is_matched = not self.decisions
        self._scope = scope
        self._inner_tasks: list[ResumedTask] = []

    def add_inner_task(self, task: ResumedTask) -> None:
        self._inner_tasks.append(task)

    def get_origins(self) -> list[RunScope | None]:
        """Return the scopes of the innermost resumed tasks, which are the ones that asked."""
        return [origin for task in self._inner_tasks for origin in task.get_origins()] or [self._scope]

    def match_decisions(self, output: Any) -> Mapping[str, str]:
        """Return the decision for each call id, the first time only. `output` is the node's, if it has ended."""
        if self._is_matched:
            return {}
        self._is_matched = True
        gated_ids = self.pause.gated_call_ids if self.pause else ()
        return approvals.match_decisions(self.decisions, self.call_ids, gated_ids, output)

    def discard_decisions(self) -> None:
        self._is_matched = True
