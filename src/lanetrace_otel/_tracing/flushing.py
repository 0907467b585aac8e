"""Exports a run's spans when it ends. A wait for their delivery never blocks an event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from lanetrace_otel._export.destination import Destination
from lanetrace_otel._export.hosts import is_pool_worker, register_uvicorn_shutdown_task
from lanetrace_otel._export.worker import THREAD_NAME, run_in_background
from lanetrace_otel._framework.introspection import is_callback_awaited
from lanetrace_otel._logging import suppress_and_log_errors

type Flush = Callable[[], object]

# Set in the context of the callback that ended the run, so no other run sees it.
_pending_flushes: ContextVar[tuple[Flush, ...]] = ContextVar("lanetrace_otel_pending_flushes", default=())


def _wait_in_callback(flush: Flush) -> None:
    if is_callback_awaited():
        _pending_flushes.set((*_pending_flushes.get(), flush))
    elif threading.current_thread().name != THREAD_NAME:  # the garbage collector may end a run on an export thread
        flush()


@suppress_and_log_errors
def flush_destination(
    destination: Destination, *, flush_on_end: bool, wait: Callable[[Flush], None] = _wait_in_callback
) -> None:
    """Start the export. `wait` runs a flush that has to finish before the process may exit."""
    if flush_on_end:
        wait(destination.flush)
    elif destination.has_builtin_exporter and is_pool_worker():
        wait(destination.flush_before_shutdown)
    elif destination.has_builtin_exporter:
        destination.schedule_export()
        register_uvicorn_shutdown_task(destination.flush_before_shutdown)


class FlushHandler(BaseCallbackHandler):
    """Awaits the flushes of `TracingHandler`, which cannot await.

    It ignores every callback unless a flush is pending, because in a sync run LangChain would start an event loop.
    """

    run_inline = True
    ignore_chat_model = ignore_retry = ignore_custom_event = True

    def __reduce__(self) -> str:
        return "FLUSH_HANDLER"  # a config that holds it can still be copied and pickled

    @property
    def ignore_chain(self) -> bool:
        return not _pending_flushes.get()

    ignore_llm = ignore_agent = ignore_retriever = ignore_chain

    async def on_chain_end(self, *args: Any, **kwargs: Any) -> None:
        flushes = _pending_flushes.get()
        _pending_flushes.set(())
        # Not the loop's default executor: a slow receiver would use up the threads that tools need.
        await asyncio.gather(*(asyncio.wrap_future(run_in_background(flush)) for flush in flushes))

    on_llm_end = on_tool_end = on_retriever_end = on_chain_end
    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = on_chain_end


FLUSH_HANDLER = FlushHandler()
