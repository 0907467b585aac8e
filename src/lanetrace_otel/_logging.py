"""The library's logger, and the wrapper that keeps internal errors away from the agent."""

import functools
import logging
import traceback
from collections.abc import Callable, Hashable

from lanetrace_otel._runtime import get_runtime

logger = logging.getLogger("lanetrace_otel")


class _LoggedKeys(set[Hashable]):
    survives_fork = True


def log_once(key: Hashable, level: int, message: str, *arguments: object) -> None:
    logged_keys = get_runtime().get_service(_LoggedKeys)
    if key not in logged_keys:
        logged_keys.add(key)
        logger.log(level, message, *arguments)


def log_internal_error(error: Exception, function_name: str) -> None:
    """Log each error type once for each function. The error's message is omitted because it may quote content."""
    log_once(
        (function_name, type(error).__name__),
        logging.ERROR,
        "%s in %s; the agent is unaffected, but its trace may be incomplete\n%s",
        type(error).__name__,
        function_name,
        "".join(traceback.format_tb(error.__traceback__)),
    )


def suppress_and_log_errors[**P, R](function: Callable[P, R]) -> Callable[P, R | None]:
    """Make `function` log an exception and return None instead of raising it."""

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            log_internal_error(error, function.__qualname__)
            return None

    return call_function
