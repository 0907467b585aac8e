"""langchain-classic's `AgentExecutor`. That package is not a dependency, so it is never imported here."""

import sys
from typing import Any

CLASS_NAME = "AgentExecutor"
# The executor answers a model's mistake by running one of these tools. The values are the `error.type` of each.
PSEUDO_TOOL_ERRORS = {"invalid_tool": "unknown_tool", "_Exception": "invalid_output"}

_MODULE = "langchain_classic.agents.agent"
_LIMIT_NOTICES = ("Agent stopped due to max iterations.", "Agent stopped due to iteration limit or time limit.")


def is_loaded() -> bool:
    return _MODULE in sys.modules


def get_executor_name(runnable: object) -> str | None:
    """Return None unless `runnable` is an executor, or the iterator that starts its run when it streams."""
    executor_class = getattr(sys.modules.get(_MODULE), CLASS_NAME, None)
    if type(runnable).__name__ == "AgentExecutorIterator":
        runnable = getattr(runnable, "agent_executor", None)
    if executor_class is None or not isinstance(runnable, executor_class):
        return None
    return str(runnable.name or CLASS_NAME)


def get_requested_tool(name: str, arguments: Any) -> str:
    if name == "invalid_tool" and isinstance(arguments, dict):
        return str(arguments.get("requested_tool_name", name))
    return name


def get_question(inputs: Any) -> Any:
    return inputs.get("input", inputs) if isinstance(inputs, dict) else inputs


def get_answer(outputs: Any) -> Any:
    return outputs.get("output", outputs) if isinstance(outputs, dict) else outputs


def is_limit_notice(answer: Any) -> bool:
    return isinstance(answer, str) and answer in _LIMIT_NOTICES
