"""Span trees as the lanes and arrows of a sequence diagram, independent of any output format."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_line
from lanetrace_otel._views.model.annotations import format_score
from lanetrace_otel._views.model.messages import Message, parse_input_messages, parse_output_messages
from lanetrace_otel._views.model.outcomes import describe_error, get_end_reason, get_unusual_outcome
from lanetrace_otel._views.model.span import AGENT_KINDS, ARGUMENT_KEYS, QUERY_KINDS, RESULT_KEYS, Span, SpanKind


class ArrowKind(StrEnum):
    QUESTION = "question"
    LLM_CALL = "llm_call"
    LLM_RESULT = "llm_result"
    TOOL_CALL = "tool_call"
    HANDOFF = "handoff"
    TOOL_RESULT = "tool_result"
    RETRIEVAL = "retrieval"
    DOCUMENTS = "documents"
    FINAL_ANSWER = "final_answer"
    ERROR = "error"
    STOPPED = "stopped"  # paused, cancelled, abandoned or rejected
    NOTE = "note"  # a step or a score; its source is its target


class Lane(NamedTuple):
    kind: str  # user, agent, workflow, model, tool or retriever
    name: str


class Arrow(NamedTuple):
    kind: ArrowKind
    span: Span
    source: Lane
    target: Lane
    text: str  # one printable line; empty with content off
    is_response: bool = False


USER_LANE = Lane("user", "User")

# For each span kind: its lane's kind, the attribute with the lane's name, and the request's and response's arrow kind.
_CALL_KINDS = {
    SpanKind.AGENT: ("agent", names.AGENT_NAME, ArrowKind.HANDOFF, ArrowKind.FINAL_ANSWER),
    SpanKind.WORKFLOW: ("workflow", names.AGENT_NAME, ArrowKind.HANDOFF, ArrowKind.FINAL_ANSWER),
    SpanKind.MODEL_CALL: ("model", names.REQUEST_MODEL, ArrowKind.LLM_CALL, ArrowKind.LLM_RESULT),
    SpanKind.TOOL_CALL: ("tool", names.TOOL_NAME, ArrowKind.TOOL_CALL, ArrowKind.TOOL_RESULT),
    SpanKind.HANDOFF: ("agent", names.TRANSFER_TARGET, ArrowKind.HANDOFF, ArrowKind.TOOL_RESULT),
    **{
        kind: ("retriever", query.name_key, ArrowKind.RETRIEVAL, ArrowKind.DOCUMENTS)
        for kind, query in QUERY_KINDS.items()
    },
}


def build_arrows(root: Span) -> list[Arrow]:
    """Return the arrows of one span tree in time order. A handoff and its sub-agent share one pair of arrows."""
    timed_arrows: list[tuple[int, int, Arrow]] = []  # the depth orders arrows that have the same time
    stack = [(root, USER_LANE, 0)]
    while stack:
        span, caller_lane, depth = stack.pop()
        lane = _get_lane(span) or caller_lane
        stack += [(child, lane, depth + 1) for child in reversed(span.children)]
        for arrow in _iter_arrows(span, caller_lane, lane):
            if arrow.is_response:
                timed_arrows.append((max(span.end, span.start + 1), -depth, arrow))
            else:
                timed_arrows.append((span.start, depth, arrow))
    return [arrow for _, _, arrow in sorted(timed_arrows, key=lambda timed_arrow: timed_arrow[:2])]


def list_lanes(arrows: Iterable[Arrow]) -> list[Lane]:
    """Return the user's lane, and then the others in the order of their first arrow."""
    return list(dict.fromkeys([USER_LANE, *(arrow.target for arrow in arrows)]))


def _get_lane(span: Span) -> Lane | None:
    if span.kind not in _CALL_KINDS:
        return None
    kind, key, _, _ = _CALL_KINDS[span.kind]
    return Lane(kind, format_line(span.get_string(key) or ("LLM" if kind == "model" else span.name), 40))


def _iter_arrows(span: Span, caller_lane: Lane, lane: Lane) -> Iterator[Arrow]:
    if span.kind is SpanKind.STEP:
        text = span.name if span.error is None else f"{span.name}: {describe_error(span)}"
        yield Arrow(ArrowKind.NOTE, span, lane, lane, format_line(text))
    elif span.kind is SpanKind.SCORE:
        yield Arrow(ArrowKind.NOTE, span, lane, lane, format_line(f"{span.name} = {format_score(span)}"))
    elif lane != caller_lane:
        _, _, request_kind, response_kind = _CALL_KINDS[span.kind]
        if caller_lane is USER_LANE and span.kind in AGENT_KINDS:
            request_kind = ArrowKind.QUESTION
        yield Arrow(request_kind, span, caller_lane, lane, format_line(_describe_request(span)))
        if not span.is_placeholder:
            kind, text = _describe_response(span, response_kind)
            yield Arrow(kind, span, lane, caller_lane, format_line(text), is_response=True)


def _describe_request(span: Span) -> str:
    if span.kind is SpanKind.MODEL_CALL:
        return ""
    agent = next((each for each in (span, *span.children[:1]) if each.kind in AGENT_KINDS), None)
    question = _describe_last_message(parse_input_messages(agent)) if agent else ""
    return question or span.get_string(*ARGUMENT_KEYS) or ""


def _describe_response(span: Span, success_kind: ArrowKind) -> tuple[ArrowKind, str]:
    if span.error is not None:
        return ArrowKind.ERROR, describe_error(span)
    if (outcome := get_unusual_outcome(span)) and outcome != "handoff":
        return ArrowKind.STOPPED, (span.kind in AGENT_KINDS and get_end_reason(span)) or outcome
    result = span.get_string(*RESULT_KEYS)
    return success_kind, result or _describe_last_message(parse_output_messages(span))


def _describe_last_message(messages: list[Message]) -> str:
    """Return the text of the last message, or else the names of the tools that it calls."""
    if not messages:
        return ""
    message = messages[-1]
    return message.content.text if message.content else ", ".join(f"{call.name}()" for call in message.tool_requests)
