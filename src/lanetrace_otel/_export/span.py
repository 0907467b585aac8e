"""The span of the built-in exporter. It buffers its data, and then has the public fields of a `ReadableSpan`.

The SDK's span validates and copies each attribute under a lock, which this library's attributes do not need. What
user code adds to the current span is validated and limited as in the SDK.
"""

import itertools
import traceback
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from lanetrace_otel import _attribute_names as names

if TYPE_CHECKING:
    from lanetrace_otel._export.export_queue import ExportQueue
    from lanetrace_otel._export.pipeline import Pipeline

type Attributes = dict[str, Any]

_SCOPE = InstrumentationScope(names.SCOPE, version("lanetrace-otel"), names.SCHEMA_URL)
_ID_GENERATOR = RandomIdGenerator()
_TRACE_FLAGS = [TraceFlags(flags) for flags in range(4)]


def start_span(pipeline: Pipeline, context: Context, name: str, kind: SpanKind, attributes: Attributes) -> trace.Span:
    """Start a span under the current span of `context`, and ask the sampler as the SDK's tracer does."""
    parent = trace.get_current_span(context).get_span_context()
    if parent.is_valid:
        trace_id = parent.trace_id
        random_flag = parent.trace_flags & TraceFlags.RANDOM_TRACE_ID
    else:
        trace_id = _ID_GENERATOR.generate_trace_id()
        random_flag = TraceFlags.RANDOM_TRACE_ID
    result = pipeline.sampler.should_sample(context, trace_id, name)
    is_sampled = result.decision is Decision.RECORD_AND_SAMPLE
    span_id = _ID_GENERATOR.generate_span_id()
    span_context = SpanContext(trace_id, span_id, False, _TRACE_FLAGS[random_flag | is_sampled], result.trace_state)
    if not is_sampled:
        return trace.NonRecordingSpan(span_context)
    return BufferedSpan(pipeline, span_context, parent if parent.is_valid else None, name, kind, attributes)


class BufferedSpan(trace.Span):
    """It takes ownership of the attribute dictionaries that `start_child` and `finish` receive."""

    export_queue: ExportQueue
    start_time: int
    end_time: int

    # Most spans keep these defaults, so the constructor does not assign them.
    instrumentation_scope = _SCOPE
    status = Status()
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    dropped_attributes = dropped_events = dropped_links = 0
    _user_attributes: BoundedAttributes | None = None

    def __init__(
        self,
        pipeline: Pipeline,
        context: SpanContext,
        parent: SpanContext | None,
        name: str,
        kind: SpanKind,
        attributes: Attributes,
    ) -> None:
        self.name = name
        self.kind = kind
        self.context = context
        self.parent = parent
        self.resource = pipeline.resource
        self.attributes = attributes
        self._pipeline = pipeline
        self._is_recording = True

    def start_child(self, name: str, kind: SpanKind, attributes: Attributes) -> BufferedSpan:
        """Skip the sampler: each supported sampler gives a child the decision of its local parent."""
        parent = self.context
        span_id = _ID_GENERATOR.generate_span_id()
        context = SpanContext(parent.trace_id, span_id, False, parent.trace_flags, parent.trace_state)
        return BufferedSpan(self._pipeline, context, parent, name, kind, attributes)

    def finish(self, end_attributes: Attributes, start_time: int, end_time: int) -> None:
        if not self._is_recording:
            return
        self._is_recording = False
        self.start_time = start_time
        self.end_time = end_time
        self.attributes |= end_attributes
        pipeline = self._pipeline
        if self._user_attributes is not None or len(self.attributes) > pipeline.max_unchecked_attribute_count:
            self._apply_limits(end_attributes)
        pipeline.enqueue_span(self)

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return self._is_recording

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if not self.is_recording():
            return
        if self._user_attributes is None:
            self._user_attributes = BoundedAttributes(self._pipeline.limits.max_span_attributes, immutable=False)
        self._user_attributes.update(attributes)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if not self.is_recording():
            return
        limits = self._pipeline.limits
        if not isinstance(self.events, BoundedList):
            self.events = BoundedList(limits.max_events)
        bounded = BoundedAttributes(limits.max_event_attributes, attributes, max_value_len=limits.max_attribute_length)
        self.events.append(Event(name, bounded, timestamp))
        self.dropped_events = self.events.dropped

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        if not (self.is_recording() and context and (context.is_valid or attributes or context.trace_state)):
            return
        limits = self._pipeline.limits
        if not isinstance(self.links, BoundedList):
            self.links = BoundedList(limits.max_links)
        bounded = BoundedAttributes(limits.max_link_attributes, attributes, max_value_len=limits.max_attribute_length)
        self.links.append(Link(context, bounded))
        self.dropped_links = self.links.dropped

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        """As in the SDK, OK is final, and a repeated ERROR can only add a missing description."""
        if isinstance(status, StatusCode):
            status = Status(status, description)
        if not (self.is_recording() and isinstance(status, Status)) or status.is_unset:
            return
        current = self.status
        if current.status_code is StatusCode.OK or (current.status_code is status.status_code and current.description):
            return
        self.status = status

    def record_exception(
        self, exception: BaseException, attributes: Any = None, timestamp: int | None = None, escaped: bool = False
    ) -> None:
        exception_type = type(exception)
        exception_attributes = {
            "exception.type": f"{exception_type.__module__}.{exception_type.__qualname__}".removeprefix("builtins."),
            "exception.message": str(exception),
            "exception.stacktrace": "".join(traceback.format_exception(exception)),
            "exception.escaped": str(escaped),
        }
        self.add_event("exception", exception_attributes | dict(attributes or {}), timestamp)

    def update_name(self, name: str) -> None:
        """Ignore the call. Web frameworks rename the current span, and queries depend on these names."""

    def end(self, end_time: int | None = None) -> None:
        """Ignore the call. The span ends with its operation."""

    def _apply_limits(self, end_attributes: Attributes) -> None:
        """Add the user's attributes after the library's, so that the count limit drops the user's first."""
        limits = self._pipeline.limits
        attributes = self.attributes
        dropped_count = 0
        if self._user_attributes is not None:
            attributes = {**attributes, **self._user_attributes.copy(), **end_attributes}
            dropped_count = self._user_attributes.dropped
        kept_attributes = dict(itertools.islice(attributes.items(), limits.max_span_attributes))
        bounded = BoundedAttributes(attributes=kept_attributes, max_value_len=limits.max_span_attribute_length)
        self.attributes = dict(bounded)
        self.dropped_attributes = dropped_count + bounded.dropped + len(attributes) - len(kept_attributes)
