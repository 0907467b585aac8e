"""The span by which a run that is in progress reports itself."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.operation import Operation
from lanetrace_otel._tracing.spans import to_milliseconds, write_span

if TYPE_CHECKING:
    from lanetrace_otel._tracing.span_operation import SpanOperation

MAX_OPEN_SPAN_NAMES = 32


class _OpenSpan(NamedTuple):
    start_time: int
    name: str
    is_innermost: bool


@suppress_and_log_errors
def write_progress_span(root: SpanOperation) -> None:
    """Its attribute names differ from those of `root`, so that queries and sums count each run once."""
    assert root.local_root and root.totals and root.scope
    now = get_runtime().clock()
    open_spans = sorted(_iter_open_spans(root), key=lambda span: span.start_time)
    oldest_innermost = next(span for span in open_spans if span.is_innermost)
    totals = {
        names.PROGRESS_INPUT_TOKENS: root.totals.input_tokens,
        names.PROGRESS_OUTPUT_TOKENS: root.totals.output_tokens,
        names.PROGRESS_COST: root.totals.cost_usd,
    }
    attributes = {
        names.EVENT: "progress",
        names.PROGRESS_RUN_NAME: root.local_root.run_name,
        names.PROGRESS_ELAPSED_MS: to_milliseconds(now - root.start_time),
        names.PROGRESS_CALL: oldest_innermost.name,
        names.PROGRESS_CALL_MS: to_milliseconds(now - oldest_innermost.start_time),
        names.PROGRESS_OPEN: [span.name for span in open_spans[:MAX_OPEN_SPAN_NAMES]],
        **{name: total for name, total in totals.items() if total is not None},
    }
    name = f"progress {root.span_name.partition(' ')[2] or root.span_name}"
    write_span(root.scope, root.span, name, attributes, now, now)


def _iter_open_spans(operation: Operation) -> Iterator[_OpenSpan]:
    """Runs that go to another destination are skipped."""
    children = [child for child in list(operation.children) if child.local_root is None]
    inner_spans = [span for child in children for span in _iter_open_spans(child)]
    if activity := operation.describe_activity():
        yield _OpenSpan(*activity, is_innermost=not inner_spans)
    yield from inner_spans
