"""The tree of operations. Each stands for one LangChain run, from its start callback to its end."""

import asyncio
import threading
import weakref
from collections.abc import Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from opentelemetry.trace import Span

from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing import errors, purposes
from lanetrace_otel._tracing.errors import MAX_CHILD_ERRORS, ChildError
from lanetrace_otel._tracing.holds import ContentHold
from lanetrace_otel._tracing.outcomes import Outcome
from lanetrace_otel._tracing.scope import RunScope

if TYPE_CHECKING:
    from lanetrace_otel._tracing.local_root import LocalRoot
    from lanetrace_otel._tracing.run import Run
    from lanetrace_otel._tracing.totals import UsageTotals


class State(Enum):
    OPEN = auto()  # its work is in progress
    STOPPED = auto()  # its work is over, but its span may wait for what a node or a hook does with its message
    ENDED = auto()  # its span is complete


class ToolMatch(NamedTuple):
    """A tool call, as its callback describes it or as its container identifies it."""

    name: str
    arguments: Any
    call_id: str | None
    is_main: bool = False  # a model asked for it, so its result is meant for the conversation
    error_type: str | None = None  # the call only reports this error to the model


class Operation:
    """The base of all operations. On its own it stands for a chain, which has no span."""

    is_container: ClassVar[bool] = False  # False only for chains, which are transparent to their children
    is_run: ClassVar[bool] = False
    is_agent: ClassVar[bool] = False
    may_reuse_id: ClassVar[bool] = True  # a caller can choose its id, and its children run in its context

    # Inherited from the parent.
    scope: RunScope | None = None  # None if it is not traced
    container: Operation | None = None  # the nearest ancestor that is not a chain
    run: Run | None = None  # the nearest agent or workflow above it
    totals: UsageTotals | None = None
    hook_holds: tuple[ContentHold, ...] = ()  # a hook made it, so all of its content may quote a message
    answer_holds: tuple[ContentHold, ...] = ()  # its output may become the result of a tool call above it

    span: Span | None = None
    is_sampled = False
    local_root: LocalRoot | None = None  # set if its span is the outermost of a run in its destination
    stop_time = 0
    given_name: str | None = None  # the caller's `run_name`
    _lifetime: weakref.ref[object] | None = None

    def __init__(self, parent: Operation | None, event: CallbackEvent, start_time: int | None = None) -> None:
        self.parent = parent
        self.run_id: object = event.get("run_id")
        self.parent_run_id: object = event.get("parent_run_id")
        self.start_time = start_time or get_runtime().clock()
        self.state = State.OPEN
        self.children: set[Operation] = set()  # only open ones
        self._child_errors: list[ChildError] = []
        self._stop_latch = threading.Lock()  # acquired once: a cancellation can race with the end callback
        if parent:
            parent.children.add(self)
            self.container = parent if parent.is_container else parent.container
            self.run = parent if parent.is_run else parent.run  # type: ignore[assignment]
            self.totals = parent.totals
            if (scope := parent.scope) and not scope.is_join_only:
                self.scope = scope
            if parent.hook_holds or parent.answer_holds:
                self.hook_holds = parent.hook_holds
                self.answer_holds = parent.answer_holds

    def iter_ancestors(self) -> Iterator[Operation]:
        ancestor = self.parent
        while ancestor:
            yield ancestor
            ancestor = ancestor.parent

    def iter_open_ancestors(self) -> Iterator[Operation]:
        """Stops at an ancestor that has stopped or was late, because what started after that is no part of it."""
        for ancestor in self.iter_ancestors():
            if ancestor.state is not State.OPEN or (ancestor.scope and ancestor.scope.is_late):
                return
            yield ancestor

    def set_given_name(self, name: str | None) -> None:
        self.given_name = name

    def describe_activity(self) -> tuple[int, str] | None:
        """Return the start time and the name by which a progress report lists this operation, if it does."""
        return None

    def create_node(self, inputs: Any, event: CallbackEvent) -> Operation | None:
        """Return the operation for a chain that starts inside this one, if that chain is a node."""
        return None

    def get_call_purpose(self) -> str:
        """Return the purpose of a model call in this container that does not state one."""
        return purposes.TOOL

    def match_tool_call(self, match: ToolMatch) -> ToolMatch:
        """Add what this container knows about a tool call that starts in it."""
        return match

    def start(self, event: CallbackEvent) -> None:
        """Called inside the start callback, once the handler can route further callbacks to this operation."""

    def finish(self, output: Any, event: CallbackEvent) -> None:
        """Handle the end callback."""
        if not self._stop_latch.acquire(blocking=False):
            return
        if self.children:
            self._notify_children(None)
        if self._child_errors and self.scope:
            errors.mask_handled_errors(self.scope, self._child_errors)
        self._stop()
        try:
            self._handle_output(output, event)
        finally:
            self._release_references()

    def fail(self, error: BaseException, event: CallbackEvent) -> None:
        """Handle the error callback."""
        if not self._stop_latch.acquire(blocking=False):
            return
        self._notify_children(error)
        self._stop()
        try:
            self._handle_error(error, event)
        finally:
            self._release_references()

    @suppress_and_log_errors
    def abort(self, error: BaseException) -> None:
        """End without a callback. A callback that still arrives is ignored."""
        self.fail(error, {})

    def abort_when_collected(self, lifetime: object) -> None:
        """No callback reports a stream that is left on a closed event loop, or a cancelled retriever."""
        if lifetime is not None:
            self._lifetime = weakref.ref(lifetime, lambda _: self.abort(asyncio.CancelledError()))

    def discard(self) -> None:
        """End without exporting a span."""
        if self._stop_latch.acquire(blocking=False):
            self.state = State.ENDED
            self.stop_time = self.start_time
            if self.parent:
                self.parent.children.discard(self)
            for child in list(self.children):
                child.discard()

    def add_child_error(self, child_error: ChildError) -> None:
        if self.state is State.OPEN:
            self._child_errors.append(child_error)
            del self._child_errors[:-MAX_CHILD_ERRORS]

    def handle_child_span_start(self, start_time: int) -> None:
        """A call or a run with a span has started in this container."""

    def handle_child_span_stop(self, stop_time: int) -> None:
        """A call or a run with a span has stopped in this container."""

    def handle_parent_stop(self, error: BaseException | None) -> None:
        """A cancelled task may never get its end callback. Other operations that outlive their parent end later."""
        if error is not None and not isinstance(error, Exception):
            self.abort(error)

    def _notify_children(self, error: BaseException | None) -> None:
        for child in list(self.children):
            child.handle_parent_stop(error)

    def _stop(self) -> None:
        self.stop_time = get_runtime().clock()
        self.state = State.STOPPED
        if self.parent:
            self.parent.children.discard(self)

    def _handle_output(self, output: Any, event: CallbackEvent) -> None:
        """Each kind of operation records its own output."""

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        if errors.classify_error(error)[0] is Outcome.ERROR:
            self._propagate_error(error, has_span=False)

    def _propagate_error(self, error: BaseException, *, has_span: bool) -> None:
        if self.parent:
            origins = errors.find_origins(error, self._child_errors, self.scope)
            is_reported = has_span or errors.is_reported_by_child(error, self._child_errors)
            self.parent.add_child_error(ChildError(error, origins, is_reported))

    def _release_references(self) -> None:
        """Called when the end or error callback is over. A background task can keep an operation alive for long."""
        self._child_errors.clear()
        self._lifetime = None


class UntracedOperation(Operation):
    """A call or a node without a span. It links a traced agent inside it to the workflows above it."""

    is_container = True
    may_reuse_id = False

    def __init__(self, parent: Operation | None, event: CallbackEvent) -> None:
        super().__init__(parent, event)
        self.scope = None


class ExcludedOperation(UntracedOperation):
    """Its parent is ambiguous, so neither it nor anything inside it is traced."""

    def create_node(self, inputs: Any, event: CallbackEvent) -> Operation:
        return ExcludedOperation(self, event)
