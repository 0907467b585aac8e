"""Merges the copies of one message that several spans record: a response, an answer and a tool result."""

import json
from collections.abc import Sequence

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.entries import (
    AgentEntry,
    Entry,
    MessageEntry,
    MessageKind,
    ModelCallEntry,
    NoteEntry,
    ToolCallEntry,
)
from lanetrace_otel._views.model.history import MessageHistory
from lanetrace_otel._views.model.messages import Content, parse_output_messages
from lanetrace_otel._views.model.outcomes import get_end_reason
from lanetrace_otel._views.model.span import Span


def add_answer(agent: Span, entries: list[Entry], history: MessageHistory) -> None:
    """Mark the last response as the answer. Add the answer if it differs, as when middleware wrote it."""
    answer = next((message.content for message in reversed(parse_output_messages(agent)) if message.content), None)
    last_message = find_last_message(entries)
    if answer is None:
        if last_message and not agent.event and agent.error is None:  # other tracers may not record the answer
            last_message.kind = MessageKind.ANSWER
    elif last_message and last_message.content.is_same_message(answer):
        last_message.kind = MessageKind.ANSWER
        last_message.content = choose_longer(last_message.content, answer)
    elif get_end_reason(agent) != "paused":
        history.add("assistant", answer)
        index = len(entries)
        while index and isinstance(note := entries[index - 1], NoteEntry) and note.span.start >= agent.end:
            index -= 1  # a later score follows the answer
        last_call = entries[index - 1] if index else None
        if isinstance(last_call, ToolCallEntry) and last_call.result and last_call.result.is_same_message(answer):
            last_call.result = None  # a tool with return_direct
        entries.insert(index, MessageEntry(MessageKind.ANSWER, "assistant", answer, agent))


def choose_longer(first: Content, second: Content) -> Content:
    is_better = first.is_truncated and len(second.text) >= len(first.text) and first.is_same_message(second)
    return second if is_better else first


def find_last_message(entries: Sequence[Entry]) -> MessageEntry | None:
    """Return the response or answer that `entries` end with, if they end with one."""
    for entry in reversed(entries):
        match entry:
            case MessageEntry(kind=MessageKind.ANSWER):
                return entry
            case ModelCallEntry() if entry.span.get_string(names.PURPOSE) != "middleware":
                return next((each for each in reversed(entry.messages) if each.kind is not MessageKind.REASONING), None)
            case AgentEntry():
                return find_last_message(entry.entries)
            case ToolCallEntry():
                return None
    return None


def remove_repeats_of_sub_agent(call: ToolCallEntry) -> None:
    """A handoff's arguments contain the sub-agent's question, and its result is the sub-agent's answer."""
    answer = find_last_message(call.entries)
    if answer and call.result and answer.content.is_same_message(call.result):
        answer.content = choose_longer(answer.content, call.result)
        call.result = None
    agent = next((entry for entry in call.entries if isinstance(entry, AgentEntry)), None)
    messages = [entry for entry in agent.entries if isinstance(entry, MessageEntry)] if agent else []
    question = next((message for message in messages if message.kind is MessageKind.QUESTION), None)
    if agent is None or question is None or call.arguments is None:
        return
    try:
        arguments = dict(json.loads(call.arguments.text))
    except ValueError, TypeError, RecursionError:
        return
    remaining = {}
    for key, value in arguments.items():
        if isinstance(value, str) and question.content.is_same_message(Content(value)):
            question.content = choose_longer(question.content, Content.from_value(value))
        elif value != agent.name:
            remaining[key] = value
    call.arguments = Content.from_value(remaining) if remaining else None
