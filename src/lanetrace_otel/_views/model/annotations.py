"""Labels and notes that a span's attributes add to a conversation."""

from collections.abc import Iterator

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_duration
from lanetrace_otel._views.model.entries import NoteEntry, NoteKind
from lanetrace_otel._views.model.findings import describe_wait
from lanetrace_otel._views.model.messages import get_content
from lanetrace_otel._views.model.outcomes import get_end_reason, get_unusual_outcome
from lanetrace_otel._views.model.span import QUERY_KINDS, Span, SpanKind

_DECISION_LABELS = {"approve": "approved", "edit": "edited", "reject": "rejected", "respond": "answered by a person"}
_NORMAL_FINISH_REASONS = ("stop", "tool_call", "tool_calls", "error")
_OMISSION_REASONS = {
    "unchecked": "a hook that could have removed text did not run",
    "rewritten": "middleware rewrote the message",
    "blocked": "middleware blocked the message",
}


def list_model_call_labels(span: Span) -> list[str]:
    purpose = span.get_string(names.PURPOSE)
    labels = [] if purpose in (None, "agent", "direct", "node", "chain", "tool") else [str(purpose)]
    reasons = [reason for reason in span.get_strings(names.FINISH_REASONS) if reason not in _NORMAL_FINISH_REASONS]
    labels += [f"finish reason {reason}" for reason in dict.fromkeys(reasons)]
    if cached_tokens := span.get_number(names.CACHE_READ_TOKENS):
        labels.append(f"{cached_tokens:,.0f} cached")
    if span.attributes.get(names.COMPACTED):
        labels.append("history compacted")
    return labels + _list_call_labels(span)


def list_tool_call_labels(span: Span) -> list[str]:
    labels = []
    if decision := span.get_string(names.DECISION):
        labels.append(_DECISION_LABELS.get(decision, decision))
    if repeat := span.get_number(names.REPEAT):
        labels.append(f"repeat {repeat:g}")
    if exit_code := span.get_number(names.EXIT_CODE):
        labels.append(f"exit code {exit_code:g}")
    query_kind = QUERY_KINDS.get(span.kind)
    if query_kind and (document_count := span.get_number(query_kind.count_key)) is not None:
        labels.append(f"{document_count:g} found")
    if span.attributes.get(names.RESULT_EVICTED):
        labels.append("result moved to a file")
    if original_length := span.get_number(names.RESULT_ORIGINAL_CHARS):
        labels.append(f"{original_length:,.0f} characters")
    if remote_thread := span.get_string(names.HANDOFF_CONVERSATION_ID):
        labels.append(f"remote thread {remote_thread}")
    return list(dict.fromkeys(labels + _list_call_labels(span)))


def _list_call_labels(span: Span) -> list[str]:
    labels = []
    if (attempt := span.get_number(names.ATTEMPT) or 1) > 1:
        labels.append(f"attempt {attempt:g}")
    if (outcome := get_unusual_outcome(span)) and outcome != "error":
        labels.append(outcome)
    if omission := span.get_string(names.CONTENT_OMITTED):
        labels.append(f"content omitted: {omission}")
    return labels


def format_score(span: Span) -> str:
    value = span.get_number(names.SCORE_VALUE)
    return span.get_string(names.SCORE_LABEL) or "?" if value is None else f"{value:g}"


def build_score_note(span: Span) -> NoteEntry:
    text = f"Score {span.get_string(names.EVALUATION_NAME) or span.name} = {format_score(span)}"
    return NoteEntry(NoteKind.SCORE, text, span, get_content(span, names.EXPLANATION))


def build_step_note(span: Span) -> NoteEntry:
    details = [span.name, format_duration(span.duration), *_list_call_labels(span)]
    if span.attributes.get(names.STEP_SLOW):
        details.append("slow")
    return NoteEntry(NoteKind.STEP, " · ".join(details), span)


def build_resume_note(root: Span, paused_root: Span | None) -> NoteEntry:
    waited_ms = root.get_number(names.RESUME_WAITED_MS)
    if waited_ms is None and paused_root:
        waited_ms = (root.start - paused_root.end) / 1e6
    text = "Resumed" if waited_ms is None else f"Resumed after {format_duration(waited_ms * 1e6)}"
    if decisions := root.get_strings(names.RESUME_DECISIONS):
        text += f": {', '.join(decisions)}"
    return NoteEntry(NoteKind.RESUME, text, root, None if decisions else get_content(root, names.RESUME_VALUE))


def iter_closing_notes(root: Span) -> Iterator[NoteEntry]:
    """Yield what explains why a run has no answer."""
    if root.is_placeholder:
        wait = describe_wait(root)
        yield NoteEntry(
            NoteKind.UNFINISHED, f"Unfinished: waiting on {wait}" if wait else "Unfinished: the trace ends here", root
        )
    elif get_end_reason(root) == "paused":
        tool_names = ", ".join(root.get_strings(names.PAUSE_TOOLS))
        payload = get_content(root, names.PAUSE_PAYLOAD)
        has_interrupted_tool = any(
            span.kind is SpanKind.TOOL_CALL and get_unusual_outcome(span) == "interrupted"
            for span in root.iter_subtree()
        )
        is_approval = '"action_requests"' in payload.text if payload else not has_interrupted_tool
        if tool_names and is_approval:  # its payload only repeats the tool calls
            yield NoteEntry(NoteKind.PAUSE, f"Paused for approval of {tool_names}", root)
        else:
            yield NoteEntry(NoteKind.PAUSE, f"Paused in {tool_names}" if tool_names else "Paused", root, payload)


def iter_omission_notes(span: Span) -> Iterator[NoteEntry]:
    if reason := span.get_string(names.CONTENT_OMITTED):
        yield NoteEntry(NoteKind.OMITTED, f"Content omitted: {_OMISSION_REASONS.get(reason, reason)}", span)
