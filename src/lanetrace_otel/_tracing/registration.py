"""Has LangChain add our handlers to every invocation in the process."""

import multiprocessing.util
import threading
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._export.hosts import is_pool_worker
from lanetrace_otel._tracing.flushing import FLUSH_HANDLER, FlushHandler
from lanetrace_otel._tracing.handler import TracingHandler

# Not on the runtime: LangChain keeps its hooks for the life of the process, and has no way to remove one.
_registered_classes: set[type] = set()
_registration_lock = threading.Lock()


class _HandlerSource:
    """In place of a `ContextVar`, it gives a new handler. LangChain uses that only if none is inherited.

    LangChain would also create the handler itself, but only while an environment variable is set.
    """

    get = TracingHandler


def register_handlers(config: TracingConfig) -> None:
    _register_hook(_HandlerSource(), TracingHandler)
    if config.flush_on_end or is_pool_worker():
        _register_flush_handler()


def _register_flush_handler() -> None:
    # A variable's default, unlike its value, is seen by every thread and task.
    _register_hook(ContextVar("lanetrace_otel_flush_handler", default=FLUSH_HANDLER), FlushHandler)


def _register_hook(source: Any, handler_class: type[BaseCallbackHandler]) -> None:
    with _registration_lock:
        if handler_class not in _registered_classes:
            _registered_classes.add(handler_class)
            register_configure_hook(source, inheritable=True, handle_class=handler_class)
    # An agent that is built inside a running graph's node takes its handlers from that node, and not from the hook.
    if isinstance(manager := (var_child_runnable_config.get() or {}).get("callbacks"), BaseCallbackManager):
        manager.add_handler(source.get())


def _register_in_pool_worker(handler: FlushHandler) -> None:
    """A pool's worker inherits agents that were built before it was known to be one."""
    if _registered_classes and is_pool_worker():
        _register_flush_handler()


multiprocessing.util.register_after_fork(FLUSH_HANDLER, _register_in_pool_worker)
