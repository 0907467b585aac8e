"""What the tools of deepagents, LangChain and `langchain.mcp` report about a failure, a server or a large result."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from lanetrace_otel._framework.introspection import find_caller
from lanetrace_otel._framework.metadata import Metadata

TODO_TOOL = "write_todos"
DELEGATING_TOOLS = ("task", "start_async_task")
SUB_AGENT_ARGUMENT = "subagent_type"
MCP_CALL_METHOD = "tools/call"

_PREVIEW_LINE_COUNT = 5  # at the start of an evicted result
_PREVIEW_LINE_CHARS = 1000
_BUILTIN_MODULES = ("deepagents.middleware.", "langchain.agents.middleware.")
_EVICTION_PREFIX = "Tool result too large, the result of this tool call "
_UNKNOWN_TASK = "No tracked task found for task_id: "
_FAILED_REMOTE_STATUSES = {"error": "remote_run_failed", "timeout": "timeout"}
# By tool and error type, the prefixes of failures that are returned as a successful result.
_FAILURE_PREFIXES: dict[str, dict[str, str | tuple[str, ...]]] = {
    "task": {
        "unknown_sub_agent": "We cannot invoke subagent ",
        "tool_error": "You are a subagent and cannot delegate to another subagent. ",
    },
    "start_async_task": {
        "unknown_sub_agent": "Unknown async subagent type `",
        "remote_call_failed": "Failed to launch async subagent '",
    },
    "check_async_task": {"unknown_task": _UNKNOWN_TASK, "remote_call_failed": "Failed to get run status: "},
    "update_async_task": {
        "unknown_task": _UNKNOWN_TASK,
        "remote_call_failed": "Failed to update async subagent: ",
        "tool_error": "Not sent: an earlier `update_async_task` call ",
    },
    "cancel_async_task": {"unknown_task": _UNKNOWN_TASK, "remote_call_failed": "Failed to cancel run: "},
    "compact_conversation": {"tool_error": "Compaction failed: "},
    "grep_search": {"invalid_arguments": ("Invalid regex pattern: ", "Invalid include pattern")},
    "execute": {},
}


def is_builtin_tool(name: str) -> bool:
    """In a tool's start callback: whether it is one of these tools, and not a user's tool of the same name."""
    if name not in _FAILURE_PREFIXES or (caller := find_caller()) is None:
        return False
    function = getattr(caller.runnable, "func", None)
    return str(getattr(function, "__module__", "")).startswith(_BUILTIN_MODULES)


def get_failure_type(name: str, output: Any, message: ToolMessage) -> str | None:
    """Return the `error.type` of a built-in tool. Its `output` is `message`, or a `Command` that holds it."""
    if get_exit_code(message):
        return "nonzero_exit"
    if name == "check_async_task" and (task := get_remote_task(output)):
        return _FAILED_REMOTE_STATUSES.get(task["status"])
    # A sub-agent's answer comes in a `Command`, and may begin with any text.
    if isinstance(message.content, str) and not (name == "task" and isinstance(output, Command)):
        for error_type, prefix in _FAILURE_PREFIXES[name].items():
            if message.content.startswith(prefix):
                return error_type
    return None


def get_exit_code(message: ToolMessage) -> int | None:
    """Return the exit code from deepagents' `execute` or LangChain's shell tool."""
    code = message.artifact.get("exit_code") if isinstance(message.artifact, dict) else None
    return code if type(code) is int else None


def is_shell_result(message: ToolMessage) -> bool:
    """LangChain's shell tool can be given any name."""
    return isinstance(message.artifact, dict) and message.artifact.keys() >= {"timed_out", "exit_code"}


def get_shell_failure_type(message: ToolMessage) -> str | None:
    if message.artifact["timed_out"]:
        return "timeout"
    return "nonzero_exit" if get_exit_code(message) else None


def get_remote_task(output: Any) -> dict[str, Any] | None:
    """Return the async sub-agent's task that a built-in tool has started, checked, updated or cancelled."""
    if not (isinstance(output, Command) and isinstance(output.update, dict)):
        return None
    tasks = output.update.get("async_tasks")
    return next(iter(tasks.values())) if tasks else None


def is_evicted(message: ToolMessage) -> bool:
    """Whether deepagents has replaced a result with a preview, and saved the result to a file."""
    return message.text.startswith(_EVICTION_PREFIX)


def get_preview_lines(text: str) -> list[str]:
    """Return the leading lines of `text` as the preview of an evicted result would quote them."""
    return [line[:_PREVIEW_LINE_CHARS] for line in text.splitlines()[:_PREVIEW_LINE_COUNT]]


def has_output_file(message: ToolMessage) -> bool:
    """A sandbox writes a command's long output to a file itself, so the size of that output is unknown."""
    return isinstance(message.artifact, dict) and "output_file" in message.artifact


def get_handoff_destination(metadata: Metadata) -> Any:
    """Return the agent that a handoff tool of langgraph-supervisor or langgraph-swarm passes control to."""
    return metadata.get("__handoff_destination")


def get_mcp_server(metadata: Metadata) -> Mapping[str, Any] | None:
    """Return the name and version that a tool's server gave, or None if the tool is not from an MCP server."""
    description = metadata.get("mcp")
    if not (isinstance(description, dict) and ("server" in description or "tool" in description)):
        return None
    server = description.get("server")
    return server if isinstance(server, dict) else {}
