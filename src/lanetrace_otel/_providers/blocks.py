"""Normalizes the content blocks of a message from each provider's format, and finds the server tool calls."""

import json
from collections.abc import Iterator
from typing import Any

from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._providers.types import ServerTool

type Block = dict[str, Any]

SERVER_TOOL_CALL = "server_tool_call"
SERVER_TOOL_RESULT = "server_tool_result"
_CALL_TYPES = (SERVER_TOOL_CALL, "server_tool_call_chunk", "server_tool_use", "mcp_tool_use")
_OPENAI_TOOL_FIELDS = {  # one block has both the call and its result: the arguments field and the result field
    "web_search_call": ("action", "results"),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "image_generation_call": ("revised_prompt", "result"),
    "mcp_call": ("arguments", "output"),
    "mcp_list_tools": ("server_label", "tools"),
}
_GROQ_TOOL_NAMES = {"search": "web_search", "python": "code_interpreter"}
_PLAIN_TYPES = ("text", "tool_use", "tool_call", "function_call", "thinking", "reasoning")
_OUTPUT_KWARGS = ("reasoning_content", "reasoning", "refusal", "audio", "tool_outputs", "executed_tools")
_OUTPUT_METADATA_FIELDS = frozenset(("grounding_metadata", "stop_details", "finish_message"))
MAX_FILTERED_RESULTS = 64
MAX_PARSED_ARGUMENTS_LENGTH = 100_000


def iter_response_blocks(message: Any) -> Iterator[Block]:
    """Yield the content, and the output that clients store outside it: reasoning, refusals, audio, server tools."""
    content = message.content
    additional_kwargs = message.additional_kwargs
    if additional_kwargs:
        yield from _iter_leading_blocks(additional_kwargs, content)
    # Gemini describes its searches in the metadata, and only sometimes in blocks too.
    grounding = message.response_metadata.get("grounding_metadata")
    if grounding and grounding.get("web_search_queries") and not _has_block(content, SERVER_TOOL_CALL):
        yield _build_call_block("google_search", None, {"queries": grounding["web_search_queries"]})
        yield _build_result_block(None, [source.get("web") for source in grounding.get("grounding_chunks") or ()])
    yield from iter_blocks(content)
    if additional_kwargs or not content:
        yield from _iter_trailing_blocks(message)


def has_extra_output(message: Any) -> bool:
    """Return whether the client stored output outside `message.content`."""
    additional_kwargs = message.additional_kwargs
    metadata = message.response_metadata
    for field in additional_kwargs:
        if field in _OUTPUT_KWARGS and additional_kwargs[field]:
            return True
    return not _OUTPUT_METADATA_FIELDS.isdisjoint(metadata) and any(map(metadata.get, _OUTPUT_METADATA_FIELDS))


def is_plain(message: Any) -> bool:
    """Return whether all output is in the content, and is text, reasoning or tool calls. This is the common case."""
    for block in message.content if type(message.content) is list else ():
        if type(block) is dict and block.get("type") not in _PLAIN_TYPES:
            return False
    return not has_extra_output(message)


def iter_blocks(content: Any) -> Iterator[Block]:
    """Yield each block as a dict with a string `type`. Server tools become call and result blocks of one shape."""
    for block in filter(None, [content] if isinstance(content, str) else content):
        if not isinstance(block, dict):
            yield {"type": "text", "text": str(block)}
        elif type(block_type := block.get("type")) is not str:
            yield {**block, "type": str(block_type)}
        elif block_type in _PLAIN_TYPES:
            yield block
        else:
            yield from _normalize_block(block)


def _iter_leading_blocks(additional_kwargs: Block, content: Any) -> Iterator[Block]:
    reasoning = additional_kwargs.get("reasoning_content") or additional_kwargs.get("reasoning")
    if reasoning and not _has_block(content, "reasoning", "thinking"):
        yield (
            {**reasoning, "type": "reasoning"} if type(reasoning) is dict else {"type": "reasoning", "text": reasoning}
        )
    for block in additional_kwargs.get("tool_outputs") or ():  # OpenAI with output_version="v0"
        yield from _normalize_block(block)
    for tool in () if _has_block(content, SERVER_TOOL_CALL) else additional_kwargs.get("executed_tools") or ():
        yield _build_call_block(
            tool.get("name") or _GROQ_TOOL_NAMES.get(tool.get("type"), tool.get("type")), None, tool.get("arguments")
        )
        yield _build_result_block(None, tool.get("output"))


def _iter_trailing_blocks(message: Any) -> Iterator[Block]:
    additional_kwargs = message.additional_kwargs
    metadata = message.response_metadata
    refusal = additional_kwargs.get("refusal")
    if not (refusal or message.content):  # Anthropic and Gemini explain a refusal in the metadata
        refusal = (metadata.get("stop_details") or {}).get("explanation") or metadata.get("finish_message")
    if refusal and not _has_block(message.content, "refusal"):
        yield {"type": "refusal", "refusal": refusal}
    if audio := additional_kwargs.get("audio"):
        yield {"type": "audio", "data": audio.get("data") if isinstance(audio, dict) else audio}
        if isinstance(audio, dict) and audio.get("transcript"):
            yield {"type": "text", "text": audio["transcript"]}


def _has_block(content: Any, *block_types: str) -> bool:
    return type(content) is list and any(type(block) is dict and block.get("type") in block_types for block in content)


def _normalize_block(block: Block) -> Iterator[Block]:
    block_type = str(block.get("type"))
    extras = block.get("extras")
    extras = extras if isinstance(extras, dict) else {}
    if block_type == "non_standard" and isinstance(block.get("value"), dict):
        yield from _normalize_block(block["value"])
    elif block_type in _CALL_TYPES or (block_type == "tool_search_call" and block.get("execution") == "server"):
        name = extras.get("tool_name") or block.get("name") or "tool_search"
        arguments: Any = next(filter(None, map(block.get, ("args", "input", "partial_json", "arguments"))), {})
        yield _build_call_block(name, block.get("id"), arguments)
    elif block_type.endswith("_tool_result"):
        output = block.get("output") or block.get("content") or extras.get("error")
        failed = block.get("status") == "error" or block.get("is_error") or _has_error_code(output)
        yield _build_result_block(block.get("tool_call_id") or block.get("tool_use_id"), output, failed)
    elif block_type in _OPENAI_TOOL_FIELDS:
        arguments_field, result_field = _OPENAI_TOOL_FIELDS[block_type]
        arguments = (
            block.get(arguments_field)
            if arguments_field in ("action", "arguments")
            else {arguments_field: block.get(arguments_field)}
        )
        yield _build_call_block(block.get("name") or block_type.removesuffix("_call"), block.get("id"), arguments)
        error = block.get("error")
        yield _build_result_block(
            block.get("id"), error or block.get(result_field), error or block.get("status") == "failed"
        )
    elif block_type == "executable_code":
        yield _build_call_block("code_interpreter", block.get("id"), {"code": block.get(block_type)})
    elif block_type == "code_execution_result" and block_type in block:
        yield _build_result_block(None, block[block_type], block.get("outcome") != 1)
    else:
        yield {**block, "type": block_type}


def _has_error_code(output: Any) -> bool:
    return isinstance(output, dict) and bool(output.get("error_code"))


def _build_call_block(name: Any, call_id: Any, arguments: Any) -> Block:
    if isinstance(arguments, str) and len(arguments) <= MAX_PARSED_ARGUMENTS_LENGTH:
        try:
            arguments = json.loads(arguments)
        except ValueError, RecursionError:
            arguments = str(arguments)  # the stream was interrupted, or the value is not JSON
    return {
        "type": SERVER_TOOL_CALL,
        "name": sanitize_name(name),
        "id": sanitize_name(call_id) if call_id else None,
        "args": arguments,
    }


def _build_result_block(call_id: Any, output: Any, failed: Any = False) -> Block:
    if isinstance(output, list):  # the encrypted text of Anthropic's search results would use up the size limit
        output = [_omit_field(item, "encrypted_content") for item in output[:MAX_FILTERED_RESULTS]] + output[
            MAX_FILTERED_RESULTS:
        ]
    return {
        "type": SERVER_TOOL_RESULT,
        "id": sanitize_name(call_id) if call_id else None,
        "output": output,
        "failed": bool(failed),
    }


def _omit_field(item: Any, field: str) -> Any:
    return {key: value for key, value in item.items() if key != field} if isinstance(item, dict) else item


def find_server_tools(message: Any) -> list[ServerTool]:
    tools: list[ServerTool] = []
    index_by_id: dict[str | None, int] = {}
    for block in iter_response_blocks(message):
        if block["type"] == SERVER_TOOL_CALL:
            index_by_id[block["id"]] = index_by_id[None] = len(
                tools
            )  # a result without an id belongs to the latest call
            tools.append(ServerTool(block["name"], block["id"], block["args"], None, False))
        elif block["type"] == SERVER_TOOL_RESULT and (index := index_by_id.get(block["id"])) is not None:
            tools[index] = tools[index]._replace(result=block["output"], failed=block["failed"])
    return tools
