"""What an exception means for the operations that it passes through."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from langgraph.errors import GraphBubbleUp, GraphDrained, ParentCommand

from lanetrace_otel._framework import middleware
from lanetrace_otel._framework.cancellation import NODE_ERRORS
from lanetrace_otel._genai.errors import build_error_message, get_error_text
from lanetrace_otel._tracing.outcomes import Abandoned, EndReason, Outcome
from lanetrace_otel._tracing.scope import RunScope

MAX_CHILD_ERRORS = 64
MAX_LINKED_ERRORS = 64


# The first match applies. LangGraph and asyncio control a run with exceptions, so not every exception is an error.
_CLASSIFICATIONS: tuple[tuple[type[BaseException] | tuple[type[BaseException], ...], Outcome, EndReason], ...] = (
    (ParentCommand, Outcome.HANDOFF, EndReason.HANDOFF),
    (GraphDrained, Outcome.INTERRUPTED, EndReason.DRAINED),
    (GraphBubbleUp, Outcome.INTERRUPTED, EndReason.PAUSED),
    (Abandoned, Outcome.ABANDONED, EndReason.ABANDONED),
    (middleware.LIMIT_ERRORS, Outcome.ERROR, EndReason.LIMIT),
    (middleware.GUARDRAIL_ERRORS, Outcome.ERROR, EndReason.MIDDLEWARE),
    (middleware.REFUSAL_ERRORS, Outcome.ERROR, EndReason.REFUSED),
    (Exception, Outcome.ERROR, EndReason.RAISED),
)


class Failure(NamedTuple):
    """The error of one span."""

    type: str
    message: str | None = None
    is_origin: bool = True  # False if a span below this one reports the same error
    event: Mapping[str, str] | None = None
    event_without_content: Mapping[str, str] | None = None

    def remove_content(self) -> Failure:
        return self._replace(message=None, event=self.event_without_content)


class ChildError(NamedTuple):
    """An exception that ended a child of an operation."""

    error: BaseException
    origins: Sequence[RunScope | None]  # the scopes that its text may come from; None for untraced code
    is_reported: bool  # a span has it already


def classify_error(error: BaseException) -> tuple[Outcome, EndReason]:
    for error_classes, outcome, end_reason in _CLASSIFICATIONS:
        if isinstance(error, error_classes):
            return outcome, end_reason
    return Outcome.CANCELLED, EndReason.CANCELLED


def iter_linked_errors(error: BaseException) -> Iterator[BaseException]:
    """Yield `error`, and the errors that it was raised from or while handling. Its text may quote any of them."""
    stack = [error]
    for _ in range(MAX_LINKED_ERRORS):
        if not stack:
            return
        error = stack.pop()
        yield error
        stack += [linked for linked in (error.__cause__, error.__context__) if linked is not None]
        if isinstance(error, BaseExceptionGroup):
            stack += error.exceptions


def is_reported_by_child(error: BaseException, child_errors: Sequence[ChildError]) -> bool:
    """A cancelled node reports an error of its own, because it never receives the one that LangGraph raises."""
    if isinstance(error, BaseExceptionGroup) and all(
        is_reported_by_child(each, child_errors) for each in error.exceptions
    ):
        return True
    node_error_type = type(error) if isinstance(error, NODE_ERRORS) else None
    return any(
        child.is_reported and (child.error is error or type(child.error) is node_error_type) for child in child_errors
    )


def find_origins(
    error: BaseException, child_errors: Sequence[ChildError], scope: RunScope | None
) -> list[RunScope | None]:
    """Return the scopes that the text of `error` may come from. It ends an operation that has `scope`."""
    linked_ids = {id(linked) for linked in iter_linked_errors(error)}
    linked_children = [child for child in child_errors if id(child.error) in linked_ids]
    origins = [origin for child in linked_children for origin in child.origins]
    if not any(child.error is error for child in linked_children):
        # Past MAX_CHILD_ERRORS the oldest errors are discarded, so the origin is unknown.
        origins.append(None if len(child_errors) >= MAX_CHILD_ERRORS else scope)
    return origins


def mask_handled_errors(scope: RunScope, child_errors: Sequence[ChildError]) -> None:
    """Code that catches a stricter agent's error often reports it to the model, in a result that `scope` records."""
    if content := scope.content:
        for error, origins, _ in child_errors:
            message = build_error_message(content, error)
            if any(build_error_message(scope.get_policy_for(origin), error) != message for origin in origins):
                content.add_known_secret(get_error_text(error))
