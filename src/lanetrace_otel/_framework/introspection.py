"""Every read of a stack frame, a closure or a private name. docs/architecture.md gives the reason for each.

This module imports no framework, so that any package can use it.
"""

import contextlib
import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import Context, Token
from types import FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

UNREADABLE = object()  # stands for a hook that is not where this module expects it

_AGENT_FACTORY = "langchain.agents.factory"
HOOK_DECORATORS_MODULE = "langchain.agents.middleware.types"
_CALLBACK_MANAGERS = "langchain_core.callbacks.manager"
_CHAINED_HOOK_VARIABLES = ("outer", "inner", "single_handler")
_TIMED_ATTEMPT_COROUTINE = "_arun_with_timeout.<locals>.run"
_BREAKPOINT_STATUSES = ("interrupt_before", "interrupt_after")
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Caller(NamedTuple):
    """The method of a runnable that is calling a start callback."""

    runnable: object
    method_name: str
    lifetime: object  # only this call refers to it, so it is collected if the call is dropped without a callback
    has_run_id: bool  # the call's config sets one
    has_breakpoints: bool  # the call's arguments set some
    loop: LoopReader


class CheckpointInfo(NamedTuple):
    """The checkpoint that a graph run continues from."""

    has_interrupts: bool
    has_errors: bool
    is_at_breakpoint: bool
    is_replay: bool  # the caller chose the checkpoint


class LoopReader:
    """Reads the loop of a graph run, for what LangGraph reports only to handlers in the run's own config."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    def is_at_breakpoint(self) -> bool:
        loop = self._frame.f_locals.get("loop")
        return getattr(loop, "status", None) in _BREAKPOINT_STATUSES and bool(getattr(loop, "tasks", None))

    def read_checkpoint(self) -> CheckpointInfo:
        """Valid until the run's first node ends."""
        loop = self._frame.f_locals.get("loop")
        channels = {write[1] for write in getattr(loop, "checkpoint_pending_writes", ())}
        before = getattr(loop, "interrupt_before", ())
        is_before_breakpoint = any(before == "*" or task.name in before for task in getattr(loop, "tasks", {}).values())
        return CheckpointInfo(
            has_interrupts="__interrupt__" in channels,
            has_errors="__error__" in channels,
            is_at_breakpoint=is_before_breakpoint or bool(getattr(loop, "interrupt_after", ())),
            is_replay=getattr(loop, "is_replaying", False),
        )


def find_caller() -> Caller | None:
    """Return the caller of the current start callback.

    No argument of a callback identifies the runnable, and a thread-local value could belong to another run.
    """
    frame: FrameType | None = sys._getframe(2)
    while frame and not _is_runnable_module(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    if frame is None:
        return None
    variables = frame.f_locals
    config = variables.get("config")
    return Caller(
        variables.get("self"),
        frame.f_code.co_name,
        variables.get("callback_manager"),
        isinstance(config, dict) and "run_id" in config,
        any(map(variables.get, _BREAKPOINT_STATUSES)),
        LoopReader(frame),
    )


@functools.lru_cache(maxsize=256)
def _is_runnable_module(module: str) -> bool:
    is_framework = module.startswith(("langgraph.", "langchain_core.", "langchain_classic."))
    return is_framework and not module.startswith("langchain_core.callbacks")


def is_timed_attempt(coroutine: object) -> bool:
    """Whether `coroutine` is the one in which LangGraph runs an async node that has a timeout."""
    return getattr(coroutine, "__qualname__", None) == _TIMED_ATTEMPT_COROUTINE


def iter_stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_called_by_agent() -> bool | None:
    """In a model's start callback: True if the agent makes the call, False if a hook does, None in another task."""
    for frame in iter_stack():
        module = frame.f_globals.get("__name__")
        function_name = frame.f_code.co_name
        if module == _AGENT_FACTORY:
            return function_name.startswith("_execute_model") or None
        if function_name in ("wrap_model_call", "awrap_model_call") or module == HOOK_DECORATORS_MODULE:
            return False
    return None


def is_callback_awaited() -> bool:
    """Whether a coroutine dispatches the current callback. `invoke` can be called inside a running event loop."""
    for frame in iter_stack():
        if frame.f_globals.get("__name__") == _CALLBACK_MANAGERS:
            return bool(frame.f_code.co_flags & inspect.CO_COROUTINE)
    return False


def find_calling_generator() -> FrameType | None:
    """In `__enter__`: the frame with the `with` block, if it is a generator that is not a context manager."""
    frame = sys._getframe(2)
    is_generator = frame.f_code.co_flags & _GENERATOR_FLAGS
    return frame if is_generator and frame.f_back and frame.f_back.f_globals is not vars(contextlib) else None


def is_suspended(generator_frame: FrameType) -> bool:
    return generator_frame.f_back is None


def find_model_wrappers(model_node: object) -> list[object]:
    """Return the `wrap_model_call` hooks of an agent, which its graph keeps only in the model node's closures."""
    variables = {
        **_read_closure(getattr(model_node, "func", None)),
        **_read_closure(getattr(model_node, "afunc", None)),
    }
    chains = [variables.get(name, UNREADABLE) for name in ("wrap_model_call_handler", "awrap_model_call_handler")]
    return [hook for chain in chains for hook in _iter_chained_hooks(chain)]


def find_tool_wrappers(tool_node: object) -> list[object]:
    """Return the `wrap_tool_call` hooks of a `ToolNode`."""
    chains = [getattr(tool_node, name, UNREADABLE) for name in ("_wrap_tool_call", "_awrap_tool_call")]
    return [hook for chain in chains for hook in _iter_chained_hooks(chain)]


def find_node_hooks(hook_node: object) -> list[object]:
    """Return the sync and the async hook that a node runs."""
    functions = [getattr(hook_node, name, UNREADABLE) for name in ("func", "afunc")]
    return [hook for function in functions for hook in _iter_chained_hooks(function)]


def _iter_chained_hooks(function: Any) -> Iterator[object]:
    if function is None:
        return
    function = inspect.unwrap(function, stop=lambda wrapper: type(wrapper) is MethodType)
    is_chain = type(function) is FunctionType and function.__module__ == _AGENT_FACTORY
    variables = _read_closure(function) if is_chain else {}
    links = [variables[name] for name in _CHAINED_HOOK_VARIABLES if name in variables]
    if not links:
        yield function
    for link in links:
        yield from _iter_chained_hooks(link)


def _read_closure(function: Any) -> Mapping[str, Any]:
    """`inspect.getclosurevars` would also disassemble the function."""
    cells = getattr(function, "__closure__", None)
    if not cells:
        return {}
    return {name: cell.cell_contents for name, cell in zip(function.__code__.co_freevars, cells, strict=True)}


def run_in_token_context(token: Token[Any], function: Callable[[], None]) -> None:
    """Call `function` in the context that created `token`, unless another thread is running in that context.

    `Task.get_context()` does not give it: LangSmith runs an async hook in a context that is not the task's.
    """
    context: Context = gc.get_referents(token)[0]
    with contextlib.suppress(RuntimeError):
        context.run(function)


@functools.cache
def get_suppression_keys() -> tuple[str, str]:
    """Return both context keys under which OpenTelemetry's instrumentations suppress tracing."""
    from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY

    return _SUPPRESS_INSTRUMENTATION_KEY, "suppress_instrumentation"


def get_raw_environment() -> Mapping[Any, Any]:
    """Return the dict behind `os.environ`, which decodes every name and value on each read."""
    return getattr(os.environ, "_data", os.environ)
