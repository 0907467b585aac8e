"""Reads messages and tool calls from a graph's state and from the update that a node returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage, convert_to_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send

type ToolRequest = Mapping[str, Any]  # the `name`, `args` and `id` of a call that a model asked for


def get_state_messages(state: Any) -> Sequence[Any]:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    if isinstance(messages, (list, tuple)):
        return messages
    return [messages] if isinstance(messages, BaseMessage) else ()


def get_last_message(state: Any) -> Any:
    return next(reversed(get_state_messages(state)), None)


def read_conversation(state: Any) -> Sequence[BaseMessage]:
    """Return the messages of a state as objects. A reducer other than `add_messages` keeps tuples and dicts."""
    is_tool_input = isinstance(state, list)  # a tools node may be given tool calls in place of the state
    return () if is_tool_input else _convert_messages(get_state_messages(state))


def get_model_input(output: Any) -> Sequence[BaseMessage]:
    """Return the messages that the `pre_model_hook` of LangGraph's prebuilt agent sends in place of the state's."""
    update = output.update if isinstance(output, Command) else output
    return _convert_messages(update.get("llm_input_messages") or ()) if isinstance(update, dict) else ()


def get_written_messages(output: Any) -> Sequence[BaseMessage]:
    """Return the messages that a node's output adds, replaces or removes."""
    written: list[Any] = []
    for item in output if isinstance(output, list) else [output]:
        update = item.update if isinstance(item, Command) else item
        messages = update.get("messages") if isinstance(update, dict) else None
        if isinstance(messages, Overwrite):
            written = [RemoveMessage(REMOVE_ALL_MESSAGES)]
            messages = messages.value
        if messages:
            written += messages if isinstance(messages, list) else [messages]
    return _convert_messages(written)


def _convert_messages(messages: Sequence[Any]) -> Sequence[BaseMessage]:
    for message in messages:
        if not isinstance(message, BaseMessage):
            return convert_to_messages(messages)
    return messages


def is_same_message(message: Any, other: Any) -> bool:
    return message is other or (message.id is not None and message.id == other.id)


def iter_tool_messages(output: Any) -> Iterator[ToolMessage]:
    """Yield the tool messages in what a tool or a node returned."""
    for item in output if isinstance(output, list) else [output]:
        for message in get_state_messages(item.update if isinstance(item, Command) else item):
            if isinstance(message, ToolMessage):
                yield message
            elif isinstance(message, dict) and "tool_call_id" in message:
                yield ToolMessage(message.get("content", ""), tool_call_id=message["tool_call_id"])


def get_unanswered_calls(state: Any) -> list[ToolRequest]:
    """Return the tool calls that a node was given, or those of the last AI message that have no result yet."""
    if isinstance(state, dict) and isinstance(state.get("tool_call"), dict):
        return [state["tool_call"]]
    messages = get_state_messages(state)
    if messages and isinstance(messages[-1], dict):
        return [call for call in messages if isinstance(call, dict) and call.get("type") == "tool_call"]
    answered_ids = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered_ids]
        if not isinstance(message, ToolMessage):
            break
        answered_ids.add(message.tool_call_id)
    return []


def get_goto_target(output: Any) -> object:
    """Return the node to which a tool's `Command` sends the run, or None."""
    for command in output if isinstance(output, list) else [output]:
        if isinstance(command, Command) and command.goto:
            first = command.goto if isinstance(command.goto, str | Send) else command.goto[0]
            return first.node if isinstance(first, Send) else first
    return None


def jumps_to_end(output: Any) -> bool:
    update = output.update if isinstance(output, Command) else output
    return isinstance(update, dict) and update.get("jump_to") == "end"


def get_model_update(output: Any) -> dict[str, Any]:
    """Return the model node's own update. The commands of its middleware come after it."""
    update = getattr(output[0], "update", None) if isinstance(output, list) and output else output
    return update if isinstance(update, dict) else {}


def expects_structured_response(update: Mapping[str, Any]) -> bool:
    """The model node of an agent with a `response_format` always writes the response, if only as None."""
    return "structured_response" in update


def has_structured_response(state: Any) -> bool:
    return isinstance(state, dict) and state.get("structured_response") is not None
