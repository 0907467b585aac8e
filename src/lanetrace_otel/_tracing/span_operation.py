"""An operation that owns a span: how that span starts, ends and is exported."""

from typing import TYPE_CHECKING, Any, ClassVar

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import SpanKind, StatusCode

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._genai.errors import build_error_message, build_exception_event, get_error_type
from lanetrace_otel._logging import log_internal_error, suppress_and_log_errors
from lanetrace_otel._metrics import Metrics
from lanetrace_otel._tracing import errors
from lanetrace_otel._tracing.current_span import SpanActivation, find_user_span, is_suppressed
from lanetrace_otel._tracing.errors import Failure
from lanetrace_otel._tracing.holds import wait_for_holds
from lanetrace_otel._tracing.local_root import LocalRoot
from lanetrace_otel._tracing.operation import Operation, State
from lanetrace_otel._tracing.outcomes import EndReason, Omission, Outcome
from lanetrace_otel._tracing.run_metadata import extract_parent_context
from lanetrace_otel._tracing.spans import Attributes, end_span, start_span, to_milliseconds

if TYPE_CHECKING:
    from lanetrace_otel._tracing.run import Run


class SpanOperation(Operation):
    """A subclass names its span in `_describe_span`, fills the two attribute dicts, and calls `end`."""

    is_container = True
    span_kind: ClassVar[SpanKind] = SpanKind.INTERNAL
    output_attributes: ClassVar[tuple[str, ...]] = ()  # the content that a tool above may return as its result

    span_name = ""
    content: ContentPolicy | None = None  # None also if the span is not sampled
    outcome = Outcome.COMPLETED
    end_reason: EndReason | None = None
    failure: Failure | None = None
    _activation: SpanActivation | None = None
    _context: Context | None = None  # OpenTelemetry's, at the start callback

    def __init__(self, parent: Operation | None, event: CallbackEvent, start_time: int | None = None) -> None:
        super().__init__(parent, event, start_time)
        self._attributes: Attributes = {}  # set when the span ends
        self._content_attributes: Attributes = {}  # likewise; they are masked and truncated already

    def describe_activity(self) -> tuple[int, str] | None:
        return None if self.span is None else (self.start_time, self.span_name)

    def end(self) -> None:
        """Complete the span, and export it as soon as no hold applies."""
        if self.state is State.ENDED or (span := self.span) is None or (scope := self.scope) is None:
            return
        self.state = State.ENDED
        self._context = None
        if self.failure and self.failure.is_origin and self.totals:
            self.totals.add_error()
        if get_metrics := scope.destination.get_metrics:
            self._record_metrics_safely(get_metrics(), span)
        if self.local_root:
            self.local_root.handle_span_end(self.end_reason)
        if not self.is_sampled:
            return
        self._add_end_attributes()
        if self.hook_holds or self.answer_holds:
            self._export_after_holds()
        else:
            self._export_span()

    # What subclasses define.

    def _describe_span(self) -> tuple[str, Attributes]:
        """Return the span's name, and a new dict of the attributes that a sampler may need."""
        raise NotImplementedError

    def _add_end_attributes(self) -> None:
        """Add to `_attributes` what is known only at the end. It is called only if the span is sampled."""

    def _record_metrics(self, metrics: Metrics, seconds: float, exemplar: Context) -> None:
        """It is called only if metrics are on, for unsampled spans too."""

    def _get_answer_slot(self) -> object:
        """Of the operations with the same slot, only the latest can be the source of a tool's result."""
        return self

    # The start.

    def _capture_context(self) -> None:
        """In the start callback: keep the current context, and drop what must not be inherited from the parent."""
        self._context = context = get_current()
        if self.scope is None:
            return
        if is_suppressed(context):
            self.scope = None
        elif self.container and self.container.state is not State.OPEN:
            self.scope = self.scope.create_late_scope()

    def _start_span(self) -> None:
        scope = self.scope
        assert scope
        name, attributes = self._describe_span()
        attributes |= scope.attributes
        self.span_name = name
        context = self._get_context()
        container = parent = self.container
        while parent and parent.span is None:
            parent = parent.container
        user_span = parent and find_user_span(container, context)
        nesting_parent = None if self.local_root else parent
        if nesting_parent and not nesting_parent.is_sampled:
            self.span = nesting_parent.span
        elif nesting_parent and user_span is None and scope.destination.pipeline:
            buffered_span: Any = nesting_parent.span
            self.span = buffered_span.start_child(name, self.span_kind, attributes)
            self.is_sampled = True
        else:
            if parent_span := user_span or (parent and parent.span):
                context = trace.set_span_in_context(parent_span, context)
            self.span = start_span(scope.destination, context, name, self.span_kind, attributes, self.start_time)
            self.is_sampled = self.span.is_recording()
        if self.is_sampled:
            self.content = scope.content
        if self.state is State.OPEN:
            scope.open_operations.add_operation(self)

    def _start_root_span(self, run: Run, config: TracingConfig) -> None:
        """Start a span with a scope of its own. `run` is this operation, or stands for the run of a standalone call."""
        assert self.scope and self.totals
        destination = self.scope.destination
        ancestors = [ancestor for ancestor in self.iter_open_ancestors() if ancestor.span] if self.parent else []
        if not (ancestors and ancestors[0].scope and ancestors[0].scope.destination == destination):
            self.local_root = LocalRoot(self, run, config)
            self._attributes |= self.local_root.attributes
            self._context = extract_parent_context(run.metadata, self._get_context())
            self.totals.detach_from_parent()
        if outermost_root := (ancestors[-1] if ancestors else self).local_root:
            outermost_root.add_destination(destination, flush_on_end=config.flush_on_end)
        self._start_span()
        if self.local_root:
            self.local_root.handle_span_start(self, is_outermost=not ancestors)

    def _get_context(self) -> Context:
        return get_current() if self._context is None else self._context

    def _activate_span(self, span: trace.Span) -> None:
        self._activation = SpanActivation(self, span, self._get_context())

    def _deactivate_span(self) -> None:
        if activation := self._activation:
            self._activation = None
            activation.restore_context()

    # The stop.

    def _stop(self) -> None:
        super()._stop()
        if self._activation:
            self._deactivate_span()
        if self.span is None or (scope := self.scope) is None:
            return
        scope.open_operations.remove_operation(self)
        if get_metrics := scope.destination.get_metrics:
            get_metrics().remove_open_operation(self)
        if self.local_root:
            self.local_root.handle_span_stop()
        if self.container:
            self.container.handle_child_span_stop(self.stop_time)

    def _record_error(self, error: BaseException, *, is_exported: bool) -> None:
        """Set the outcome, and the failure if `error` is one. Its text obeys every scope that it may come from."""
        self.outcome, self.end_reason = errors.classify_error(error)
        if self.outcome is not Outcome.ERROR or self.scope is None:
            return
        origins = errors.find_origins(error, self._child_errors, self.scope)
        policy = self.scope.restrict_by_origins(self.scope.content if is_exported else None, origins)
        is_origin = not errors.is_reported_by_child(error, self._child_errors)
        has_event = is_exported and is_origin
        self.failure = Failure(
            get_error_type(error),
            build_error_message(policy, error),
            is_origin,
            event=build_exception_event(policy, error) if has_event else None,
            event_without_content=build_exception_event(None, error) if has_event else None,
        )

    def _record_and_propagate_error(self, error: BaseException) -> None:
        self._record_error(error, is_exported=self.is_sampled)
        if self.outcome is Outcome.ERROR:
            self._propagate_error(error, has_span=self.span is not None)

    # The export.

    def _mark_omission(self, omission: Omission) -> None:
        if self.content:
            self._attributes[names.CONTENT_OMITTED] = omission.value

    def _export_after_holds(self) -> None:
        """The holds on all content come before those on the output."""
        has_content = self._content_attributes or self.failure
        wait_for_holds(self.hook_holds if has_content else (), self, self._apply_content_omission)

    def _apply_content_omission(self, omission: Omission | None) -> None:
        if omission:
            self._content_attributes = {}
            self.failure = self.failure and self.failure.remove_content()
            self._mark_omission(omission)
        has_output = any(name in self._content_attributes for name in self.output_attributes)
        wait_for_holds(self.answer_holds if has_output else (), self._get_answer_slot(), self._apply_output_omission)

    def _apply_output_omission(self, omission: Omission | None) -> None:
        if omission:
            for name in self.output_attributes:
                self._content_attributes.pop(name, None)
            self._mark_omission(omission)
        self._export_span()

    def _export_span(self) -> None:
        """Catches its own errors, because one callback can end several spans."""
        span = self.span
        assert span and self.scope
        attributes = self._attributes
        attributes |= self._content_attributes
        self._attributes = {}
        self._content_attributes = {}
        attributes[names.OUTCOME] = self.outcome.value
        attributes[names.DURATION_MS] = to_milliseconds(self.stop_time - self.start_time)
        try:
            if failure := self.failure:
                attributes[names.ERROR_TYPE] = failure.type
                span.set_status(StatusCode.ERROR, failure.message)
                if failure.event:
                    span.add_event("exception", failure.event, self.stop_time)
            end_span(self.scope.destination, span, self.span_name, attributes, self.start_time, self.stop_time)
        except Exception as error:
            log_internal_error(error, "SpanOperation._export_span")

    def _build_metric_labels(self) -> dict[str, str | None]:
        agent_name = self.scope.attributes.get(names.AGENT_NAME) if self.scope else None
        return {names.AGENT_NAME: agent_name, names.ERROR_TYPE: self.failure.type if self.failure else None}

    @suppress_and_log_errors
    def _record_metrics_safely(self, metrics: Metrics, span: trace.Span) -> None:
        seconds = (self.stop_time - self.start_time) / 1e9
        self._record_metrics(metrics, seconds, trace.set_span_in_context(span, Context()))
