"""Groups runs into turns."""

from collections.abc import Sequence

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.conversation import ConversationBuilder, find_question
from lanetrace_otel._views.model.entries import Turn
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import TOOL_KINDS, SpanKind
from lanetrace_otel._views.model.totals import Totals


def build_turns(runs: Sequence[Run]) -> list[Turn]:
    """Return the conversation of `runs`, which are oldest first. A nested run is part of its caller's turn."""
    nested_roots = {root for run in runs for root in run.nested_roots}
    runs_by_root = {run.root: run for run in runs}
    builder = ConversationBuilder(runs)
    outer_runs = [run for run in runs if run.root not in nested_roots]
    runs_with_calls = [run for run in outer_runs if any(span.kind is not SpanKind.OTHER for span in run.spans)]
    turns = []
    for number, group in enumerate(_group_resumes(runs_with_calls or outer_runs), start=1):
        spans = (span for run in group for span in run.root.iter_subtree())
        totals = sum((runs_by_root[span].totals for span in spans if span in runs_by_root), Totals())
        turns.append(Turn(number, group, totals, builder.build_turn_entries(group)))
    return turns


def _group_resumes(runs: Sequence[Run]) -> list[list[Run]]:
    groups: list[list[Run]] = []
    paused_groups: dict[str | None, list[Run]] = {}  # by thread id
    for run in runs:
        group = paused_groups.pop(run.thread_id, None)
        if group and _is_resume(run, group):
            group.append(run)
        else:
            group = [run]
            groups.append(group)
        if run.end_reason in ("paused", "drained"):
            paused_groups[run.thread_id] = group
    return groups


def _is_resume(run: Run, paused_runs: list[Run]) -> bool:
    """An unfinished resume, or one from a breakpoint, has no resume attributes. It continues the same question."""
    if pause_id := run.root.get_string(names.RESUME_PAUSE_ID):
        return paused_runs[-1].root.get_string(names.PAUSE_ID) in (pause_id, None) or run.thread_id is not None
    if names.RESUME_PAUSE_ID in run.root.attributes or paused_runs[-1].root.span_id in run.root.links:
        return True
    calls = (span for span in run.spans if span.kind in TOOL_KINDS or span.kind is SpanKind.MODEL_CALL)
    if (first_call := next(calls, None)) and first_call.kind in TOOL_KINDS and run.root.kind is SpanKind.AGENT:
        return True
    question = find_question(run.root, run.calls.model_calls)
    return bool(question) and question == find_question(paused_runs[0].root, paused_runs[0].calls.model_calls)
