"""Support for particular hosts: process pools, uvicorn and gevent. It includes every read of their internals."""

import asyncio
import importlib
import multiprocessing
import signal
import sys
from collections.abc import Callable

from lanetrace_otel._export.worker import run_in_background
from lanetrace_otel._runtime import get_runtime

_MAX_NATIVE_THREADS = 64


def is_pool_worker() -> bool:
    """Whether this process is a worker of a multiprocessing or Celery pool, where no exit hook runs."""
    return "PoolWorker" in multiprocessing.current_process().name


def register_uvicorn_shutdown_task(function: Callable[[], object]) -> None:
    """If uvicorn is shutting down, add `function` to the tasks that it waits for. No request waits for it.

    uvicorn then terminates by the signal, without exit hooks. Its signal handler is the only reference to the server.
    """
    if not (uvicorn := sys.modules.get("uvicorn.server")):
        return
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if not (isinstance(server, uvicorn.Server) and server.should_exit and server.started):
        return

    def add_task() -> None:
        task = asyncio.wrap_future(run_in_background(function))
        server.server_state.tasks.add(task)
        task.add_done_callback(server.server_state.tasks.discard)

    server.servers[0].get_loop().call_soon_threadsafe(add_task)


def run_blocking_call[T](function: Callable[[], T]) -> T:
    """Call `function`, which may block in C. Under gevent it runs on a native thread, so other greenlets continue."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        return get_runtime().get_service(_NativeThreadPool).run_function(function)
    return function()


class _NativeThreadPool:
    def __init__(self) -> None:
        self._pool = importlib.import_module("gevent.threadpool").ThreadPool(_MAX_NATIVE_THREADS)

    def run_function[T](self, function: Callable[[], T]) -> T:
        return self._pool.apply(function)  # type: ignore[no-any-return]

    def close(self) -> None:
        self._pool.kill()
