"""Makes a span current inside a call or a node, so that HTTP and database spans nest under it."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.context import Context, attach, create_key, get_current

from lanetrace_otel._framework.introspection import get_suppression_keys, run_in_token_context

if TYPE_CHECKING:
    from lanetrace_otel._tracing.operation import Operation

(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_OPERATION_KEY = create_key("lanetrace-operation")
_SUPPRESSION_KEY, _PLAIN_SUPPRESSION_KEY = get_suppression_keys()
_probe: ContextVar[None] = ContextVar("lanetrace_otel_probe")

type _Entry = tuple[Operation, trace.Span]


class SpanActivation:
    """Makes `span` current until `restore_context`. Copies of the context, as in background tasks, keep the span."""

    __slots__ = ("_inner", "_outer", "_token")

    def __init__(self, operation: Operation, span: trace.Span, context: Context) -> None:
        self._outer = context
        self._inner = Context({**context, _SPAN_KEY: span, _OPERATION_KEY: (operation, span)})
        attach(self._inner)
        self._token = _probe.set(None)

    def restore_context(self) -> None:
        try:
            _probe.reset(self._token)
        except ValueError:  # LangChain reports the end of an async call from another task
            run_in_token_context(self._token, self._attach_outer)
        else:
            self._attach_outer()

    def _attach_outer(self) -> None:
        current = get_current()
        # Datadog's context storage builds a new context on every read, and keeps only the span.
        if current is self._inner or (_OPERATION_KEY not in current and _has_same_span(current, self._inner)):
            attach(self._outer)


def _has_same_span(context: Context, other: Context) -> bool:
    span_ids = {trace.get_current_span(each).get_span_context().span_id for each in (context, other)}
    return len(span_ids) == 1


def get_current_operation() -> Operation | None:
    """Return the call or node that this code runs in, or that spawned it."""
    entry: _Entry | None = get_current().get(_OPERATION_KEY)  # type: ignore[assignment]
    return entry[0] if entry else None


def find_user_span(container: Operation | None, context: Context) -> trace.Span | None:
    """Return the current span of `context`, if the user's code has opened it inside `container`."""
    entry: _Entry | None = context.get(_OPERATION_KEY)  # type: ignore[assignment]
    if entry and entry[0] is container and context[_SPAN_KEY] is not entry[1]:
        span = trace.get_current_span(context)
        if span.get_span_context().trace_id == entry[1].get_span_context().trace_id:
            return span
    return None


def is_suppressed(context: Context) -> bool:
    return bool(context.get(_SUPPRESSION_KEY) or context.get(_PLAIN_SUPPRESSION_KEY))
