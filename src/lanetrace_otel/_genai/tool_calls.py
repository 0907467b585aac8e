"""A tool call's handoff, MCP server and to-do list, as span attributes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._framework.builtin_tools import DELEGATING_TOOLS, MCP_CALL_METHOD, SUB_AGENT_ARGUMENT
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import sanitize_name

RETURN_TO_CALLER = "return_to_caller"
PASS_CONTROL = "pass_control"
UNNAMED_SUB_AGENT = "Sub-agent"
MAX_TARGET_CHARS = 128

_TRANSFER_PREFIX = "transfer_to_"
_TODO_STATUSES = ("pending", "in_progress", "completed")


class Handoff(NamedTuple):
    target: str
    mode: str
    is_target_known: bool = True  # False if `target` is a default, or is inferred from the tool's name

    def build_attributes(self) -> dict[str, str]:
        return {names.EVENT: "handoff", names.TRANSFER_TARGET: self.target, names.TRANSFER_MODE: self.mode}


def detect_handoff(content: ContentPolicy | None, name: str, arguments: Any) -> Handoff | None:
    """Return the handoff that a tool's `name` announces. Any other tool can turn out to be one while it runs."""
    if not _has_handoff_name(name, arguments):
        return None
    target = find_target_argument(content, arguments)
    if name.startswith(_TRANSFER_PREFIX):
        return Handoff(target or name.removeprefix(_TRANSFER_PREFIX), PASS_CONTROL, bool(target))
    return Handoff(target or UNNAMED_SUB_AGENT, RETURN_TO_CALLER, bool(target))


def _has_handoff_name(name: str, arguments: Any) -> bool:
    if name in DELEGATING_TOOLS:
        return isinstance(arguments, dict) and SUB_AGENT_ARGUMENT in arguments
    lowered = name.lower()
    return "handoff" in lowered or "delegate" in lowered or lowered.startswith(_TRANSFER_PREFIX)


def find_target_argument(content: ContentPolicy | None, arguments: Any) -> str | None:
    if not isinstance(arguments, dict):
        return None
    for key in (SUB_AGENT_ARGUMENT, "to", "name", "agent"):
        if not (target := arguments.get(key)) or not isinstance(target, str):
            continue
        if content:
            return content.sanitize_text(target, MAX_TARGET_CHARS)
        if key == SUB_AGENT_ARGUMENT:  # the other keys may hold anything, such as a person's address
            return sanitize_name(target)
    return None


def join_text_blocks(result: Any) -> Any:
    """Return the text of a result that has only text blocks, as an MCP server's error has. Others are unchanged."""
    if isinstance(result, list) and result and all(map(_is_text_block, result)):
        return "\n".join(block["text"] for block in result)
    return result


def _is_text_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)


def build_mcp_attributes(server: Mapping[str, Any]) -> dict[str, str]:
    fields = {names.MCP_SERVER_NAME: server.get("name"), names.MCP_SERVER_VERSION: server.get("version")}
    return {names.MCP_METHOD: MCP_CALL_METHOD} | {key: sanitize_name(value) for key, value in fields.items() if value}


@suppress_and_log_errors
def count_todos(todos: Any) -> dict[str, int]:
    if not isinstance(todos, list):
        return {}
    counts = Counter(str(todo.get("status")) for todo in todos if isinstance(todo, dict))
    return {names.TODOS_PREFIX + status: counts[status] for status in _TODO_STATUSES}
