"""Divides the spans of a trace into runs."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.linking import link_spans
from lanetrace_otel._views.model.outcomes import UNFINISHED
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import AGENT_KINDS, Span, SpanKind


def assemble_runs(spans: Sequence[Span]) -> list[Run]:
    """Link the spans of one trace, and return its runs, oldest first.

    A run is a span with `lanetrace.run.name`. Spans of ours whose parent is missing get a placeholder, which joins the
    run that was in progress at the time, or else an unfinished run. In a trace with neither, each root span is a run.
    """
    roots = link_spans(spans)
    run_roots = [span for root in roots for span in root.iter_subtree() if names.RUN_NAME in span.attributes]
    unattached: list[Span] = []
    for placeholder in _build_placeholders([root for root in roots if _is_orphan(root)]):
        enclosing_root = next((root for root in reversed(run_roots) if _encloses(root, placeholder)), None)
        if enclosing_root:
            _adopt(enclosing_root, [placeholder])
        else:
            unattached.append(placeholder)
    if unattached:
        run_roots.append(_merge_placeholders(unattached))
    backend_warning = next((span.backend_warning for span in spans if span.backend_warning), "")
    return [Run(root, backend_warning) for root in sorted(run_roots or roots, key=attrgetter("start"))]


def _is_orphan(root: Span) -> bool:
    """The parent of a local root span belongs to the caller, which may export elsewhere. A score is not a run."""
    is_own_child = bool(root.event and root.parent_id) and names.RUN_NAME not in root.attributes
    return is_own_child and root.kind is not SpanKind.SCORE


def _encloses(root: Span, span: Span) -> bool:
    """Whether the placeholder `span` belongs to the run of `root`. Only a local root span has progress spans."""
    is_same_thread = root.attributes.get(names.CONVERSATION_ID) == span.attributes.get(names.CONVERSATION_ID)
    has_own_progress = names.PROGRESS_RUN_NAME in span.attributes
    return root.start <= span.start <= root.end and is_same_thread and not has_own_progress


def _build_placeholders(orphans: list[Span]) -> list[Span]:
    siblings_by_parent = defaultdict(list)
    for orphan in orphans:
        siblings_by_parent[orphan.parent_id].append(orphan)
    return [_build_placeholder(siblings) for siblings in siblings_by_parent.values()]


def _build_placeholder(children: list[Span]) -> Span:
    """Infer what the children tell of their parent: the agent's name and, from a progress span, the run's start."""
    first_child = children[0]
    agent_name = next((span.get_string(names.AGENT_NAME) for span in children if span.kind not in AGENT_KINDS), None)
    attributes = {names.EVENT: SpanKind.AGENT.value if agent_name else SpanKind.STEP.value, names.OUTCOME: UNFINISHED}
    if agent_name:
        attributes[names.AGENT_NAME] = agent_name
    if thread_id := first_child.get_string(names.CONVERSATION_ID):
        attributes[names.CONVERSATION_ID] = thread_id
    start = first_child.start
    for progress in (span for span in children if span.kind is SpanKind.PROGRESS):
        attributes[names.PROGRESS_RUN_NAME] = progress.get_string(names.PROGRESS_RUN_NAME) or ""
        elapsed = int((progress.get_number(names.PROGRESS_ELAPSED_MS) or 0) * 1e6)
        start = max(0, min(start, progress.start - elapsed))
    return Span(
        name=f"invoke_agent {agent_name}" if agent_name else "missing span",
        trace_id=first_child.trace_id,
        span_id=first_child.parent_id,
        parent_id="",
        start=start,
        end=max(span.end for span in children),
        attributes=attributes,
        error=None,
        events=[],
        links=[],
        resource=first_child.resource,
        children=children,
        is_placeholder=True,
    )


def _merge_placeholders(placeholders: list[Span]) -> Span:
    """Return the root of an unfinished run: the parent of its progress spans, or else the oldest placeholder."""
    root = min(placeholders, key=lambda span: (names.PROGRESS_RUN_NAME not in span.attributes, span.start))
    root.end = max(span.end for span in placeholders)
    _adopt(root, [span for span in placeholders if span is not root])
    return root


def _adopt(parent: Span, placeholders: list[Span]) -> None:
    for placeholder in placeholders:
        placeholder.parent_id = parent.span_id
    if placeholders:
        parent.children = sorted([*parent.children, *placeholders], key=attrgetter("start"))
