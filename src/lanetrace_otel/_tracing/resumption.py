"""Which paused tasks a run resumes, and what a person answered."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from langgraph.types import Command

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework import metadata as graph_metadata
from lanetrace_otel._framework.agents import TOOLS_NODE
from lanetrace_otel._framework.introspection import LoopReader
from lanetrace_otel._framework.state import get_unanswered_calls
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.interrupts import PauseStore, ResumedTask, StoredPause
from lanetrace_otel._tracing.node import Node, find_enclosing_node
from lanetrace_otel._tracing.scope import RunScope
from lanetrace_otel._tracing.spans import Attributes

if TYPE_CHECKING:
    from lanetrace_otel._tracing.run import Run


class Resumption:
    """Exists for a run that continues from a checkpoint. Its first nodes show whether that follows a pause."""

    def __init__(self, loop: LoopReader, outer_node: Node | None) -> None:
        self._lock = threading.Lock()
        self._loop: LoopReader | None = loop  # until the first node starts
        self._outer_node = outer_node  # set if this graph was paused together with the node around it
        self._first_step = 0
        self._follows_pause = False
        self._tasks: dict[str, ResumedTask] = {}
        self._decisions_by_call: dict[str, str] = {}
        self.linked_pause: StoredPause | None = None

    @classmethod
    def detect(cls, run: Run, loop: LoopReader) -> Resumption | None:
        if (run.inputs is None or isinstance(run.inputs, Command)) and run.has_thread_id():
            return cls(loop, None)
        outer_node = find_enclosing_node(run) if run.parent else None
        return cls(loop, outer_node) if outer_node and outer_node.resumed_task else None

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    def resume_task(self, run: Run, node: Node) -> ResumedTask | None:
        """As `node` starts: return its task if it is one that was paused."""
        store = get_runtime().get_service(PauseStore)
        step_number = graph_metadata.get_step_number(node.metadata)
        task_id = graph_metadata.get_task_id(node.metadata)
        with self._lock:
            if self._loop:
                self._first_step = step_number
                self._follows_pause = self._check_pause(run, node, self._loop, store)
                self._loop = None
            if step_number != self._first_step or not self._follows_pause or task_id in self._tasks:
                return self._tasks.get(task_id)
            task = self._tasks[task_id] = self._create_task(run, node, store, task_id)
            if task.pause and not self.linked_pause:
                is_same_destination = run.scope is None or run.scope.destination == task.pause.destination
                self.linked_pause = task.pause if is_same_destination else None
        if node.name == TOOLS_NODE:
            self.assign_decisions(task, None)
        return task

    def assign_decisions(self, task: ResumedTask, output: Any) -> None:
        self._decisions_by_call.update(task.match_decisions(output))

    def get_decision(self, call_id: str | None) -> str | None:
        return self._decisions_by_call.get(call_id or "")

    def build_attributes(self, start_time: int) -> Attributes:
        attributes: Attributes = {names.RESUME_PAUSE_ID: min(self._tasks)}
        if self.linked_pause:
            attributes[names.RESUME_WAITED_MS] = round((start_time - self.linked_pause.stop_time) / 1e6, 3)
        if decisions := [decision for task in self._tasks.values() for decision in task.decisions]:
            attributes[names.RESUME_DECISIONS] = decisions
        return attributes

    def build_value_attributes(self, scope: RunScope) -> Attributes:
        """Return the answers that the agents which asked allow a span in `scope` to record."""
        policy = scope.content
        values: list[Any] = []
        for task in self._tasks.values():
            task_policy = scope.restrict_by_origins(policy, task.get_origins())
            if task_policy and task.value is not None and not any(task.value is value for value in values):
                policy = task_policy
                values.append(task.value)
        if policy is None or not values:
            return {}
        value: Any = values[0] if len(values) == 1 else values
        build_attribute = policy.build_text_attribute if isinstance(value, str) else policy.build_json_attribute
        return {names.RESUME_VALUE: build_attribute(value, policy.limits.arguments)}

    def _check_pause(self, run: Run, node: Node, loop: LoopReader, store: PauseStore) -> bool:
        """A run also continues from a checkpoint after an exception or a drain, and in time travel."""
        is_stored = graph_metadata.get_task_id(node.metadata) in store
        if self._outer_node:  # a graph that starts with new input was not paused, although the node around it was
            return is_stored or self._first_step > graph_metadata.FIRST_STEP
        checkpoint = loop.read_checkpoint()
        if checkpoint.has_interrupts and (not checkpoint.is_replay or _get_resume(run.inputs) is not None):
            return True
        if checkpoint.has_errors:
            return False
        if is_stored or get_conversation_key(run) in store:
            return True
        return checkpoint.is_at_breakpoint and not checkpoint.is_replay

    def _create_task(self, run: Run, node: Node, store: PauseStore, task_id: str) -> ResumedTask:
        outer_task = self._outer_node.resumed_task if self._outer_node else None
        if outer_task and self._outer_node and (outer := self._outer_node.run.resumption):
            outer._discard_decisions(outer_task)
        resume = outer_task.resume if outer_task else _get_resume(run.inputs)
        value = graph_metadata.select_resume_value(resume, graph_metadata.get_namespace(node.metadata))
        call_ids = [call["id"] for call in get_unanswered_calls(node.inputs)]
        pause = store.pop_pause(task_id) or store.pop_pause(get_conversation_key(run))
        task = ResumedTask(resume, value, call_ids, pause, node.scope)
        if outer_task:
            outer_task.add_inner_task(task)
        return task

    def _discard_decisions(self, task: ResumedTask) -> None:
        """The decisions of `task` have turned out to be about the calls of a sub-agent inside it."""
        task.discard_decisions()
        for call_id in task.call_ids:
            self._decisions_by_call.pop(call_id, None)


def get_conversation_key(run: Run) -> Hashable:
    """Return the key under which a breakpoint, which has no task, is stored."""
    return run.graph and run.graph.name, str(graph_metadata.get_thread_id(run.metadata))


def _get_resume(inputs: Any) -> Any:
    return inputs.resume if isinstance(inputs, Command) else None
