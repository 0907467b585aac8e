"""`watch()` tells an application about the runs that it starts."""

from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Self

from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext

from lanetrace_otel._framework.introspection import find_calling_generator, is_suspended, iter_stack
from lanetrace_otel._runtime import get_runtime

if TYPE_CHECKING:
    from lanetrace_otel._tracing.outcomes import EndReason
    from lanetrace_otel._tracing.totals import UsageTotals

_open_blocks: ContextVar[tuple[WatchedRun, ...]] = ContextVar("lanetrace_otel_open_blocks", default=())


class _GeneratorBlocks(dict["WatchedRun", FrameType]):
    """The open `watch()` blocks that are in generators. A server may run each step of one in another context."""

    survives_fork = True


class RunSummary:
    """What `watch()` keeps of a run. It refers to neither the graph nor its messages."""

    __slots__ = ("end_reason", "span_context", "totals")

    def __init__(self, span_context: SpanContext, totals: UsageTotals) -> None:
        self.span_context = span_context
        self.totals = totals
        self.end_reason: EndReason | None = None

    def set_end_reason(self, end_reason: EndReason | None) -> None:
        self.end_reason = end_reason


class WatchedRun:
    """The latest top-level run that started inside a `watch()` block. A value that is not known is None."""

    def __init__(self) -> None:
        self._summaries: list[RunSummary] = []
        self._is_open = False

    def __enter__(self) -> Self:
        generator_blocks = get_runtime().get_service(_GeneratorBlocks)
        outer_blocks = _open_blocks.get()
        if generator_frame := find_calling_generator():
            # The blocks of two generators that alternate in one thread look nested, but only one of them is running.
            outer_blocks = tuple(
                block for block in outer_blocks if not ((frame := generator_blocks.get(block)) and is_suspended(frame))
            )
            generator_blocks[self] = generator_frame
        _open_blocks.set((*outer_blocks, self))
        self._is_open = True
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        get_runtime().get_service(_GeneratorBlocks).pop(self, None)
        # Not a reset of the variable, which fails in another context than the one that set it.
        _open_blocks.set(tuple(block for block in _open_blocks.get() if block._is_open))

    @property
    def runs(self) -> list[WatchedRun]:
        """One `WatchedRun` for each top-level run of the block, oldest first."""
        return [_describe_run(summary) for summary in self._summaries]

    @property
    def trace_id(self) -> str | None:
        context = self._get_span_context()
        return f"{context.trace_id:032x}" if context.is_valid else None

    @property
    def traceparent(self) -> str | None:
        """The run's local root span in the W3C format, for `score()` or another process."""
        context = self._get_span_context()
        if not context.is_valid:
            return None
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"

    @property
    def end_reason(self) -> str | None:
        end_reason = self._summaries[-1].end_reason if self._summaries else None
        return end_reason.value if end_reason else None

    @property
    def input_tokens(self) -> int | None:
        return totals.input_tokens if (totals := self._get_totals()) else None

    @property
    def output_tokens(self) -> int | None:
        return totals.output_tokens if (totals := self._get_totals()) else None

    @property
    def cost_usd(self) -> float | None:
        return totals.cost_usd if (totals := self._get_totals()) else None

    @property
    def model_call_count(self) -> int | None:
        return totals.model_call_count if (totals := self._get_totals()) else None

    @property
    def tool_call_count(self) -> int | None:
        return totals.tool_call_count if (totals := self._get_totals()) else None

    @property
    def error_count(self) -> int | None:
        return totals.error_count if (totals := self._get_totals()) else None

    def _get_span_context(self) -> SpanContext:
        return self._summaries[-1].span_context if self._summaries else INVALID_SPAN_CONTEXT

    def _get_totals(self) -> UsageTotals | None:
        return self._summaries[-1].totals if self._summaries else None


def watch() -> WatchedRun:
    """Return the ids, the end reason and the totals of the runs that start inside the `with` block."""
    return WatchedRun()


def notify_watchers(summary: RunSummary) -> None:
    """Called inside the start callback of a top-level run."""
    blocks = _open_blocks.get()
    if generator_blocks := get_runtime().get_service(_GeneratorBlocks).copy():
        stack = set(iter_stack())
        if running_blocks := [block for block, frame in generator_blocks.items() if frame in stack]:
            blocks = (*(block for block in blocks if block not in generator_blocks), *running_blocks)
    for block in blocks:
        if block._is_open:
            block._summaries.append(summary)


def _describe_run(summary: RunSummary) -> WatchedRun:
    run = WatchedRun()
    run._summaries.append(summary)
    return run
