"""The span of a score, from `score()` or from a rubric's verdict."""

from opentelemetry.trace import Span

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.outcomes import Omission
from lanetrace_otel._tracing.scope import RunScope
from lanetrace_otel._tracing.spans import Attributes, write_span


def build_score_attributes(scope: RunScope, name: str, value: float | str, comment: str | None) -> Attributes:
    attributes: Attributes = {names.EVENT: "score", names.EVALUATION_NAME: sanitize_name(name)}
    if isinstance(value, str):
        attributes[names.SCORE_LABEL] = sanitize_name(value)
    else:
        attributes[names.SCORE_VALUE] = float(value)
    if comment and (content := scope.content):
        attributes[names.EXPLANATION] = content.build_text_attribute(str(comment), content.limits.message)
    return attributes


def write_score_span(scope: RunScope, parent: Span, attributes: Attributes, omission: Omission | None = None) -> None:
    """With an `omission`, the comment is left out."""
    if omission and attributes.pop(names.EXPLANATION, None):
        attributes[names.CONTENT_OMITTED] = omission.value
    now = get_runtime().clock()
    write_span(scope, parent, f"evaluate {attributes[names.EVALUATION_NAME]}", attributes, now, now)
