"""Detects the problems of a run. docs/reading-traces.md lists the rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby, pairwise

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import ELLIPSIS, format_count, format_duration, format_line
from lanetrace_otel._views.model.calls import Calls
from lanetrace_otel._views.model.outcomes import HEALTHY_END_REASONS, describe_error, get_end_reason
from lanetrace_otel._views.model.span import AGENT_KINDS, QUERY_KINDS, TOOL_KINDS, Span, SpanKind

MIN_IDENTICAL_CALLS = 3
MIN_CONSECUTIVE_ROUNDS = 10
MIN_CONTEXT_USED = 0.8
SLOW_SECONDS = {SpanKind.STEP: 1, SpanKind.TOOL_CALL: 10, SpanKind.MODEL_CALL: 60} | dict.fromkeys(QUERY_KINDS, 10)
_MAX_MESSAGE_LENGTH = 400

_END_REASON_DESCRIPTIONS = {
    "truncated": "its last response reached the token limit",
    "refused": "the model refused, or a content filter blocked the response",
    "empty": "its last response was empty",
    "model_failed": "the model failed, and other code answered instead",
    "limit": "it reached a call or recursion limit",
    "middleware": "middleware ended the run",
    "cancelled": "the caller cancelled it",
    "raised": "an exception ended it",
    "abandoned": "the process exited",
    "drained": "it was stopped for a shutdown",
}


class FindingKind(StrEnum):
    INCOMPLETE_TRACE = "incomplete_trace"
    ERROR = "error"
    BAD_END_REASON = "bad_end_reason"
    LOOP = "loop"
    SLOW = "slow"
    CONTEXT_PRESSURE = "context_pressure"
    PROMPT_CHANGED = "prompt_changed"


@dataclass(frozen=True, slots=True)
class Finding:
    kind: FindingKind
    span_id: str
    message: str  # one printable line


def detect_findings(
    root: Span, spans: Sequence[Span], placeholders: Sequence[Span], calls: Calls, backend_warning: str
) -> list[Finding]:
    """Return the findings of one run, in the order of `FindingKind`."""
    return [
        *_detect_missing_spans(root, placeholders, calls, backend_warning),
        *(_report(FindingKind.ERROR, span, f"{_locate(span)} failed: {describe_error(span)}") for span in calls.errors),
        *_detect_bad_end_reasons(spans),
        *_detect_identical_calls(calls.tool_calls),
        *(finding for span in (*spans, *placeholders) for finding in _detect_consecutive_calls(span)),
        *_detect_slow_spans(spans, calls),
        *_detect_context_pressure(calls.model_calls),
        *(finding for group in _group_agent_calls(calls.model_calls) for finding in _detect_prompt_changes(group)),
    ]


def detect_prompt_changes_between_runs(runs: Iterable[Calls]) -> Iterator[Finding]:
    """Compare each agent's first prompt in a run with its last prompt in the earlier runs of a thread."""
    last_calls: dict[str | None, Span] = {}
    for calls in runs:
        groups = _group_agent_calls(calls.model_calls)
        for first_call, *_ in groups:
            if earlier_call := last_calls.pop(first_call.get_string(names.AGENT_NAME), None):
                yield from _detect_prompt_changes([earlier_call, first_call], "since its previous run")
        last_calls |= {group[-1].get_string(names.AGENT_NAME): group[-1] for group in groups}


def describe_wait(root: Span) -> str | None:
    """Name the call that an unfinished run was waiting on at its newest progress span."""
    progress = next((span for span in reversed(root.children) if span.kind is SpanKind.PROGRESS), None)
    if progress is None or not (call_name := progress.get_string(names.PROGRESS_CALL)):
        return None
    if any(
        span.name == call_name and span.end > progress.end and not span.is_placeholder for span in root.iter_subtree()
    ):
        return None
    return f"{call_name} for {format_duration((progress.get_number(names.PROGRESS_CALL_MS) or 0) * 1e6)}"


def _report(kind: FindingKind, span: Span, message: str) -> Finding:
    return Finding(kind, span.span_id, format_line(message, _MAX_MESSAGE_LENGTH))


def _locate(span: Span) -> str:
    agent_name = span.get_string(names.AGENT_NAME)
    return f"{span.name} in {agent_name}" if agent_name and span.kind not in AGENT_KINDS else span.name


def _detect_missing_spans(
    root: Span, placeholders: Sequence[Span], calls: Calls, backend_warning: str
) -> Iterator[Finding]:
    kind = FindingKind.INCOMPLETE_TRACE
    if backend_warning:
        yield _report(kind, root, f"The backend returned only a part of the trace: {backend_warning}")
    if root.is_placeholder:
        message = "The run has no root span: it is still in progress, its process was killed, or the span was lost."
        wait = describe_wait(root)
        yield _report(kind, root, f"{message} At its last progress span it had waited on {wait}." if wait else message)
    elif root.parent_id and names.RUN_NAME not in root.attributes:
        yield _report(kind, root, f"The parent of {root.name} is missing.")
    elif placeholders:
        for placeholder in placeholders:
            yield _report(
                kind, placeholder.children[0], f"The parent of {_locate(placeholder.children[0])} is missing."
            )
    elif not backend_warning and (difference := _compare_recorded_totals(root, calls)):
        yield _report(kind, root, f"Spans are missing: {difference}.")


def _compare_recorded_totals(root: Span, calls: Calls) -> str | None:
    totals = calls.compute_totals()
    for key, found, noun in (
        (names.TOTAL_MODEL_CALLS, totals.model_call_count, "model call"),
        (names.TOTAL_TOOL_CALLS, totals.tool_call_count, "tool call"),
        (names.TOTAL_INPUT_TOKENS, totals.input_tokens or 0, "input token"),
    ):
        if (recorded := int(root.get_number(key) or 0)) > found:
            return f"the run recorded {format_count(recorded, noun)}, and its spans have {found:,}"
    return None


def _detect_bad_end_reasons(spans: Sequence[Span]) -> Iterator[Finding]:
    for span in spans:
        if span.kind in AGENT_KINDS and (reason := get_end_reason(span)) and reason not in HEALTHY_END_REASONS:
            description = _END_REASON_DESCRIPTIONS.get(reason)
            message = f"{span.get_string(names.AGENT_NAME) or span.name} ended as {reason}"
            yield _report(FindingKind.BAD_END_REASON, span, f"{message}: {description}." if description else message)


def _detect_identical_calls(tool_calls: Sequence[Span]) -> Iterator[Finding]:
    """Compare the arguments where they are complete. Otherwise rely on `lanetrace.repeat`, which covers one agent."""
    groups: dict[tuple[str, str | None], list[Span]] = defaultdict(list)
    for span in tool_calls:
        if (span.get_number(names.ATTEMPT) or 1) == 1:
            arguments = span.get_string(names.TOOL_ARGUMENTS)
            groups[span.name, None if arguments is None or ELLIPSIS in arguments else arguments].append(span)
    for (_, arguments), group in groups.items():
        last_call = group[-1] if arguments else max(group, key=lambda span: span.get_number(names.REPEAT) or 1)
        call_count = len(group) if arguments else int(last_call.get_number(names.REPEAT) or 1)
        if call_count >= MIN_IDENTICAL_CALLS:
            agent_names = ", ".join(dict.fromkeys(filter(None, (span.get_string(names.AGENT_NAME) for span in group))))
            message = f"{_get_tool_name(last_call)} was called {call_count:,} times with the same arguments"
            message += f" by {agent_names}" if agent_names else ""
            yield _report(FindingKind.LOOP, last_call, f"{message}: {arguments}" if arguments else f"{message}.")


def _detect_consecutive_calls(parent: Span) -> Iterator[Finding]:
    """Count rounds of tool calls between model calls, so that the parallel calls of one response are not a loop."""
    if len(parent.children) < MIN_CONSECUTIVE_ROUNDS:
        return
    calls = [span for span in parent.children if span.kind in TOOL_KINDS or span.kind is SpanKind.MODEL_CALL]
    rounds = [list(spans) for is_tool, spans in groupby(calls, lambda span: span.kind in TOOL_KINDS) if is_tool]
    for tool_names, group in groupby(rounds, lambda spans: {span.name for span in spans}):
        streak = list(group)
        last_call = streak[-1][-1]
        is_identical = (last_call.get_number(names.REPEAT) or 1) >= len(streak)  # reported by the other rule
        if len(tool_names) == 1 and len(streak) >= MIN_CONSECUTIVE_ROUNDS and not is_identical:
            message = f"{_locate(last_call)} was called {sum(map(len, streak)):,} times in a row."
            yield _report(FindingKind.LOOP, last_call, message)


def _get_tool_name(span: Span) -> str:
    return span.get_string(names.TOOL_NAME) or span.name


def _detect_slow_spans(spans: Sequence[Span], calls: Calls) -> Iterator[Finding]:
    """Report the call or step that took the time, not the spans around it."""
    candidates = [span for span in spans if span.attributes.get(names.STEP_SLOW) or span.kind in QUERY_KINDS]
    groups = defaultdict(list)
    for span in (*candidates, *calls.model_calls, *calls.tool_calls):
        is_slow = span.kind in SLOW_SECONDS and span.duration >= SLOW_SECONDS[span.kind] * 1e9
        if is_slow and not any(child.event and child.duration > span.duration / 2 for child in span.children):
            groups[_locate(span)].append(span)
    for location, group in groups.items():
        slowest = max(group, key=lambda span: span.duration)
        times = f" was slow {len(group):,} times, and took up to" if len(group) > 1 else " took"
        yield _report(FindingKind.SLOW, slowest, f"{location}{times} {format_duration(slowest.duration)}.")


def _detect_context_pressure(model_calls: Sequence[Span]) -> Iterator[Finding]:
    fullest_calls: dict[str, tuple[float, Span]] = {}
    for span in model_calls:
        share = span.get_number(names.CONTEXT_USED) or 0
        if share >= fullest_calls.get(_locate(span), (MIN_CONTEXT_USED,))[0]:
            fullest_calls[_locate(span)] = (share, span)
    for location, (share, span) in fullest_calls.items():
        yield _report(FindingKind.CONTEXT_PRESSURE, span, f"{location} used {share:.0%} of the context window.")


def _group_agent_calls(model_calls: Sequence[Span]) -> list[list[Span]]:
    """Return, for each agent span, its own model calls that have a prompt id."""
    groups = defaultdict(list)
    for span in model_calls:
        if span.attributes.get(names.PURPOSE) == "agent" and names.PROMPT_ID in span.attributes:
            groups[span.parent_id].append(span)
    return list(groups.values())


def _detect_prompt_changes(model_calls: Sequence[Span], period: str = "during the run") -> Iterator[Finding]:
    changes = [
        (before, after)
        for before, after in pairwise(model_calls)
        if before.get_string(names.PROMPT_ID) != after.get_string(names.PROMPT_ID)
    ]
    if changes:
        before, after = changes[0]
        has_same_tools = before.get_strings(names.OFFERED_TOOLS) == after.get_strings(names.OFFERED_TOOLS)
        subject = "system prompt or tool schemas" if has_same_tools else "offered tools"
        times = f" {len(changes):,} times" if len(changes) > 1 else ""
        agent_name = after.get_string(names.AGENT_NAME) or "the agent"
        message = f"The {subject} of {agent_name} changed{times} {period}, which invalidates the prompt cache."
        yield _report(FindingKind.PROMPT_CHANGED, after, message)
