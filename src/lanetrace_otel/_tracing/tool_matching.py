"""Matches the tool messages in a node's output to the calls that the node made."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langgraph.errors import ParentCommand

from lanetrace_otel._framework.state import get_unanswered_calls, iter_tool_messages
from lanetrace_otel._tracing.node import Node, find_enclosing_node
from lanetrace_otel._tracing.tool_call import ToolCall


class AnsweredCall(NamedTuple):
    attempts: Sequence[ToolCall]  # with one call id, oldest first
    message: Any  # what the node passed on for the last attempt; None if that raised and nothing reports it

    def end_calls(self) -> None:
        """End the spans of a call that no custom hook can change."""
        for attempt in self.attempts[:-1]:
            attempt.end_with_own_result()
        self.attempts[-1].end_with_message(self.message)


def match_results(node: Node, output: Any) -> list[AnsweredCall]:
    """A call that has a message in `output` but did not run gets a span too."""
    if output is None and not (node.tool_calls or node.resumed_task):
        return []
    requests = get_unanswered_calls(node.inputs)
    if not (requests or node.tool_calls):
        return []
    if node.resumed_task and node.run.resumption:
        node.run.resumption.assign_decisions(node.resumed_task, output)
    messages = list(iter_tool_messages(output))
    messages_by_id = {message.tool_call_id: message for message in messages}
    calls = node.tool_calls.copy()
    for request in requests:
        if request["id"] in messages_by_id and request["id"] not in node.traced_call_ids:
            calls.append(ToolCall.create_skipped_call(node, request))
            calls[-1].set_result(messages_by_id[request["id"]])
    if node.run.parent and (outer_node := find_enclosing_node(node.run)):
        outer_node.add_traced_call_ids([*node.traced_call_ids, *messages_by_id])
    return _group_attempts(calls, messages)


def match_results_of_failed_node(node: Node, error: BaseException) -> list[AnsweredCall]:
    """A `ParentCommand` carries results out of the graph. After any other `error`, each call has its own."""
    messages = list(iter_tool_messages(error.args[0])) if isinstance(error, ParentCommand) else []
    return _group_attempts(node.tool_calls, messages)


def _group_attempts(calls: Sequence[ToolCall], messages: Sequence[Any]) -> list[AnsweredCall]:
    attempts_by_id: dict[str | None, list[ToolCall]] = {}
    for call in calls:
        attempts_by_id.setdefault(call.call_id, []).append(call)
    messages_by_id = {message.tool_call_id: message for message in messages}
    answered = []
    for call_id, attempts in attempts_by_id.items():
        own_message = attempts[-1].result.message if attempts[-1].result else None
        # Parallel calls can share an id, so a call's own message is preferred to another with that id.
        is_passed_on = len(attempts) > 1 and any(message is own_message for message in messages)
        answered.append(
            AnsweredCall(attempts, own_message if is_passed_on else messages_by_id.get(call_id, own_message))
        )
    return answered
