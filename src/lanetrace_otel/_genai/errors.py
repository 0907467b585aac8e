"""An exception, as a span's status and `exception` event."""

import contextlib
import traceback
from collections import deque

from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import mask_text, sanitize_name
from lanetrace_otel._text import truncate_text

MAX_MESSAGE_CHARS = 500
MAX_STACKTRACE_CHARS = 4000
MAX_FRAMES = 8
MAX_CAUSES = 3


def get_error_type(error: BaseException) -> str:
    cls = type(error)
    return sanitize_name(cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}")


def get_error_text(error: BaseException) -> str:
    with contextlib.suppress(Exception):  # an exception's own __str__ may fail
        return str(error)
    return ""


def build_error_message(content: ContentPolicy | None, error: BaseException) -> str | None:
    if content is None:
        return None
    return content.build_text_attribute(get_error_text(error), content.limits.cap_limit(MAX_MESSAGE_CHARS))


@suppress_and_log_errors
def build_exception_event(content: ContentPolicy | None, error: BaseException) -> dict[str, str]:
    event = {"exception.type": get_error_type(error)}
    if message := build_error_message(content, error):
        event["exception.message"] = message
    stacktrace = truncate_text(_format_stacktrace(content, error, MAX_CAUSES), MAX_STACKTRACE_CHARS)
    if content:
        stacktrace = content.fit_to_bytes(lambda limit: truncate_text(stacktrace, limit), MAX_STACKTRACE_CHARS)
    return {**event, "exception.stacktrace": stacktrace}


def _format_stacktrace(content: ContentPolicy | None, error: BaseException, cause_count: int) -> str:
    """Source lines are omitted: they can hold secrets, and reading them blocks on the disk."""
    frames = deque(traceback.walk_tb(error.__traceback__), maxlen=MAX_FRAMES)
    locations = "".join(
        f'  File "{frame.f_code.co_filename}", line {line_number}, in {frame.f_code.co_name}\n'
        for frame, line_number in frames
    )
    text = f"Traceback (most recent call last):\n{mask_text(locations)}{get_error_type(error)}"
    if message := build_error_message(content, error):
        text += f": {message}"
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is not None and cause_count:
        text += f"\n\nCaused by:\n{_format_stacktrace(content, cause, cause_count - 1)}"
    return text
